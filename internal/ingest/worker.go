package ingest

import (
	"bytes"
	"fmt"
	"sort"

	"nxwriter/internal/ingest/lines"
	"nxwriter/internal/ingest/table"
)

const (
	maxSampledLines = 1000 // that the first schema is inferred from
	maxHeldRefusals = 1024 // before they are reported
)

// lineCursor is where a line begins in a job's buffers.
type lineCursor struct {
	bufferIndex, offset, lineIndex int32
}

// getLine returns the line at a cursor, without its line ending.
func (j *job) getLine(cursor lineCursor) []byte {
	line, _, _ := bytes.Cut(j.buffers[cursor.bufferIndex].Data[cursor.offset:], []byte{'\n'})
	return line
}

func (j *job) isAtEnd(cursor lineCursor) bool { return int(cursor.bufferIndex) == len(j.buffers) }

func (j *job) getPosition(cursor lineCursor) lines.Position {
	position := j.buffers[cursor.bufferIndex].Start
	position.Line += int64(cursor.lineIndex)
	position.Offset += int64(cursor.offset)
	return position
}

type refusedLine struct {
	lineCursor
	reason error
}

// arrivalRun is consecutive rows that arrived in one read.
type arrivalRun struct {
	endRow int
	timeNs int64
}

// worker converts one job at a time.
type worker struct {
	*converter
	job    *job
	parser *table.Parser

	// The current batch.
	rowCursors   []lineCursor
	arrivalRuns  []arrivalRun
	refusedLines []refusedLine
}

func (w *worker) convertJob(j *job) {
	w.job = j
	assumedSchema := w.latestSchema.Load()
	cursor, schema := w.parseBatch(lineCursor{}, assumedSchema)

	state := <-j.stateIn
	if state.nextRow == 0 {
		state.schema = w.sampleSchema(state.schema)
	}
	if state.schema != assumedSchema {
		cursor, schema = w.parseBatch(lineCursor{}, state.schema)
	}
	for !j.isAtEnd(cursor) {
		w.emitBatch(state.nextRow)
		state.nextRow += int64(len(w.rowCursors))
		cursor, schema = w.parseBatch(cursor, schema)
	}
	w.latestSchema.Store(schema)
	j.stateOut <- streamState{schema, state.nextRow + int64(len(w.rowCursors))}
	w.emitBatch(state.nextRow)
	w.ring.Release(j.buffers...)
}

// sampleSchema extends schema by the job's first lines, so that the first message has all their columns.
func (w *worker) sampleSchema(schema *table.Type) *table.Type {
	defer startTimer(&w.counters.parseNs)()
	lineCount := 0
	for _, buffer := range w.job.buffers {
		for line := range bytes.Lines(buffer.Data) {
			if lineCount++; lineCount > maxSampledLines {
				return schema
			}
			schema = w.ExtendSchema(schema, line)
		}
	}
	return schema
}

// parseBatch starts a new batch at cursor. It stops at the end of the job or where
// another batch must begin, and returns that cursor and the schema to continue with.
func (w *worker) parseBatch(cursor lineCursor, schema *table.Type) (lineCursor, *table.Type) {
	defer startTimer(&w.counters.parseNs)()
	if w.parser == nil || w.parser.Schema() != schema {
		w.parser = table.NewParser(schema, w.Options.Options)
		for _, warning := range schema.ListWarnings() {
			w.warnOnce(warning)
		}
	}
	w.parser.Reset()
	w.rowCursors, w.arrivalRuns, w.refusedLines = w.rowCursors[:0], w.arrivalRuns[:0], w.refusedLines[:0]
	for !w.job.isAtEnd(cursor) && !w.isBatchFull() && schema == w.parser.Schema() {
		buffer := w.job.buffers[cursor.bufferIndex]
		if buffer.IsTruncated {
			reason := fmt.Errorf("no line ending within --buffer-size, %d bytes", w.BufferBytes)
			w.refusedLines = append(w.refusedLines, refusedLine{cursor, reason})
			cursor.offset = int32(len(buffer.Data))
		} else {
			index := sort.Search(len(buffer.Arrivals), func(i int) bool { return buffer.Arrivals[i].End > int(cursor.offset) })
			cursor, schema = w.parseArrival(cursor, buffer.Data, buffer.Arrivals[index])
		}
		if int(cursor.offset) == len(buffer.Data) {
			cursor = lineCursor{bufferIndex: cursor.bufferIndex + 1}
		}
	}
	if w.parser.SawInvalidUTF8() {
		w.warnOnce("the lines are not valid UTF-8, and the invalid bytes are replaced by U+FFFD; set --encoding, for example to latin1")
	}
	return cursor, schema
}

func (w *worker) isBatchFull() bool {
	return w.parser.IsFull() || len(w.refusedLines) >= maxHeldRefusals
}

// parseArrival adds the lines of one read to the batch, with the results of parseBatch.
func (w *worker) parseArrival(cursor lineCursor, data []byte, arrival lines.Arrival) (lineCursor, *table.Type) {
	parser, schema, firstRow := w.parser, w.parser.Schema(), len(w.rowCursors)
	parser.ArrivalNs = arrival.TimeNs
	for int(cursor.offset) < arrival.End && !w.isBatchFull() {
		length, newSchema, err := parser.AddLine(data[cursor.offset:])
		if newSchema != nil {
			schema = newSchema
			break
		}
		if err != nil {
			w.refusedLines = append(w.refusedLines, refusedLine{cursor, err})
		} else if parser.RowCount() > len(w.rowCursors) {
			w.rowCursors = append(w.rowCursors, cursor)
		}
		cursor.offset += int32(length)
		cursor.lineIndex++
	}
	if len(w.rowCursors) > firstRow {
		w.arrivalRuns = append(w.arrivalRuns, arrivalRun{len(w.rowCursors), arrival.TimeNs})
	}
	return cursor, schema
}
