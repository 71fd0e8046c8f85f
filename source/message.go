package source

import (
	"bytes"
	"math"
	"math/bits"
	"slices"

	"github.com/zeebo/xxh3"

	"nxwriter/schemas"
	"nxwriter/writer"
)

func hasSamples(message *schemas.Message) bool { return len(message.Times)+len(message.Parts) > 0 }

// FindNewestSampleBefore returns the index of the newest sample before startNs, or -1.
// It ignores the parts of a bundle, and samples without a time.
func FindNewestSampleBefore(message *schemas.Message, startNs int64) int {
	newestIndex := -1
	for i, timeNs := range message.Times {
		if timeNs > 0 && timeNs < startNs && (newestIndex < 0 || timeNs >= message.Times[newestIndex]) {
			newestIndex = i
		}
	}
	return newestIndex
}

// FindFirstSampleFrom returns the lowest sample time that is not before startNs, or math.MaxInt64.
func FindFirstSampleFrom(message *schemas.Message, startNs int64) int64 {
	firstNs := int64(math.MaxInt64)
	for _, timeNs := range message.Times {
		if timeNs >= startNs {
			firstNs = min(firstNs, timeNs)
		}
	}
	for i := range message.Parts {
		firstNs = min(firstNs, FindFirstSampleFrom(&message.Parts[i].Message, startNs))
	}
	return firstNs
}

// computeDigest hashes the id, values and times of a message. It leaves out the time of a single
// log sample, so that equal values have equal digests. Checkpoints store digests, so the function is fixed.
func computeDigest(message *schemas.Message) uint64 {
	var digest uint64
	add := func(value uint64) { digest = mixDigest(digest, value) }
	add(uint64(message.ID))
	if len(message.Times) > 1 || len(message.Starts) > 0 {
		for _, timeNs := range message.Times {
			add(uint64(timeNs))
		}
	}
	for _, values := range [...][]int{message.Starts, message.Block.Offset} {
		for _, value := range values {
			add(uint64(value))
		}
	}
	for i := range message.Fields {
		add(uint64(message.Fields[i].Type))
		add(xxh3.Hash(message.Fields[i].Data))
	}
	return digest
}

func mixDigest(digest, value uint64) uint64 {
	high, low := bits.Mul64(digest^value^0xa0761d6478bd642f, 0xe7037ed1a0b428db)
	return high ^ low
}

// getSampleData returns the bytes of one sample in a field.
func getSampleData(message *schemas.Message, field *schemas.Field, index int) []byte {
	if field.Encoded {
		return field.Data
	}
	first, end := index, index+1
	if len(message.Starts) > 0 {
		first, end = message.Starts[index], message.Starts[index+1]
	}
	return field.Data[first*field.RowSize() : end*field.RowSize()]
}

// hasEqualValues reports whether a copy made by copySample has the values of a sample of message.
func hasEqualValues(sample, message *schemas.Message, index int) bool {
	return slices.EqualFunc(sample.Fields, message.Fields, func(a, b schemas.Field) bool {
		return a.Type == b.Type && bytes.Equal(a.Data, getSampleData(message, &b, index))
	})
}

// copySample makes to a message with one sample of from. It reuses the buffers of to.
func copySample(to, from *schemas.Message, index int) {
	to.ID, to.HasID = from.ID, from.HasID
	to.Times, to.Starts = append(to.Times[:0], from.Times[index]), to.Starts[:0]
	if len(from.Starts) > 0 {
		to.Starts = append(to.Starts, 0, from.Starts[index+1]-from.Starts[index])
	}
	to.Block.Offset, to.Block.Whole = append(to.Block.Offset[:0], from.Block.Offset...), append(to.Block.Whole[:0], from.Block.Whole...)
	getAllData := func(field *schemas.Field) []byte { return field.Data }
	to.Block.Edges = copyFields(to.Block.Edges, from.Block.Edges, getAllData)
	to.Attributes = copyFields(to.Attributes, from.Attributes, getAllData)
	to.Fields = copyFields(to.Fields, from.Fields, func(field *schemas.Field) []byte { return getSampleData(from, field, index) })
}

func copyFields(to, from []schemas.Field, getData func(*schemas.Field) []byte) []schemas.Field {
	to = slices.Grow(to[:0], len(from))[:len(from)]
	for i := range from {
		writer.CopyField(&to[i], &from[i], getData(&from[i]))
		to[i].Encoded = from[i].Encoded
	}
	return to
}
