package kafka

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"runtime"
	"sync/atomic"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/semaphore"
)

const (
	// MaxDataBatchBytes is the largest message that instruments send, plus its framing.
	MaxDataBatchBytes = 257 << 20
	// maxBatchRecords bounds a compressed batch, whose records can take far more memory than bytes.
	maxBatchRecords = 4 << 20
	// largeBatchBytes is the decompressed size above which a batch is measured before it is allocated.
	largeBatchBytes = 8 << 20
)

// DecompressionLimiter bounds the total size of the large decompressed batches
// that Consumers and their callers hold. A batch above the limit is held alone.
type DecompressionLimiter struct {
	limitBytes  int64
	semaphore   *semaphore.Weighted
	waiterCount atomic.Int32
}

// NewDecompressionLimiter creates a limiter of limitBytes.
func NewDecompressionLimiter(limitBytes int64) *DecompressionLimiter {
	return &DecompressionLimiter{limitBytes: limitBytes, semaphore: semaphore.NewWeighted(limitBytes)}
}

// HasWaiters reports whether a Consumer is blocked until a Fetch is released.
func (l *DecompressionLimiter) HasWaiters() bool { return l.waiterCount.Load() > 0 }

// acquire returns the bytes to release later. A nil limiter has no limit.
func (l *DecompressionLimiter) acquire(ctx context.Context, sizeBytes int64) (int64, error) {
	if l == nil {
		return 0, nil
	}
	l.waiterCount.Add(1)
	defer l.waiterCount.Add(-1)
	reservedBytes := min(sizeBytes, l.limitBytes)
	if err := l.semaphore.Acquire(ctx, reservedBytes); err != nil {
		return 0, err
	}
	if sizeBytes > l.limitBytes {
		runtime.GC() // so that the batch reuses the memory of the one that was just released
	}
	return reservedBytes, nil
}

func (l *DecompressionLimiter) release(reservedBytes int64) {
	if reservedBytes > 0 {
		l.semaphore.Release(reservedBytes)
	}
}

// errDecompressionDeferred makes franz-go end a fetch at the current batch and request it again.
var errDecompressionDeferred = errors.New("decompression is deferred to the next fetch")

// boundedDecompressor implements kgo.Decompressor for one consumerSession.
// franz-go bounds each batch but not a fetch, which may hold hundreds.
type boundedDecompressor struct {
	ctx               context.Context
	smallDecompressor kgo.Decompressor // fails above largeBatchBytes
	maxBatchBytes     int
	limiter           *DecompressionLimiter

	unpolledBytes, reservedBytes atomic.Int64
	hasDeferred                  atomic.Bool
}

// takeReservation is called after a poll, and returns the limiter's bytes that the polled batches hold.
func (d *boundedDecompressor) takeReservation() int64 {
	d.unpolledBytes.Store(0)
	return d.reservedBytes.Swap(0)
}

func (d *boundedDecompressor) Decompress(compressedData []byte, codec kgo.CompressionCodecType) ([]byte, error) {
	if d.unpolledBytes.Load() >= largeBatchBytes {
		d.hasDeferred.Store(true)
		return nil, errDecompressionDeferred
	}
	records, err := d.smallDecompressor.Decompress(compressedData, codec)
	if errors.Is(err, kgo.ErrMaxDecompress) {
		var reservedBytes int64
		records, reservedBytes, err = decompressLarge(d.ctx, compressedData, codec, int64(d.maxBatchBytes), d.limiter)
		d.reservedBytes.Add(reservedBytes)
	}
	d.unpolledBytes.Add(int64(len(records)))
	return records, err
}

// decompressLarge measures a batch and then allocates it once, because growing
// a buffer up to maxBytes would take several times that memory.
func decompressLarge(ctx context.Context, compressedData []byte, codec kgo.CompressionCodecType, maxBytes int64, limiter *DecompressionLimiter) (records []byte, reservedBytes int64, err error) {
	sizeBytes, err := decompressTo(io.Discard, compressedData, codec, maxBytes)
	if err != nil {
		return nil, 0, err
	}
	if reservedBytes, err = limiter.acquire(ctx, sizeBytes); err != nil {
		return nil, 0, err
	}
	buffer := bytes.NewBuffer(make([]byte, 0, sizeBytes+bytes.MinRead))
	if _, err = decompressTo(buffer, compressedData, codec, maxBytes); err == nil && countRecords(buffer.Bytes()) > maxBatchRecords {
		return nil, reservedBytes, kgo.ErrMaxDecompress
	}
	return buffer.Bytes(), reservedBytes, err
}

// countRecords counts the length-prefixed records of a decompressed batch.
func countRecords(records []byte) (count int) {
	for {
		length, prefixBytes := binary.Varint(records)
		if prefixBytes <= 0 || length <= 0 || length > int64(len(records)-prefixBytes) {
			return count
		}
		records, count = records[prefixBytes+int(length):], count+1
	}
}

func decompressTo(output io.Writer, compressedData []byte, codec kgo.CompressionCodecType, maxBytes int64) (sizeBytes int64, err error) {
	var input io.Reader = bytes.NewReader(compressedData)
	switch codec {
	case kgo.CodecGzip:
		input, err = gzip.NewReader(input)
	case kgo.CodecLz4:
		input = lz4.NewReader(input)
	case kgo.CodecZstd:
		var decoder *zstd.Decoder
		if decoder, err = zstd.NewReader(input, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(uint64(maxBytes))); err == nil {
			defer decoder.Close()
		}
		input = decoder
	default: // Kafka's snappy is not a stream format; it compresses at most 22 to 1
		var records []byte
		records, err = kgo.DefaultDecompressor().Decompress(compressedData, codec)
		input = bytes.NewReader(records)
	}
	if err != nil {
		return 0, err
	}
	if sizeBytes, err = io.Copy(output, io.LimitReader(input, maxBytes+1)); sizeBytes > maxBytes {
		return 0, kgo.ErrMaxDecompress
	}
	return sizeBytes, err
}
