package ess

import (
	"bytes"
	"os"
	"reflect"
	"slices"
	"testing"

	"nxwriter/schemas/flat"
)

type message interface{ Encode() []byte }

func eraseType[M message](decode func([]byte) (M, error)) func([]byte) (message, error) {
	return func(record []byte) (message, error) { return decode(record) }
}

var kinds = []struct {
	id       [4]byte
	decode   func([]byte) (message, error)
	expected message // what testdata holds
	empty    message
	strings  []int // their slots
}{
	{
		StartID, eraseType(DecodeStart),
		Start{1000, 2000, "run", "instrument", []byte("{}"), "job", "broker", "service", "file", "[]", "control"},
		Start{}, []int{2, 3, 4, 5, 6, 7, 8, 11, 12},
	},
	{StopID, eraseType(DecodeStop), Stop{2000, "run", "job", "service", "command"}, Stop{}, []int{1, 2, 3, 4}},
	{AnswerID, eraseType(DecodeAnswer), Answer{"service", "job", SetStopTime, Failure, 400, 2000, "message", "command"}, Answer{}, []int{0, 1, 6, 7}},
	{FinishedID, eraseType(DecodeFinished), Finished{"service", "job", true, "file", "[]", "message"}, Finished{}, []int{0, 1, 3, 4, 5}},
	{StatusID, eraseType(DecodeStatus), Status{"name", "version", "service", "host", 7, 2000, "{}"}, Status{}, []int{0, 1, 2, 3, 6}},
}

func TestEncodingMatchesPythonLibrary(t *testing.T) {
	for _, kind := range kinds {
		pythonRecord, err := os.ReadFile("testdata/" + string(kind.id[:]) + ".bin")
		if err != nil {
			t.Fatal(err)
		}
		for _, record := range [][]byte{pythonRecord, kind.expected.Encode()} {
			for n := range len(record) + 1 {
				actual, err := kind.decode(record[:n:n])
				if (err == nil || n == len(record)) && (err != nil || !reflect.DeepEqual(actual, kind.expected)) {
					t.Fatalf("%d of %d bytes gave %+v, %v; expected %+v", n, len(record), actual, err, kind.expected)
				}
			}
		}
	}
}

func TestOtherKindsAreRefused(t *testing.T) {
	for _, kind := range kinds {
		for _, other := range kinds {
			if _, err := kind.decode(other.expected.Encode()); err == nil && other.id != kind.id {
				t.Errorf("%s was taken for %s", other.id, kind.id)
			}
		}
	}
}

func TestEmptyStringsAreEmitted(t *testing.T) {
	for _, kind := range kinds {
		var r flat.Reader
		root := r.Open(kind.empty.Encode(), kind.id)
		for _, slot := range kind.strings {
			if !root.Has(slot) {
				t.Errorf("%s lacks slot %d", kind.id, slot)
			}
		}
	}
}

func TestStructureStaysInTheRecord(t *testing.T) {
	record := Start{Structure: []byte("structure")}.Encode()
	start, err := DecodeStart(record)
	if err != nil || &start.Structure[0] != &record[bytes.Index(record, []byte("structure"))] {
		t.Errorf("the structure was copied, or %v", err)
	}
}

func FuzzDecode(f *testing.F) {
	for _, kind := range kinds {
		f.Add(kind.expected.Encode())
	}
	f.Fuzz(func(t *testing.T, record []byte) {
		for _, kind := range kinds {
			first, err := kind.decode(slices.Clip(record))
			if err != nil {
				continue
			}
			if second, err := kind.decode(first.Encode()); err != nil || !bytes.Equal(first.Encode(), second.Encode()) {
				t.Errorf("%+v came back as %+v, %v", first, second, err)
			}
		}
	})
}
