package streammaster

import (
	"runtime"
	"testing"

	"github.com/rs/zerolog"

	"nxwriter/internal/kafka"
	"nxwriter/schemas/encode"
)

func TestDeliveryDoesNotAllocate(t *testing.T) {
	const partitionCount, messageCount = 3, 600 // few enough to fit the writer's buffers
	for module, encodeMessage := range map[string]func(timeNs int64) []byte{
		"f144": func(timeNs int64) []byte { return encodeValue("x", timeNs, 1.5) },
		"ev44": func(timeNs int64) []byte { return encodePulse("x", timeNs, 9) },
		"ad00": func(timeNs int64) []byte {
			return new(encode.Builder).AD00("x", timeNs, encode.Array(make([]uint16, 12), 3, 4))
		},
	} {
		f := &fixture{T: t, budget: NewBudget(128 << 20)}
		master := New(f.prepareJob(1, openStop, declareStream("x", module, "data")).openTask(), f.settings, f.budget, zerolog.Nop())
		state := master.state
		topic := state.topics[0]
		for id := range int32(partitionCount) {
			topic.addPartition(partitionCheckpoint{Next: kafka.Partition{ID: id}.At(0)})
		}
		var sentCount int64
		countAllocations := func() uint64 {
			var fetches [partitionCount]kafka.Fetch
			for i := range messageCount {
				sentCount++
				fetch := &fetches[i%partitionCount]
				fetch.Records = append(fetch.Records, kafka.Record{Value: encodeMessage(sentCount), Offset: sentCount, Time: sentCount})
				fetch.Next.Offset = sentCount + 1
			}
			for i, p := range topic.partitions {
				p.enqueueBatch(newRecordBatch(fetches[i], topic.router, 0), second)
			}
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			topic.deliverRecords(&state.stop, state.newDeliveryContext(second), true)
			runtime.ReadMemStats(&after)
			f.requireNoError(master.task.File.Flush())
			return after.Mallocs - before.Mallocs
		}
		// The first round grows the buffers, and the runtime may allocate during any round.
		if count := min(countAllocations(), countAllocations(), countAllocations(), countAllocations()); count != 0 {
			t.Errorf("%s: %d allocations for %d messages", module, count, messageCount)
		}
		if written := state.sources[0].Report(state.window, 0).Written; written != sentCount {
			t.Errorf("%s: %d of %d messages are written", module, written, sentCount)
		}
		f.requireNoError(master.task.File.Suspend())
	}
}
