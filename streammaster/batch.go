package streammaster

import (
	"sync"

	"nxwriter/internal/kafka"
	"nxwriter/source"
)

const (
	// maxBatchRecords keeps the decoded form of small records within the CPU's cache.
	maxBatchRecords = 1024
	// minPooledRecords is the fewest records that use pooled storage. A batch of fewer would waste
	// most of it, and its records may be so large that the pool should not keep them referenced.
	minPooledRecords = maxBatchRecords / 8
	// decodedRecordBytes estimates the memory of a decodedRecord with its slices.
	decodedRecordBytes = 768
)

type decodedRecord struct {
	source.Decoded
	isRouted bool // some stream subscribes to it
}

type decodedStorage [maxBatchRecords]decodedRecord

var decodedPool = sync.Pool{New: func() any { return new(decodedStorage) }}

// recordBatch is all or part of a fetch, on its way from a poller to the streams.
type recordBatch struct {
	kafka.Fetch
	decodedRecords []decodedRecord // parallel to Records
	storage        *decodedStorage // of decoded, if it is pooled

	requestedAfterNs int64 // a lower bound on when the broker received the request
	receivedNs       int64 // by the job
	arrivedAfterNs   int64 // its records reached Kafka no earlier, by the writer's clock
}

// newRecordBatch decodes at most maxBatchRecords records with router, or none if that is nil.
func newRecordBatch(fetch kafka.Fetch, router *source.Router, requestedAfterNs int64) *recordBatch {
	b := &recordBatch{Fetch: fetch, requestedAfterNs: requestedAfterNs}
	if router == nil {
		return b
	}
	if len(b.Records) >= minPooledRecords {
		b.storage = decodedPool.Get().(*decodedStorage)
		b.decodedRecords = b.storage[:len(b.Records)]
	} else {
		b.decodedRecords = make([]decodedRecord, len(b.Records))
	}
	b.SizeBytes += cap(b.decodedRecords) * decodedRecordBytes
	for i, record := range b.Records {
		b.decodedRecords[i].isRouted = router.Decode(record, &b.decodedRecords[i].Decoded)
	}
	return b
}

func (b *recordBatch) release() {
	if b.Release(); b.storage != nil {
		decodedPool.Put(b.storage)
	}
	b.decodedRecords, b.storage = nil, nil
}
