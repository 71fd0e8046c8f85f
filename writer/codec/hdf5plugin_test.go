package codec

import (
	"bytes"
	"encoding/json/v2"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
)

// pluginRequest and pluginResponse are the input and output of testdata/hdf5plugin_filter.py.
type pluginRequest struct {
	Codec          string
	ElementSize    int
	BlockElements  int
	Chunk, Encoded []byte
}

type pluginResponse struct {
	Decoded, Encoded []byte
	Filters          []Filter
}

func runPlugin(t *testing.T, requests []pluginRequest) (responses []pluginResponse) {
	t.Helper()
	pythonPath, err := filepath.Abs("../../.cache/venv/bin/python")
	if err != nil {
		t.Fatal(err)
	}
	if _, err := os.Stat(pythonPath); errors.Is(err, fs.ErrNotExist) {
		t.Skip("no Python environment with hdf5plugin; `make test` creates it")
	}
	input, err := json.Marshal(requests)
	if err != nil {
		t.Fatal(err)
	}
	command := exec.CommandContext(t.Context(), pythonPath, "testdata/hdf5plugin_filter.py")
	command.Stdin, command.Stderr = bytes.NewReader(input), t.Output()
	output, err := command.Output()
	if err == nil {
		err = json.Unmarshal(output, &responses)
	}
	if err != nil || len(responses) != len(requests) {
		t.Fatalf("%d responses to %d requests: %v", len(responses), len(requests), err)
	}
	return responses
}

func TestCodecsInteroperateWithHDF5Plugin(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 1))
	var requests []pluginRequest
	for i := range 300 {
		c := codecs[i%len(codecs)]
		chunk, elementSize := generateChunk(random)
		blockElements := 8 * random.IntN(2) * random.IntN(2000) // 0 is the default
		requests = append(requests, pluginRequest{c.Name(), elementSize, blockElements, chunk, c.Encode(nil, chunk, elementSize)})
	}
	ownBytes, pluginBytes := map[Codec]int{}, map[Codec]int{}
	for i, response := range runPlugin(t, requests) {
		request := requests[i]
		c, decoded := ByName(request.Codec), make([]byte, len(request.Chunk))
		if !bytes.Equal(response.Decoded, request.Chunk) {
			t.Fatalf("case %d, %s: HDF5 decoded different values", i, c.Name())
		}
		if err := c.Decode(decoded, response.Encoded, request.ElementSize); err != nil || !bytes.Equal(decoded, request.Chunk) {
			t.Fatalf("case %d, %s: cannot decode HDF5's chunk: %v", i, c.Name(), err)
		}
		if request.BlockElements != 0 {
			continue
		}
		ownBytes[c] += len(request.Encoded)
		pluginBytes[c] += len(response.Encoded)
		equal := func(a, b Filter) bool { return a.ID == b.ID && slices.Equal(a.Parameters, b.Parameters) }
		if filters := c.Filters(request.ElementSize); !slices.EqualFunc(filters, response.Filters, equal) {
			t.Fatalf("%s: filters %v; HDF5 stores %v", c.Name(), filters, response.Filters)
		}
	}
	// Deflate and Zstd use other algorithms than the C libraries, so only bslz4 has a size to match.
	if ratio := float64(ownBytes[BSLZ4]) / float64(pluginBytes[BSLZ4]); ratio > 1.02 {
		t.Errorf("the bslz4 chunks are %.3f times the size of hdf5plugin's", ratio)
	}
}
