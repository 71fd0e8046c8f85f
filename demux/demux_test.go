package demux

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"nxwriter/schemas"
	"nxwriter/schemas/encode"
)

func newBuilder() *encode.Builder { return new(encode.Builder) }

func TestRoute(t *testing.T) {
	var d Demux[string]
	d.Add(schemas.F144, "x", "log")
	d.Add(schemas.F144, "x", "second log")
	d.Add(schemas.AL00, "x", "alarms")
	d.Add(schemas.TDCT, "y", "chopper")
	d.Add(nil, "y", "auto")
	d.Add(schemas.F144, "y", "log")
	d.Add(schemas.F142, "z", "values")
	d.Add(schemas.F142Alarms, "z", "alarms")

	one := encode.Scalar(1.0)
	for name, test := range map[string]struct {
		record   []byte
		expected []string
		err      error
	}{
		"two streams of a source":     {record: newBuilder().F144("x", 1, one), expected: []string{"log", "second log"}},
		"another declared schema":     {record: newBuilder().AL00("x", 1, 0, ""), expected: []string{"alarms"}},
		"an undeclared schema":        {record: newBuilder().TDCT("x", []int64{1}), expected: []string{"log", "second log", "alarms"}},
		"a longer source name":        {record: newBuilder().F144("xx", 1, one)},
		"auto added after a schema":   {record: newBuilder().TDCT("y", []int64{1}), expected: []string{"chopper", "auto"}},
		"auto added before a schema":  {record: newBuilder().F144("y", 1, one), expected: []string{"auto", "log"}},
		"two schemas, one identifier": {record: newBuilder().F142("z", 1, one, 0, 0), expected: []string{"values", "alarms"}},
		"a tombstone":                 {err: ErrTooShort},
		"JSON":                        {record: []byte(`{"some": "text"}`), err: ErrUnknownSchema},
	} {
		if _, actual, err := d.Route(test.record); !slices.Equal(actual, test.expected) || !errors.Is(err, test.err) {
			t.Errorf("%s: got %q, %v; expected %q, %v", name, actual, err, test.expected, test.err)
		}
		if allocations := testing.AllocsPerRun(10, func() { _, _, _ = d.Route(test.record) }); allocations > 0 {
			t.Errorf("%s: %v allocations", name, allocations)
		}
	}
}

func TestRouteReportsMalformedRecordsOfRequestedSchemasOnly(t *testing.T) {
	malformed := bytes.Clone(newBuilder().F144("x", 1, encode.Scalar(1.0)))
	malformed[1] = 0x7f
	for schema, isReported := range map[*schemas.Schema]bool{schemas.F144: true, nil: true, schemas.EV44: false} {
		var d Demux[string]
		d.Add(schema, "x", "target")
		if _, targets, err := d.Route(malformed); targets != nil || (err != nil) != isReported {
			t.Errorf("got %q, %v; expected an error: %v", targets, err, isReported)
		}
	}
}
