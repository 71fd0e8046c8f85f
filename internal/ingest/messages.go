package ingest

import (
	"bytes"
	"fmt"
	"sort"
	"strconv"
	"strings"
	"sync"

	"github.com/apache/arrow-go/v18/arrow"

	"nxwriter/internal/ingest/table"
	"nxwriter/schemas"
)

// Bounds on the parts of a message that are not rows.
const (
	maxMetadataBytes   = 256 // keys, first row and framing
	maxArrivalRunBytes = len("2147483647@9223372036854775807,")
	maxReasonBytes     = 400
)

const maxLoggedLineBytes = 200

// Message is one record for the broker.
type Message struct {
	Value   []byte
	Headers map[string]string

	rowCount  int   // 0 for a dead letter
	arrivalNs int64 // when the first row was read, since 1970
	pool      *payloadPool
}

// payloadPool saves allocating and clearing the large messages of a fast device.
type payloadPool struct {
	payloadBytes int
	pool         sync.Pool
}

func (p *payloadPool) get(size int) []byte {
	if size < p.payloadBytes/8 {
		return make([]byte, 0, size)
	}
	if payload, ok := p.pool.Get().(*[]byte); ok {
		return (*payload)[:0]
	}
	return make([]byte, 0, p.payloadBytes)
}

func (p *payloadPool) put(payload []byte) {
	if p != nil && cap(payload) == p.payloadBytes {
		p.pool.Put(&payload)
	}
}

// emitBatch reports the refused lines and converts the parser's rows to messages.
func (w *worker) emitBatch(firstRow int64) {
	for _, line := range w.refusedLines {
		w.reportRefusedLine(line)
	}
	if len(w.rowCursors) == 0 {
		return
	}
	stopTimer := startTimer(&w.counters.resizeNs)
	batch, err := w.parser.Batch(firstRow)
	stopTimer()
	runs := w.arrivalRuns
	for first, end := 0, 0; err == nil && first < len(w.rowCursors); first = end {
		runs = runs[findArrivalRun(runs, first):]
		var maxBytes int
		end, maxBytes = w.findMessageEnd(batch, runs, first)
		m := Message{rowCount: end - first, arrivalNs: runs[0].timeNs, pool: &w.payloads}
		stopTimer := startTimer(&w.counters.serialiseNs)
		m.Value, err = batch.AppendStream(w.payloads.get(maxBytes), first, end, w.buildMetadata(runs, firstRow, first, end))
		stopTimer()
		switch {
		case err != nil:
		case len(m.Value) > int(w.MaxBytes) && m.rowCount == 1:
			reason := fmt.Errorf("takes %d bytes as Arrow, more than --max-bytes, %d", len(m.Value), w.MaxBytes)
			w.reportRefusedLine(refusedLine{w.rowCursors[first], reason})
		default:
			w.counters.acceptedRows.Add(int64(m.rowCount))
			w.job.output <- m
		}
	}
	if err != nil {
		w.abort(err)
	}
}

// findArrivalRun returns the index of the run that contains a row.
func findArrivalRun(runs []arrivalRun, row int) int {
	return sort.Search(len(runs), func(i int) bool { return runs[i].endRow > row })
}

// findMessageEnd returns the end of the message that begins at row first, and a bound on its size.
func (w *worker) findMessageEnd(batch *table.Batch, runs []arrivalRun, first int) (end, maxBytes int) {
	defer startTimer(&w.counters.resizeNs)()
	getMaxBytes := func(end int) int {
		return batch.MaxStreamBytes(first, end) + maxMetadataBytes + len(w.Source) + maxArrivalRunBytes*(1+findArrivalRun(runs, end-1))
	}
	rowCount := len(w.rowCursors) - first
	if w.MaxRows > 0 {
		rowCount = min(rowCount, w.MaxRows)
	}
	end = first + max(1, sort.Search(rowCount, func(i int) bool { return getMaxBytes(first+i+1) > int(w.MaxBytes) }))
	return end, getMaxBytes(end)
}

func (w *worker) buildMetadata(runs []arrivalRun, firstRow int64, first, end int) *arrow.Metadata {
	var arrivals []string
	for i, runStart := 0, first; runStart < end; i, runStart = i+1, runs[i].endRow {
		arrivals = append(arrivals, fmt.Sprintf("%d@%d", min(runs[i].endRow, end)-runStart, runs[i].timeNs))
	}
	return new(arrow.NewMetadata(
		[]string{schemas.ArrowSourceKey, schemas.ArrowArrivalKey, "first_row"},
		[]string{w.Source, strings.Join(arrivals, ","), strconv.FormatInt(firstRow+int64(first), 10)},
	))
}

// reportRefusedLine counts and logs a line, and emits its dead letter.
func (w *worker) reportRefusedLine(rejection refusedLine) {
	position, line := w.job.getPosition(rejection.lineCursor), w.job.getLine(rejection.lineCursor)
	w.counters.refusedLines.Add(1)
	w.Log.Warn().Int("connection", position.Connection).Int64("line", position.Line).Int64("offset", position.Offset).
		Bytes("begins", line[:min(len(line), maxLoggedLineBytes)]).Err(rejection.reason).Msg("line refused")
	if w.DeadLetterTopic == "" {
		return
	}
	prefix := line[:min(len(line), int(w.MaxBytes)-maxReasonBytes-maxMetadataBytes)]
	reason := rejection.reason.Error()
	w.job.output <- Message{Value: bytes.Clone(prefix), Headers: map[string]string{
		"error":      strings.ToValidUTF8(reason[:min(len(reason), maxReasonBytes)], ""),
		"connection": strconv.Itoa(position.Connection),
		"line":       strconv.FormatInt(position.Line, 10),
		"offset":     strconv.FormatInt(position.Offset, 10),
		"truncated":  strconv.FormatBool(len(prefix) < len(line) || w.job.buffers[rejection.bufferIndex].IsTruncated),
	}}
}
