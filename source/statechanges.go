package source

import (
	"cmp"

	"nxwriter/schemas"
	"nxwriter/writer"
)

// maxQueuedStateChanges limits the memory of a stream whose search takes long.
const maxQueuedStateChanges = 1024

// stateChanges dates alarms and connection states so that their time order is their arrival order.
type stateChanges struct {
	Last lastState `json:"last,omitzero"`
	// Queue holds the messages that wait for the search to find their predecessor.
	Queue []queuedState `json:"queue,omitempty"`
}

type lastState struct {
	TimeNs      int64  `json:"time_ns"` // as written
	Digest      uint64 `json:"digest"`  // 0 if there has been no state
	Partition   int32  `json:"partition"`
	KafkaTimeNs int64  `json:"kafka_time_ns"`
}

type queuedState struct {
	Sample      schemas.Message `json:"sample"`
	Digest      uint64          `json:"digest"`
	StartNs     int64           `json:"start_ns"`
	StopNs      int64           `json:"stop_ns"`
	Partition   int32           `json:"partition"`
	KafkaTimeNs int64           `json:"kafka_time_ns"`
	ArrivalNs   int64           `json:"arrival_ns"`
}

// repeatsLast reports whether a message has the last state and is not dated after it.
func (c *stateChanges) repeatsLast(timeNs int64, digest uint64) bool {
	return digest == c.Last.Digest && timeNs <= c.Last.TimeNs
}

// enqueue copies a message into the queue, unless that is full or a state has been written already.
func (c *stateChanges) enqueue(message *schemas.Message, digest uint64, delivery *Delivery) bool {
	if c.Last.Digest != 0 || len(c.Queue) == maxQueuedStateChanges {
		return false
	}
	queuedChange := queuedState{
		Digest: digest, StartNs: delivery.Window.Start, StopNs: delivery.Window.Stop,
		Partition: delivery.Partition, KafkaTimeNs: delivery.KafkaTimeNs, ArrivalNs: delivery.ArrivalNs,
	}
	copySample(&queuedChange.Sample, message, 0)
	c.Queue = append(c.Queue, queuedChange)
	return true
}

func (c *stateChanges) writeQueued(target *series, lateDataWindowNs int64) (err error) {
	for i := range c.Queue {
		queuedChange := &c.Queue[i]
		delivery := Delivery{
			Window:    writer.Window{Start: queuedChange.StartNs, Stop: queuedChange.StopNs},
			Partition: queuedChange.Partition, KafkaTimeNs: queuedChange.KafkaTimeNs, ArrivalNs: queuedChange.ArrivalNs,
		}
		err = cmp.Or(err, c.writeState(target, &queuedChange.Sample, queuedChange.Digest, &delivery, lateDataWindowNs))
	}
	c.Queue = nil
	return err
}

// writeState stores a message under its own time or its Kafka time. It ignores the stop, which the Sink
// applies at the close, because a second delivery could not reproduce the arrival order.
func (c *stateChanges) writeState(target *series, message *schemas.Message, digest uint64, delivery *Delivery, lateDataWindowNs int64) error {
	ownTimeNs := message.Times[0]
	timeNs, isDuplicate := c.assignTime(ownTimeNs, digest, delivery, lateDataWindowNs)
	target.SampleCount++
	if isDuplicate {
		if ownTimeNs >= delivery.Window.Start && ownTimeNs <= delivery.Window.Stop {
			target.DuplicateCount++
		}
		return nil
	}
	message.Times[0] = timeNs
	defer func() { message.Times[0] = ownTimeNs }() // other streams share the message
	if timeNs < delivery.Window.Start {
		if timeNs > 0 {
			target.holdInitialValue(message, 0, delivery.ArrivalNs, true)
		}
		return nil
	}
	if delivery.Late && timeNs <= delivery.Window.Stop {
		target.LateCount++
	}
	return target.writeSamples(message, 0, 1, true)
}

// assignTime returns the time under which to write a state, and makes it the last state.
func (c *stateChanges) assignTime(timeNs int64, digest uint64, delivery *Delivery, lateDataWindowNs int64) (assignedNs int64, isDuplicate bool) {
	last := c.Last
	hasPredecessor := last.Digest != 0
	if hasPredecessor && delivery.Partition != last.Partition && delivery.KafkaTimeNs < last.KafkaTimeNs {
		return timeNs, false // it precedes the last state, whose partition was read first
	}
	arrivedInWindow, isLastTooNew := delivery.arrivedInWindow(), last.TimeNs > delivery.ArrivalNs+lateDataWindowNs
	isTooOld := arrivedInWindow && timeNs < min(delivery.Window.Start, delivery.ArrivalNs-lateDataWindowNs)
	isTooNew := arrivedInWindow && timeNs > delivery.ArrivalNs+lateDataWindowNs
	if timeNs <= 0 || isTooNew || hasPredecessor && (timeNs <= last.TimeNs || isTooOld) {
		if digest == last.Digest && (!isLastTooNew || !arrivedInWindow) {
			return timeNs, true
		}
		timeNs = delivery.receivedNs()
		if timeNs <= last.TimeNs && !isLastTooNew {
			timeNs = max(last.TimeNs+1, delivery.ArrivalNs)
		}
	}
	c.Last = lastState{timeNs, digest, delivery.Partition, delivery.KafkaTimeNs}
	return timeNs, false
}
