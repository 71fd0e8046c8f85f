package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"path"

	"nxwriter/internal/hdf5"
	"nxwriter/internal/ndarray"
	"nxwriter/schemas"
	"nxwriter/schemas/encode"
)

// digest is a checksum of a dataset's bytes.
type digest struct {
	bytes   int
	sum     uint64 // in any order
	ordered uint32
}

// digests are by dataset.
type digests map[string]*digest

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func (d *digest) add(data []byte) {
	d.bytes, d.ordered = d.bytes+len(data), crc32.Update(d.ordered, castagnoli, data)
	var sum uint64
	for _, b := range data {
		sum += uint64(b)
	}
	d.sum += sum
}

func (d digests) add(group, name string, data []byte) {
	at := path.Join(group, name)
	if d[at] == nil {
		d[at] = new(digest)
	}
	d[at].add(data)
}

func (d digests) addMessage(group, timeName string, m *schemas.Message) {
	if len(m.Times) > 0 {
		times, _ := binary.Append(nil, binary.LittleEndian, m.Times) // fails only for other types
		d.add(group, timeName, times)
	}
	for _, f := range m.Fields {
		if f.Type != ndarray.Text {
			d.add(group, string(f.Name), f.Data)
		}
	}
	for i := range m.Parts {
		d.addMessage(path.Join(group, m.Parts[i].Name), timeName, &m.Parts[i].Message)
	}
}

// computeDigests is of the times and numbers that a file of the backlog must hold.
func (q *backlog) computeDigests() (digests, error) {
	expected := digests{}
	var builder encode.Builder
	var m schemas.Message
	timeColumn, _ := q.config["time_column"].(string)
	for i := range q.messages {
		f, at, record := q.buildMessage(&builder, i)
		if err := f.schema.Decode(record, &m, schemas.Context{KafkaTime: at, TimeColumn: timeColumn}); err != nil {
			return nil, err
		}
		for _, group := range f.paths {
			expected.addMessage(group, f.schema.TimeName, &m)
		}
	}
	return expected, nil
}

// checkFiles compares files, one after the other, with what they must hold.
func (expected digests) checkFiles(inOrder bool, paths ...string) error {
	actual := digests{}
	for _, path := range paths {
		file, err := hdf5.Open(path, hdf5.Read)
		if err != nil {
			return err
		}
		var buffer []byte
		for dataset := range expected {
			if err = errors.Join(err, actual.readDigests(file, dataset, &buffer)); err != nil {
				break
			}
		}
		if err = errors.Join(err, file.Close()); err != nil {
			return err
		}
	}
	for dataset, w := range expected {
		switch g := actual[dataset]; {
		case g.bytes != w.bytes:
			return fmt.Errorf("%s has %d bytes; expected %d", dataset, g.bytes, w.bytes)
		case g.sum != w.sum:
			return fmt.Errorf("%s has wrong values", dataset)
		case inOrder && g.ordered != w.ordered:
			return fmt.Errorf("%s is out of order", dataset)
		}
	}
	return nil
}

func (d digests) readDigests(file *hdf5.File, dataset string, buffer *[]byte) error {
	object, err := file.Open(dataset)
	if err != nil {
		return fmt.Errorf("%s: %w", dataset, err)
	}
	defer object.Close()
	d.add(dataset, "", nil)
	series, rows, err := object.AsExtendibleDataset()
	step := max(1, 4<<20/max(1, series.RowBytes()))
	for first := 0; first < rows && err == nil; first += step {
		*buffer = append((*buffer)[:0], make([]byte, min(step, rows-first)*series.RowBytes())...)
		err = series.Read(first, *buffer)
		d.add(dataset, "", *buffer)
	}
	return err
}
