package source

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"maps"
	"slices"
	"time"

	"nxwriter/schemas"
)

// sharedTimeSpan is how long the messages of one pulse, histogram or device second may keep
// arriving before their common time counts as a frozen clock.
const sharedTimeSpan = time.Second

// messageHistory has the latest message of each of the last few distinct times, the most recent first.
type messageHistory [4]historyEntry

type historyEntry struct {
	TimeNs         int64  `json:"time_ns,omitzero"`
	Digest         uint64 `json:"digest,omitzero"`
	FirstArrivalNs int64  `json:"first_arrival_ns,omitzero"` // of any message with that time
}

// observeMessage records a message whose first sample is at timeNs. It reports whether the message equals the
// previous one of that time, or else whether it shows a frozen clock.
func (h *messageHistory) observeMessage(decodedRecord *Decoded, timeNs, arrivalNs int64) (isDuplicate, isFrozen bool) {
	index := 0
	for index < len(h)-1 && h[index].TimeNs != timeNs {
		index++
	}
	entry := h[index]
	if entry.TimeNs == timeNs && entry.Digest != 0 {
		layout := decodedRecord.schema.Layout
		allowsEqualRows := layout == schemas.Bundle || decodedRecord.message.SharedTime
		sharesTimes := allowsEqualRows || layout == schemas.Events || layout == schemas.Histogram
		isDuplicate = entry.Digest == decodedRecord.digest && !allowsEqualRows
		isFrozen = !isDuplicate && (!sharesTimes || arrivalNs-entry.FirstArrivalNs > int64(sharedTimeSpan))
	} else {
		entry.FirstArrivalNs = arrivalNs
	}
	copy(h[1:index+1], h[:index])
	h[0] = historyEntry{timeNs, decodedRecord.digest, entry.FirstArrivalNs}
	return isDuplicate, isFrozen
}

// addOlder records a message that arrived before all those observed.
func (h *messageHistory) addOlder(timeNs int64, digest uint64, arrivalNs int64) {
	for i := range h {
		if h[i].Digest == 0 {
			h[i] = historyEntry{timeNs, digest, arrivalNs}
		}
		if h[i].TimeNs == timeNs {
			return
		}
	}
}

const (
	// eventGenerationSize exceeds the 100,000 messages that librdkafka queues, and so can retry, by default.
	eventGenerationSize = 1 << 17
	// logGenerationSize is small, because a job may have tens of thousands of logs.
	logGenerationSize = 256
)

// retryHistory detects messages that a producer has sent twice. It maps the digests of the messages of at
// least the last --late-data-window, or of at least one generation, to their positions.
type retryHistory struct {
	Current       digestPositions `json:"current,omitzero"`
	Previous      digestPositions `json:"previous,omitzero"`
	CurrentFromNs int64           `json:"current_from_ns,omitzero"`
}

// isRetry records a message, and reports whether it repeats another record. A record that is delivered again does not.
//
// Event messages are compared with all earlier ones. The Sink finds the duplicates of other samples by their order,
// which the merge cannot establish across partitions if they are not sorted by time (isUnsorted). A message is
// then a retry if another partition has had it with the same Kafka time.
func (h *retryHistory) isRetry(decodedRecord *Decoded, delivery *Delivery, isUnsorted bool, retentionNs int64) bool {
	message, position := &decodedRecord.message, uint64(delivery.Partition)<<48
	switch {
	case decodedRecord.schema.Layout == schemas.Events:
		return h.observeMessage(decodedRecord.digest, position^uint64(decodedRecord.record.Offset), delivery.ArrivalNs, retentionNs, eventGenerationSize)
	case isUnsorted && len(message.Times) > 0 && !message.SharedTime:
		digest := mixDigest(mixDigest(decodedRecord.digest, uint64(message.Times[0])), uint64(decodedRecord.record.Time))
		return h.observeMessage(digest, position, delivery.ArrivalNs, retentionNs, logGenerationSize)
	default:
		return false
	}
}

func (h *retryHistory) observeMessage(digest, position uint64, arrivalNs, retentionNs int64, generationSize int) (isAtOtherPosition bool) {
	original, isKnown := h.Current[digest]
	if !isKnown {
		original, isKnown = h.Previous[digest]
	}
	if isKnown {
		return original != position
	}
	if h.Current == nil || len(h.Current) >= generationSize || arrivalNs-h.CurrentFromNs > retentionNs {
		h.Current, h.Previous, h.CurrentFromNs = h.Previous, h.Current, arrivalNs
		if clear(h.Current); h.Current == nil {
			h.Current = digestPositions{}
		}
	}
	h.Current[digest] = position
	return false
}

// digestPositions is stored as base64 of little-endian pairs, which is less than half the size of a JSON object.
type digestPositions map[uint64]uint64

func (p digestPositions) MarshalText() ([]byte, error) {
	pairs := make([]byte, 0, 16*len(p))
	for _, digest := range slices.Sorted(maps.Keys(p)) {
		pairs = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(pairs, digest), p[digest])
	}
	return base64.StdEncoding.AppendEncode(nil, pairs), nil
}

func (p *digestPositions) UnmarshalText(text []byte) error {
	pairs, err := base64.StdEncoding.AppendDecode(nil, text)
	if err != nil || len(pairs)%16 != 0 {
		return errors.New("the digests are not base64 of 16-byte pairs")
	}
	*p = make(digestPositions, len(pairs)/16)
	for ; len(pairs) > 0; pairs = pairs[16:] {
		(*p)[binary.LittleEndian.Uint64(pairs)] = binary.LittleEndian.Uint64(pairs[8:])
	}
	return nil
}
