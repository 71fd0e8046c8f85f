package command

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v5"

	"nxwriter/internal/config"
	"nxwriter/internal/protocol/report"
	"nxwriter/internal/structure/jsondoc"
	"nxwriter/schemas"
)

const maxDataFileSizeKey = "max_data_file_size"

// kindByName has each cmd in lower case. The long ones date from 2017.
var kindByName = map[string]Kind{
	"start": Start, "stop": Stop, "switch": Switch,
	"filewriter_new": Start, "filewriter_stop": Stop,
}

// envelope holds the top-level keys of a command, except those that are null.
type envelope map[string]*jsondoc.Value

func decodeJSON(record []byte, now int64) (Command, error) {
	top, syntaxErr := jsondoc.Outline(jsondoc.UTF8(record), func(key string, kind jsondoc.Kind) bool {
		return key == "file_attributes" && kind == jsondoc.Object
	})
	name := strings.ToLower(top.Get("cmd").Text())
	c := Command{Kind: kindByName[name], ID: top.Get("command_id").Text(), JobID: top.Get("job_id").Text()}
	if c.Kind == Start {
		c.ServiceID = top.Get("service_id").Text()
	}
	switch {
	case syntaxErr != nil:
		return c, syntaxErr
	case top.Kind() != jsondoc.Object:
		return c, fmt.Errorf("a command is a JSON object, not %s", top.Kind())
	case top.Get("type") != nil && (top.Get("cmd") == nil || top.Get("type").Text() == report.TypeAnswer):
		// An answer repeats its command's cmd, and must not be answered in turn.
		return c, ErrNotCommand
	case top.Get("cmd") == nil:
		return c, errors.New(`"cmd" is missing; expected one of start, stop, switch`)
	case c.Kind == "":
		return c, fmt.Errorf("cmd: unknown command %s; expected one of start, stop, switch", jsondoc.Quote(strings.Trim(string(top.Get("cmd").Raw), `"`)))
	}

	read := currentEnvelope
	if name != string(c.Kind) {
		read = legacyEnvelope
	}
	keys, err := read(top, c.Kind)
	if err != nil {
		return c, err
	}
	if err := keys.validate(c.Kind); err != nil {
		return c, err
	}
	err = keys.fillCommand(&c, now)
	return c, err
}

func currentEnvelope(top *jsondoc.Value, kind Kind) (envelope, error) {
	knownKeys := slices.Sorted(maps.Keys(schemas.JSON(string(kind)).Properties))
	keys := envelope{}
	for _, member := range top.Members {
		switch {
		case !slices.Contains(knownKeys, member.Key):
			hint := cmp.Or(jsondoc.Suggest(member.Key, knownKeys), "; expected one of "+strings.Join(knownKeys, ", "))
			return nil, fmt.Errorf("%s: unknown key in a %s command%s", member.Path(), kind, hint)
		case keys[member.Key] != nil:
			return nil, fmt.Errorf("%s: the key is repeated", member.Key)
		case member.Kind() != jsondoc.Null:
			keys[member.Key] = member
		}
	}
	return keys, nil
}

// legacyEnvelope extracts the supported keys of a command of 2017, in which a time of 0 means absent.
func legacyEnvelope(top *jsondoc.Value, kind Kind) (envelope, error) {
	keys := envelope{}
	for key := range schemas.JSON(string(kind)).Properties {
		if v := top.Get(key); v != nil && (string(v.Raw) != "0" || !strings.HasSuffix(key, "_time")) {
			keys[key] = v
		}
	}
	if kind == Start {
		if keys["file_name"] = top.Get("file_attributes").Get("file_name"); keys["file_name"] == nil {
			return nil, errors.New(`file_attributes: "file_name" is missing`)
		}
	}
	return keys, nil
}

// validate checks the envelope against its JSON Schema. It does not check nested values.
func (e envelope) validate(kind Kind) error {
	shallowDocument := map[string]any{}
	for key, v := range e {
		shallowDocument[key] = placeholderFor(v)
	}
	shallowDocument["cmd"] = string(kind)
	err := schemas.JSON(string(kind)).Validate(shallowDocument)
	invalid, ok := errors.AsType[*jsonschema.ValidationError](err)
	if !ok {
		return err
	}
	messages := describeErrors(invalid)
	slices.Sort(messages)
	return errors.New(strings.Join(messages, "; "))
}

// placeholderFor returns a small value that validates exactly as v does.
func placeholderFor(v *jsondoc.Value) any {
	switch v.Kind() {
	case jsondoc.Object:
		return map[string]any{}
	case jsondoc.List:
		return []any{}
	case jsondoc.Boolean:
		return true
	case jsondoc.Number:
		return parseNumber(v)
	default:
		return string(v.Raw[1:min(2, len(v.Raw)-1)]) // at most one character, for minLength
	}
}

// parseNumber is exact for every time in range, and finite.
func parseNumber(v *jsondoc.Value) float64 {
	f, _ := strconv.ParseFloat(string(v.Raw), 64) // the only error is an overflow, to infinity
	return max(-math.MaxUint64, min(f, math.MaxUint64))
}

func describeErrors(invalid *jsonschema.ValidationError) (messages []string) {
	for _, cause := range invalid.Causes {
		messages = append(messages, describeErrors(cause)...)
	}
	if messages != nil {
		return messages
	}
	description := invalid.Message
	if strings.HasSuffix(invalid.KeywordLocation, "/minLength") {
		description = "must not be empty"
	}
	if key := strings.TrimPrefix(invalid.InstanceLocation, "/"); key != "" {
		description = key + ": " + description
	}
	return []string{description}
}

func (e envelope) fillCommand(c *Command, now int64) error {
	c.NewJobID, c.FileName, c.Instrument = e["new_job_id"].Text(), e["file_name"].Text(), e["instrument_name"].Text()
	if v := e["nexus_structure"]; v.Kind() == jsondoc.Text {
		c.Structure = jsondoc.Unquote(v.Raw)
	} else if v != nil {
		c.Structure = v.Raw
	}
	if v := e["metadata"]; v != nil {
		c.Metadata = string(v.Raw)
	}
	c.Abort = e["abort"] != nil && string(e["abort"].Raw) == "true"
	if v := e["shards"]; v != nil {
		c.ShardCount = int(parseNumber(v))
	}

	var startErr, stopErr, sizeErr error
	c.MaxDataFileBytes, sizeErr = e.parseDataFileSize()
	if c.Kind == Stop {
		c.StopIsNow = e[stopTimeKey] == nil
		c.Stop, stopErr = e.readTime(stopTimeKey, now)
	} else {
		c.SwitchIsNow = c.Kind == Switch && e[c.startKey()] == nil
		c.Start, startErr = e.readTime(c.startKey(), now)
		c.Stop, stopErr = e.readTime(stopTimeKey, Open)
	}
	return cmp.Or(startErr, stopErr, sizeErr)
}

func (e envelope) parseDataFileSize() (*int64, error) {
	v := e[maxDataFileSizeKey]
	if v == nil {
		return nil, nil
	}
	text := v.Text()
	if v.Kind() == jsondoc.Number {
		text = strconv.FormatFloat(parseNumber(v), 'f', -1, 64)
	}
	size, err := config.ParseDataFileSize(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", maxDataFileSizeKey, err)
	}
	return &size, nil
}

func (c Command) startKey() string { return string(c.Kind) + "_time" }

func (e envelope) readTime(key string, ifAbsent int64) (int64, error) {
	switch v := e[key]; {
	case v == nil:
		return ifAbsent, nil
	case v.Kind() == jsondoc.Text:
		return fromText(key, v.Text())
	case parseNumber(v) == 0 && key != "start_time":
		// In ESS's commands 0 is the default. Taken as 1970, it would empty the file.
		return 0, fmt.Errorf("%s: 0 would be the year 1970; leave the key out for its default", key)
	default:
		return FromMillis(key, parseNumber(v))
	}
}
