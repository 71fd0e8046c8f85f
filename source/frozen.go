package source

import (
	"bytes"
	"fmt"

	"nxwriter/schemas"
)

// maxHeldBytes limits heldMessages. More than this with one time counts as a frozen clock.
const maxHeldBytes = 256 << 20

// heldMessages are the latest messages that have one time, arrived during the window and are dated outside it.
// They are misdated if later messages show that the clock is frozen, and are discarded when the time changes.
type heldMessages struct {
	TimeNs    int64        `json:"time_ns"`
	SizeBytes int          `json:"size_bytes"`
	Records   []heldRecord `json:"records"`
}

type heldRecord struct {
	Value       []byte `json:"value"`
	Schema      string `json:"schema"`
	KafkaTimeNs int64  `json:"kafka_time_ns"`
	ArrivalNs   int64  `json:"arrival_ns"`
}

// trackFrozenClock holds a message that may prove misdated, or writes the held ones if filter shows that they are.
func (s *Source) trackFrozenClock(decodedRecord *Decoded, filter *sampleFilter) error {
	heldMessage, window := &s.state.Held, filter.Window
	firstNs, lastNs := decodedRecord.message.Span()
	if firstNs != heldMessage.TimeNs {
		*heldMessage = heldMessages{}
	}
	if filter.isFrozen = filter.isFrozen || heldMessage.SizeBytes > maxHeldBytes; filter.isFrozen {
		return s.writeHeldMessages(*filter)
	}
	isInitialValue := s.main.needsInitialValue() && len(decodedRecord.message.Times) == 1
	isOutside := firstNs < window.Start || lastNs > window.Stop
	if isOutside && !isInitialValue && filter.arrivedInWindow() && !filter.hasWrongTime(firstNs) {
		heldMessage.TimeNs, heldMessage.SizeBytes = firstNs, heldMessage.SizeBytes+len(decodedRecord.record.Value)
		heldMessage.Records = append(heldMessage.Records, heldRecord{bytes.Clone(decodedRecord.record.Value), decodedRecord.schema.Name, filter.KafkaTimeNs, filter.ArrivalNs})
	}
	return nil
}

// writeHeldMessages keeps SizeBytes, so that a time that exceeded maxHeldBytes stays frozen.
func (s *Source) writeHeldMessages(filter sampleFilter) error {
	records := s.state.Held.Records
	s.state.Held.Records = nil
	for _, record := range records {
		message := new(schemas.Message)
		schema, _ := schemas.ByName(record.Schema)
		if schema == nil {
			return fmt.Errorf("the checkpoint holds a message of the unknown schema %q", record.Schema)
		}
		if err := schema.Decode(record.Value, message, s.declaredSpec.DecodeContext(record.KafkaTimeNs)); err != nil {
			return err
		}
		filter.Delivery = &Delivery{Window: filter.Window, KafkaTimeNs: record.KafkaTimeNs, ArrivalNs: record.ArrivalNs}
		if err := s.forEachSeries(message, func(target *series, samples *schemas.Message) error { return target.writeMisdated(samples, &filter) }); err != nil {
			return err
		}
	}
	return nil
}
