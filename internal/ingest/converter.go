package ingest

import (
	"iter"
	"sync"
	"sync/atomic"

	"nxwriter/internal/ingest/lines"
	"nxwriter/internal/ingest/table"
)

// maxQueuedMessages is how many messages a job may produce before they are published.
const maxQueuedMessages = 8

// converter distributes buffers to workers and collects their messages in order.
//
// Workers parse concurrently, each with the latest schema. They then pass a
// streamState from job to job, in the order of the lines, to number their rows and
// to change the schema; a worker that finds the schema changed parses again. The
// rows are therefore those of a single worker. Serialising is concurrent again.
type converter struct {
	Options
	ring     *lines.Ring
	counters *counters
	abort    func(error)

	jobs           chan *job
	outputs        chan chan Message // one for each job, in order
	nextState      chan streamState  // from the last job submitted
	latestSchema   atomic.Pointer[table.Type]
	payloads       payloadPool
	loggedWarnings sync.Map
}

// streamState is what each job passes to the next.
type streamState struct {
	schema  *table.Type
	nextRow int64
}

// job is the buffers that one worker converts together.
type job struct {
	buffers           []*lines.Buffer
	stateIn, stateOut chan streamState
	output            chan Message
}

func newConverter(o Options, ring *lines.Ring, counters *counters, abort func(error)) *converter {
	c := &converter{
		Options: o, ring: ring, counters: counters, abort: abort, payloads: payloadPool{payloadBytes: int(o.MaxBytes)},
		jobs: make(chan *job, o.BufferCount), outputs: make(chan chan Message, o.BufferCount), nextState: make(chan streamState, 1),
	}
	c.latestSchema.Store(o.Schema)
	c.nextState <- streamState{schema: o.Schema}
	return c
}

func (c *converter) submitJob(buffers []*lines.Buffer) {
	j := &job{buffers: buffers, stateIn: c.nextState, stateOut: make(chan streamState, 1), output: make(chan Message, maxQueuedMessages)}
	c.nextState = j.stateOut
	for _, b := range buffers {
		c.counters.readBytes.Add(int64(len(b.Data)))
	}
	c.outputs <- j.output
	c.jobs <- j
}

func (c *converter) close() {
	close(c.jobs)
	close(c.outputs)
}

func (c *converter) runWorker() {
	w := worker{converter: c}
	for j := range c.jobs {
		w.convertJob(j)
		close(j.output)
	}
}

// messages must be read to its end, or the workers block.
func (c *converter) messages() iter.Seq[Message] {
	return func(yield func(Message) bool) {
		for output := range c.outputs {
			for m := range output {
				if !yield(m) {
					return
				}
			}
		}
	}
}

func (c *converter) warnOnce(warning string) {
	if _, isLogged := c.loggedWarnings.LoadOrStore(warning, true); !isLogged {
		c.Log.Warn().Msg(warning)
	}
}
