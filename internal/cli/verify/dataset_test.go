package verify

import (
	"slices"
	"testing"

	"nxwriter/internal/hdf5"
	"nxwriter/internal/ndarray"
	"nxwriter/schemas"
	"nxwriter/writer/checksum"
)

func TestSampleMatchesItsRegionOfARow(t *testing.T) {
	row := []byte{1, 0, 2, 0, 3, 0, 4, 0, 5, 0, 6, 0} // uint16, 2×3
	for _, test := range []struct {
		name          string
		offset, shape []int
		values        []byte
		isFound       bool
	}{
		{"whole", nil, []int{2, 3}, []byte{1, 2, 3, 4, 5, 6}, true},
		{"leading axis of length 1", nil, []int{1, 2, 3}, []byte{1, 2, 3, 4, 5, 6}, true},
		{"block", []int{0, 1}, []int{2, 2}, []byte{2, 3, 5, 6}, true},
		{"block at another offset", []int{0, 0}, []int{2, 2}, []byte{2, 3, 5, 6}, false},
		{"padded vector", nil, []int{2}, []byte{1, 2}, true},
		{"padded scalar", nil, nil, []byte{1}, true},
		{"altered", []int{1, 0}, []int{1, 3}, []byte{4, 5, 7}, false},
		{"too long", nil, []int{6}, []byte{1, 2, 3, 4, 5, 6}, false},
	} {
		dataset := datasetSamples{element: hdf5.Element{Type: ndarray.Uint16}, rowShape: []int{2, 3}}
		crc := checksum.Of(dataset.convertElements(&schemas.Field{Type: ndarray.Uint8}, test.values))
		regionIndex := dataset.internRegion(test.offset, test.shape)
		dataset.samples = []sample{{10, regionIndex, crc}, {11, regionIndex, crc}}
		dataset.sortSamples()
		if dataset.matchRow(10, row); !slices.Equal(dataset.isFound, []bool{test.isFound, false}) {
			t.Errorf("%s: found %v; expected %v at the row's time only", test.name, dataset.isFound, test.isFound)
		}
	}
}
