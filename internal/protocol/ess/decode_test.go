package ess_test

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"math"
	"reflect"
	"strings"
	"testing"
	"time"

	"nxwriter/internal/protocol/command"
	"nxwriter/internal/protocol/ess"
)

const (
	ms         = int64(time.Millisecond)
	maxIDBytes = 1024
	now        = 1_750_000_000_000 * ms
)

var (
	sent  = time.Unix(0, now)
	empty = []byte("{}")
)

func encodeJSONStart(extraKeys string) []byte {
	return []byte(`{"cmd":"start","job_id":"j","file_name":"f","nexus_structure":{}` + extraKeys + `}`)
}

func encodePl72(change func(*ess.Start)) []byte {
	s := ess.Start{JobID: "j", FileName: "f", Structure: empty, ServiceID: "ignored", Broker: "ignored"}
	change(&s)
	return s.Encode()
}

// makeStartCommand returns what the minimal start decodes to, with changes.
func makeStartCommand(change func(*command.Command)) command.Command {
	c := command.Command{Kind: command.Start, JobID: "j", FileName: "f", Structure: empty, Start: now, Stop: command.Open}
	change(&c)
	return c
}

var validCases = map[string]struct {
	record   []byte
	expected command.Command
}{
	"defaults":        {encodeJSONStart(``), makeStartCommand(func(*command.Command) {})},
	"nulls":           {encodeJSONStart(`,"start_time":null,"stop_time":null,"metadata":null`), makeStartCommand(func(*command.Command) {})},
	"byte-order mark": {append([]byte("\ufeff"), encodeJSONStart("\r\n")...), makeStartCommand(func(*command.Command) {})},
	"every key": {
		encodeJSONStart(`,"command_id":"c","service_id":"w","instrument_name":"loki","metadata":{"n":9007199254740993},"start_time":10000,"stop_time":1.5e4`),
		makeStartCommand(func(c *command.Command) {
			c.ID, c.ServiceID, c.Instrument, c.Metadata, c.Start, c.Stop = "c", "w", "loki", `{"n":9007199254740993}`, 10000*ms, 15000*ms
		}),
	},
	"RFC 3339": {
		encodeJSONStart(`,"start_time":"1970-01-01 01:00:01.000000002+01:00","stop_time":"9999-01-01t00:00:00z"`),
		makeStartCommand(func(c *command.Command) { c.Start = 1_000_000_002 }),
	},
	"ESS's open stop": {encodeJSONStart(`,"stop_time":9223372036854`), makeStartCommand(func(*command.Command) {})},
	"structure as text": {
		[]byte(`{"cmd":"start","job_id":"j","file_name":"f","nexus_structure":"{\"a\":1}"}`),
		makeStartCommand(func(c *command.Command) { c.Structure = []byte(`{"a":1}`) }),
	},
	"stop now":  {[]byte(`{"cmd":"stop","job_id":"j","service_id":"w"}`), command.Command{Kind: command.Stop, JobID: "j", Stop: now, StopIsNow: true}},
	"stop then": {[]byte(`{"cmd":"stop","job_id":"j","stop_time":7,"abort":false}`), command.Command{Kind: command.Stop, JobID: "j", Stop: 7 * ms}},
	"abort":     {[]byte(`{"cmd":"stop","job_id":"j","abort":true}`), command.Command{Kind: command.Stop, JobID: "j", Stop: now, StopIsNow: true, Abort: true}},
	"switch": {
		[]byte(`{"cmd":"switch","job_id":"j","new_job_id":"k","file_name":"f","switch_time":5}`),
		command.Command{Kind: command.Switch, JobID: "j", NewJobID: "k", FileName: "f", Start: 5 * ms, Stop: command.Open},
	},
	"2017 start": {
		[]byte(`{"cmd":"filewriter_NEW","broker":"b","teamid":0,"job_id":"j","start_time":0,"stop_time":0,
			"file_attributes":{"file_name":"f"},"nexus_structure":{}}`),
		makeStartCommand(func(*command.Command) {}),
	},
	"2017 stop": {[]byte(`{"cmd":"FileWriter_stop","job_id":"j","stop_time":0}`), command.Command{Kind: command.Stop, JobID: "j", Stop: now, StopIsNow: true}},
	"pl72":      {encodePl72(func(*ess.Start) {}), makeStartCommand(func(c *command.Command) { c.ESS, c.Dialect, c.ID = true, ess.Dialect(command.Start), "j" })},
	"pl72 in full": {
		encodePl72(func(s *ess.Start) {
			s.StartTime, s.StopTime, s.ControlTopic, s.InstrumentName, s.Metadata = 3, math.MaxUint64, "control", "loki", "a note"
		}),
		makeStartCommand(func(c *command.Command) {
			c.Dialect = ess.Dialect(command.Start)
			c.ESS, c.ID, c.Start, c.ControlTopic, c.Instrument, c.Metadata = true, "j", 3*ms, "control", "loki", `"a note"`
		}),
	},
	"6s4t now":   {ess.Stop{JobID: "j"}.Encode(), command.Command{Kind: command.Stop, ESS: true, Dialect: command.Dialect{AcceptsAnyStopTime: true, AnsweredOnlyByJob: true, StopGrace: 250 * time.Millisecond}, JobID: "j", Stop: now, StopIsNow: true}},
	"6s4t then":  {ess.Stop{JobID: "j", CommandID: "c", StopTime: 9}.Encode(), command.Command{Kind: command.Stop, ESS: true, Dialect: ess.Dialect(command.Stop), ID: "c", JobID: "j", Stop: 9 * ms}},
	"6s4t never": {ess.Stop{JobID: "j", StopTime: 1 << 60}.Encode(), command.Command{Kind: command.Stop, ESS: true, Dialect: ess.Dialect(command.Stop), JobID: "j", Stop: command.Open}},
}

func TestAccepted(t *testing.T) {
	for name, test := range validCases {
		t.Run(name, func(t *testing.T) {
			actual, err := ess.DecodeCommand(test.record, sent)
			if err != nil || !reflect.DeepEqual(actual, test.expected) {
				t.Fatalf("got %+v, %v\nwant %+v", actual, err, test.expected)
			}
			actual.ESS, actual.Dialect, actual.ControlTopic = false, command.Dialect{}, ""
			if redecoded, err := ess.DecodeCommand(actual.EncodeJSON(), sent); err != nil || !reflect.DeepEqual(redecoded, actual) {
				t.Errorf("%s decodes to %+v, %v", actual.EncodeJSON(), redecoded, err)
			}
		})
	}
}

var invalidCases = []struct {
	record          []byte
	jobID, expected string
}{
	{[]byte(`hello`), "", `line 1: not valid JSON near "hello"`},
	{[]byte(`[1]`), "", "a command is a JSON object, not a list"},
	{encodeJSONStart(",\n" + `"start_time":STARTTIME`), "j", `line 2: not valid JSON near "STARTTIME}"`},
	{encodeJSONStart(``)[:40], "j", "it ends before"},
	{[]byte(`{"job_id":"j"}`), "j", `"cmd" is missing`},
	{[]byte(`{"cmd":"FileWriter_exit"}`), "", `cmd: unknown command "FileWriter_exit"`},
	{[]byte(`{"cmd":"start","job_id":"j"}`), "j", "'file_name', 'nexus_structure'"},
	{[]byte(`{"cmd":"stop","job_id":7}`), "", "job_id: expected string, but got number"},
	{[]byte(`{"cmd":"stop","job_id":""}`), "", "job_id: must not be empty"},
	{[]byte(`{"cmd":"stop","job_id":"j\u0000"}`), "j\x00", "job_id: expected UTF-8 text without NUL"},
	{[]byte(`{"cmd":"stop","job_id":"j","stop_time":0}`), "j", "stop_time: 0 would be the year 1970"},
	{[]byte(`{"cmd":"stop","job_id":"` + strings.Repeat("x", 2000) + `"}`), strings.Repeat("x", maxIDBytes), "job_id: 2000 bytes are over the limit"},
	{[]byte(`{"cmd":"switch","job_id":"j","new_job_id":"j","file_name":"f"}`), "j", "new_job_id: must differ"},
	{[]byte(`{"cmd":"FileWriter_new","job_id":"j","nexus_structure":{}}`), "j", `file_attributes: "file_name" is missing`},
	{encodeJSONStart(`,"stop_tmie":1`), "j", `stop_tmie: unknown key in a start command; did you mean "stop_time"?`},
	{encodeJSONStart(`,"file_name":"g"`), "j", "file_name: the key is repeated"},
	{encodeJSONStart(`,"start_time":9,"stop_time":8`), "j", "stop_time: 1970-01-01T00:00:00.008Z is before the start"},
	{encodeJSONStart(`,"start_time":1750000000`), "j", "start_time: 1750000000 looks like seconds"},
	{encodeJSONStart(`,"stop_time":1750000000000000`), "j", "looks like microseconds"},
	{encodeJSONStart(`,"stop_time":1750000000000000000`), "j", "looks like nanoseconds"},
	{encodeJSONStart(`,"start_time":1750000000.5`), "j", "start_time: expected integer"},
	{encodeJSONStart(`,"start_time":-1`), "j", "not between 1970 and 2262"},
	{encodeJSONStart(`,"start_time":1e999999999`), "j", "not between 1970 and 2262"},
	{encodeJSONStart(`,"start_time":"2025-03-01T14:30:00"`), "j", "with its time zone"},
	{encodePl72(func(s *ess.Start) { s.FileName = "" }), "j", "filename: must not be empty"},
	{encodePl72(func(s *ess.Start) { s.Structure = nil }), "j", "nexus_structure: must not be empty"},
	{encodePl72(func(s *ess.Start) { s.StartTime = math.MaxUint64 }), "j", "start_time: 18446744073709552000 is not between"},
	{encodePl72(func(s *ess.Start) { s.StopTime = 1 }), "j", "is before the start"},
	{encodePl72(func(s *ess.Start) { s.ControlTopic = "a b" }), "j", `control_topic: "a b" cannot be a Kafka topic`},
	{ess.Stop{}.Encode(), "", "job_id: must not be empty"},
}

func TestRefused(t *testing.T) {
	for _, test := range invalidCases {
		actual, err := ess.DecodeCommand(test.record, sent)
		if err == nil || !strings.Contains(err.Error(), test.expected) || actual.JobID != test.jobID {
			t.Errorf("%.100q: got job %.20q, %v; want %s", test.record, actual.JobID, err, test.expected)
		}
	}
}

func TestRejectedCommandKeepsReplyFields(t *testing.T) {
	actual, err := ess.DecodeCommand(encodePl72(func(s *ess.Start) { s.FileName, s.ControlTopic = "", "control" }), sent)
	if err == nil || actual.Kind != command.Start || !actual.ESS || actual.ID != "j" || actual.ControlTopic != "control" {
		t.Errorf("pl72: got %+v, %v", actual, err)
	}
	actual, err = ess.DecodeCommand(encodeJSONStart(`,"command_id":"c","service_id":"w",oops`), sent)
	if err == nil || actual.Kind != command.Start || actual.ID != "c" || actual.ServiceID != "w" {
		t.Errorf("JSON: got %+v, %v", actual, err)
	}
}

func TestNotCommands(t *testing.T) {
	for _, record := range [][]byte{
		nil,
		ess.Answer{JobID: "j"}.Encode(),
		ess.Status{}.Encode(),
		ess.Finished{}.Encode(),
		[]byte("\x08\x00\x00\x00zz99 of a schema that is not in the table"),
		[]byte(`{"type":"status","jobs":[]}`),
		[]byte(`{"type":"answer","cmd":"start","job_id":"j","ok":true}`),
	} {
		if _, err := ess.DecodeCommand(record, sent); !errors.Is(err, command.ErrNotCommand) {
			t.Errorf("%q: got %v", record, err)
		}
	}
}

func TestStructureStaysInTheRecord(t *testing.T) {
	for _, record := range [][]byte{encodeJSONStart(``), encodePl72(func(*ess.Start) {})} {
		c, err := ess.DecodeCommand(record, sent)
		if err != nil || &c.Structure[0] != &record[bytes.Index(record, empty)] {
			t.Errorf("%q: the structure is a copy, or %v", record, err)
		}
	}
}

func TestEncodeLeavesDefaultsOutAndKeepsABrokenStructure(t *testing.T) {
	actual := command.Command{Kind: command.Start, JobID: "j", FileName: "f", Structure: []byte(`{"a":`), Stop: command.Open}.EncodeJSON()
	if expected := `{"cmd":"start","job_id":"j","file_name":"f","nexus_structure":"{\"a\":"}`; string(actual) != expected {
		t.Errorf("got %s", actual)
	}
}

func FuzzDecodeCommand(f *testing.F) {
	for _, test := range validCases {
		f.Add(test.record)
	}
	for _, test := range invalidCases {
		f.Add(test.record)
	}
	f.Fuzz(func(t *testing.T, record []byte) {
		c, err := ess.DecodeCommand(record, sent)
		if len(c.JobID) > maxIDBytes || len(c.ID) > maxIDBytes {
			t.Fatalf("an id is too long to answer: %+v", c)
		}
		if err != nil {
			return
		}
		if c.JobID == "" || c.Start < 0 || c.Stop < c.Start || c.Metadata != "" && !jsontext.Value(c.Metadata).IsValid(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true)) {
			t.Fatalf("accepted %+v", c)
		}
		redecoded, err := ess.DecodeCommand(c.EncodeJSON(), sent)
		if c.Start != 0 && (err != nil || redecoded.JobID != c.JobID || redecoded.Start != c.Start || redecoded.Stop != c.Stop) {
			t.Fatalf("%+v comes back as %+v, %v", c, redecoded, err)
		}
	})
}
