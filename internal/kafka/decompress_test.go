package kafka

import (
	"bytes"
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

func TestDecompressLargeEnforcesMaxBytes(t *testing.T) {
	plainData := bytes.Repeat([]byte("command "), 1<<20)
	for _, codec := range []kgo.CompressionCodec{kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()} {
		compressor, _ := kgo.DefaultCompressor(codec)
		compressedData, codecType := compressor.Compress(new(bytes.Buffer), plainData)
		if records, _, err := decompressLarge(t.Context(), compressedData, codecType, int64(len(plainData)), nil); err != nil || !bytes.Equal(records, plainData) {
			t.Errorf("codec %d: got %d bytes and error %v, expected %d bytes", codecType, len(records), err, len(plainData))
		}
		if _, _, err := decompressLarge(t.Context(), compressedData, codecType, int64(len(plainData)-1), nil); !errors.Is(err, kgo.ErrMaxDecompress) {
			t.Errorf("codec %d: got error %v, expected ErrMaxDecompress", codecType, err)
		}
	}
}
