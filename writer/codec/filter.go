package codec

import (
	"encoding/binary"
	"fmt"

	"github.com/klauspost/compress/zstd"
)

// maxDecodedBytes limits the memory that a damaged chunk header can claim.
const maxDecodedBytes = 1 << 30

// PluginFilterIDs lists the filters for which the HDF5 library has no implementation of its own.
var PluginFilterIDs = []int{bitshuffleFilterID, zstdFilterID}

// DecodeFilter reverses one of PluginFilterIDs alone, for a chunk whose size only its header gives.
func DecodeFilter(filterID int, parameters []uint32, encoded []byte) ([]byte, error) {
	const elementSizeIndex = 2
	var header zstd.Header
	switch {
	case filterID == zstdFilterID && header.Decode(encoded) == nil && header.FrameContentSize <= maxDecodedBytes:
		return zstdDecoder().DecodeAll(encoded, make([]byte, 0, header.FrameContentSize))
	case filterID == bitshuffleFilterID && len(parameters) > elementSizeIndex && len(encoded) >= 8 && binary.BigEndian.Uint64(encoded) <= maxDecodedBytes:
		chunk := make([]byte, binary.BigEndian.Uint64(encoded))
		return chunk, BSLZ4.Decode(chunk, encoded, max(1, int(parameters[elementSizeIndex])))
	}
	return nil, fmt.Errorf("filter %d: invalid chunk header or parameters", filterID)
}
