package main

import (
	"bytes"
	_ "embed"
	"encoding/json/v2"
	"maps"
	"os"
	"os/exec"
	"strconv"

	"nxwriter/schemas"
	"nxwriter/schemas/encode"
)

//go:embed compression_reference.py
var compressionReference string

func (b *bench) benchmarkCompression() error {
	b.beginSection("compression", "Load", "h5py, from memory", "Its ratio", "nxwriter, from Kafka", "Its ratio", "Speed over h5py's")
	events, images := largeEvents, frames
	events.name, events.messages = "ev44, 4,000 × 12,400 events", 4000
	images.name, images.messages = "ad00, 400 × 1024² uint16", 400
	for _, base := range []load{events, images} {
		for _, method := range []string{"deflate", "bslz4", "zstd"} {
			l := base
			l.name, l.config = base.name+", "+method, map[string]any{"compression": method}
			maps.Copy(l.config, base.config)
			err := b.withBacklog(l, func(q *backlog) error {
				costs, err := measureMedians(func() (cost, error) { return compressWithH5py(q, method) }, b.withService(*writerPath, drainBacklog(q)))
				if err == nil {
					reference, ownCost := costs[0], costs[1]
					b.printRow(q.name, formatSeconds(reference.Seconds), formatRatio(float64(q.bytes), float64(reference.Bytes)),
						ownCost.String(), formatRatio(float64(q.bytes), float64(ownCost.Bytes)), formatRatio(reference.Seconds, ownCost.Seconds))
				}
				return err
			})
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// compressWithH5py times h5py and hdf5plugin on a backlog's values, which it passes on standard input.
func compressWithH5py(q *backlog, method string) (c cost, err error) {
	var builder encode.Builder
	var message schemas.Message
	var columns [2][]byte
	for i := range q.messages {
		f, _, record := q.buildMessage(&builder, i)
		if err := f.schema.Decode(record, &message, schemas.Context{}); err != nil {
			return c, err
		}
		for k := range message.Fields {
			columns[k] = append(columns[k], message.Fields[k].Data...)
		}
	}
	command := exec.Command(*pythonPath, "-c", compressionReference, method, strconv.Itoa(message.Fields[0].Type.Size()))
	command.Stdin, command.Stderr = bytes.NewReader(append(columns[0], columns[1]...)), os.Stderr
	output, err := command.Output()
	if err == nil {
		err = json.Unmarshal(output, &c)
	}
	return c, err
}
