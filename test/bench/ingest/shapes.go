package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"
)

// shape is a kind of line, with its schema file.
type shape struct {
	name, schemaFile string
	appendLine       func([]byte, *rand.Rand) []byte
}

var shapes = []shape{
	{"Voltage", `{"voltage": "uint64[]"}`, appendVoltage},
	{"Wide", wideSchema, appendWide},
	{"Floats", floatsSchema, appendFloats(nil)},
}

func appendVoltage(b []byte, r *rand.Rand) []byte {
	return append(appendList(append(b, `{"voltage":`...), r, 1+r.IntN(16), 2048), "}\n"...)
}

const wideSchema = `{
	"operator": "string", "sample": "string", "run": "uint64", "scan": "uint64", "uptime": "uint64",
	"valve_open": "bool", "heater_on": "bool", "interlock": "bool",
	"pressure": "int64", "flow": "int64", "level": "int64", "current": "int64",
	"thermometers": "int64[12]", "heaters": "int64[12]", "coils": "int64[8]", "gauges": "int64[8]",
	"spectrum": "int64[24]", "position": "int64[3]", "faults": "int64[4]"
}`

func appendWide(b []byte, r *rand.Rand) []byte {
	b = fmt.Appendf(b, `{"operator":"shift %d","sample":"YBCO crystal %05d","run":%d,"scan":%d,"uptime":%d,`+
		`"valve_open":%t,"heater_on":%t,"interlock":%t,"pressure":%d,"flow":%d,"level":%d,"current":%d`,
		r.IntN(4), r.IntN(1e5), r.IntN(1e5), r.IntN(1e3), r.IntN(1e9),
		r.IntN(2) == 0, r.IntN(2) == 0, r.IntN(50) == 0, r.IntN(1e6), r.IntN(1e3), r.IntN(100), r.IntN(4e3)-2e3)
	for _, list := range []struct {
		key           string
		length, limit int
	}{
		{"thermometers", 12, 4096}, {"heaters", 12, 256}, {"coils", 8, 2048}, {"gauges", 8, 1e5},
		{"spectrum", 24, 4096}, {"position", 3, 1e6}, {"faults", 4, 10},
	} {
		b = appendList(fmt.Appendf(b, `,%q:`, list.key), r, list.length, list.limit)
	}
	return append(b, "}\n"...)
}

func appendList(b []byte, r *rand.Rand, length, limit int) []byte {
	separator := byte('[')
	for range length {
		b = strconv.AppendInt(append(b, separator), int64(r.IntN(limit)), 10)
		separator = ','
	}
	return append(b, ']')
}

const floatsSchema = `{
	"time": "timestamp", "temperature": "float64", "setpoint": "float64", "field": "float64[3]",
	"heater": {"power": "float64", "on": "bool"}, "state": "string"
}`

// floatVariations are the floats shape, then the same with one irregularity each.
var floatVariations = []shape{
	{"The usual", floatsSchema, appendFloats(nil)},
	{"A NaN in each line", floatsSchema, appendFloats(func(members []string, _ *rand.Rand) []string {
		members[1] = `"temperature":NaN`
		return members
	})},
	{"A key that is a number, text or boolean at random", `{}`, appendFloats(func(members []string, r *rand.Rand) []string {
		members[1] = []string{members[1], `"temperature":"ERR"`, `"temperature":false`}[r.IntN(3)]
		return members
	})},
	{"Keys in random order", floatsSchema, appendFloats(func(members []string, r *rand.Rand) []string {
		r.Shuffle(len(members), func(i, j int) { members[i], members[j] = members[j], members[i] })
		return members
	})},
	{"A third of the keys missing at random", floatsSchema, appendFloats(func(members []string, r *rand.Rand) []string {
		return slices.DeleteFunc(members, func(string) bool { return r.IntN(3) == 0 })
	})},
	{"Floats of 17 digits", floatsSchema, appendFloats(func(members []string, r *rand.Rand) []string {
		members[1] = fmt.Sprintf(`"temperature":%.17g`, 4+r.Float64())
		members[3] = fmt.Sprintf(`"field":[%.17g,%.17g,%.17g]`, r.NormFloat64(), r.NormFloat64(), r.NormFloat64())
		return members
	})},
}

// appendFloats returns a generator of lines like the demo cryostat's. modify, if not nil, changes each line's members.
func appendFloats(modify func(members []string, r *rand.Rand) []string) func([]byte, *rand.Rand) []byte {
	return func(b []byte, r *rand.Rand) []byte {
		elapsed := time.Duration(len(b))*700*time.Microsecond + time.Duration(r.IntN(1e6)) // about ten lines a second
		members := []string{
			fmt.Sprintf(`"time":%q`, time.Unix(1.8e9, 0).Add(elapsed).UTC().Format(time.RFC3339Nano)),
			fmt.Sprintf(`"temperature":%.4f`, 4+r.Float64()),
			`"setpoint":4.2`,
			fmt.Sprintf(`"field":[%.4f,%.4f,%.4f]`, r.Float64()/100, r.Float64()/100, 2*r.NormFloat64()),
			fmt.Sprintf(`"heater":{"power":%.3f,"on":%t}`, r.Float64(), r.IntN(10) > 0),
			`"state":"stable"`,
		}
		if modify != nil {
			members = modify(members, r)
		}
		return fmt.Appendf(b, "{%s}\n", strings.Join(members, ","))
	}
}

// input is generated lines of one shape.
type input struct {
	shape
	data      []byte
	lineCount int
}

// generateInput returns at least minBytes of lines, always the same.
func (s shape) generateInput(minBytes int) input {
	r := rand.New(rand.NewPCG(1, 2))
	in := input{shape: s, data: make([]byte, 0, minBytes+1<<10)}
	for ; len(in.data) < minBytes; in.lineCount++ {
		in.data = s.appendLine(in.data, r)
	}
	return in
}
