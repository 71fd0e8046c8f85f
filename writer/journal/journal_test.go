package journal

import (
	"bytes"
	"encoding/hex"
	"errors"
	"strings"
	"testing"
)

// encodeExample returns a journal of the file "abcdefgh", and the offsets at which its records end.
func encodeExample() (data []byte, recordEnds []int) {
	data, encoder := Begin(Checkpoint{FileSize: 8, State: []byte("state")})
	recordEnds = append(recordEnds, len(data))
	for _, extents := range [][]Extent{{{1, []byte("bc")}, {2, []byte("Xd")}}, {{0, []byte("aXXXe")}}} {
		data = encoder.AppendUndo(data, extents)
		recordEnds = append(recordEnds, len(data))
	}
	return encoder.AppendClosed(data), recordEnds
}

// rollBack applies a journal to the file "XXXXXfgh".
func rollBack(data []byte) (file string, isClosed bool, err error) {
	reader, err := NewReader(bytes.NewReader(data), int64(len(data)))
	if err != nil {
		return "", false, err
	}
	contents := []byte("XXXXXfgh")
	err = reader.Undo(func(extent Extent) error {
		copy(contents[extent.Offset:], extent.Data)
		return nil
	})
	isClosed, closedErr := reader.IsClosed()
	return string(contents), isClosed, errors.Join(err, closedErr)
}

func TestRollbackRestoresOldestContents(t *testing.T) {
	data, _ := encodeExample()
	if file, isClosed, err := rollBack(data); file != "abcdefgh" || !isClosed || err != nil {
		t.Errorf("restored %q, closed %v: %v", file, isClosed, err)
	}
}

func TestVersion1StaysReadable(t *testing.T) {
	data, err := hex.DecodeString("4e58574a524e4c0a0100000073616c7473616c74010000000d00000000000000080000000000000073746174658737701a0200000011000000" +
		"0000000000000000000000000500000061626364657bda5d02030000000000000000000000bff24757")
	if err != nil {
		t.Fatal(err)
	}
	if file, isClosed, err := rollBack(data); file != "abcdefgh" || !isClosed || err != nil {
		t.Errorf("restored %q, closed %v: %v", file, isClosed, err)
	}
}

func TestTornJournalEndsAtItsLastCompleteRecord(t *testing.T) {
	data, recordEnds := encodeExample()
	for offset := range data {
		expected := ""
		for i, file := range []string{"XXXXXfgh", "XbcdXfgh", "abcdefgh"} {
			if offset >= recordEnds[i] {
				expected = file
			}
		}
		flipped := bytes.Clone(data)
		flipped[offset] ^= 0x10
		for _, torn := range [][]byte{data[:offset], flipped} {
			if file, isClosed, err := rollBack(torn); file != expected || isClosed || (err != nil) != (expected == "") {
				t.Errorf("damage at offset %d: restored %q, expected %q; closed %v: %v", offset, file, expected, isClosed, err)
			}
		}
	}
}

func TestRecordsOfAnotherJournalAreIgnored(t *testing.T) {
	first, recordEnds := encodeExample()
	second, _ := encodeExample()
	if file, _, err := rollBack(append(first[:recordEnds[0]], second[recordEnds[0]:]...)); file != "XXXXXfgh" || err != nil {
		t.Errorf("restored %q: %v", file, err)
	}
}

func TestInvalidJournalsAreRefused(t *testing.T) {
	data, encoder := Begin(Checkpoint{FileSize: 8})
	if _, _, err := rollBack(encoder.AppendUndo(bytes.Clone(data), []Extent{{7, []byte("ab")}})); !errors.Is(err, ErrCorrupt) {
		t.Errorf("an extent past the file's size: %v", err)
	}
	data[len(magic)] = Version + 1
	if _, _, err := rollBack(data); err == nil || !strings.Contains(err.Error(), "format version 2") {
		t.Errorf("a later version: %v", err)
	}
}

// FuzzReader reads arbitrary bytes, and also an arbitrary record with a valid checksum.
func FuzzReader(f *testing.F) {
	example, recordEnds := encodeExample()
	f.Add(example, undoRecord)
	f.Add(example[recordEnds[0]+recordHeaderBytes:recordEnds[1]-checksumBytes], undoRecord)
	f.Fuzz(func(t *testing.T, input []byte, recordType uint32) {
		valid, encoder := Begin(Checkpoint{FileSize: 8})
		valid = encoder.appendRecord(valid, recordType, func(body []byte) []byte { return append(body, input...) })
		for _, data := range [][]byte{input, valid} {
			reader, err := NewReader(bytes.NewReader(data), int64(len(data)))
			if err != nil {
				continue
			}
			restoredBytes := 0
			err = reader.Undo(func(extent Extent) error {
				if extent.Offset < 0 || int64(len(extent.Data)) > reader.Checkpoint.FileSize-extent.Offset {
					t.Errorf("%d bytes at offset %d are outside the file", len(extent.Data), extent.Offset)
				}
				restoredBytes += len(extent.Data)
				return nil
			})
			if err != nil && (restoredBytes > 0 || !errors.Is(err, ErrCorrupt)) {
				t.Errorf("failed after restoring %d bytes: %v", restoredBytes, err)
			}
		}
	})
}
