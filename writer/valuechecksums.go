package writer

import (
	"cmp"
	"slices"

	"nxwriter/internal/hdf5"
	"nxwriter/internal/ndarray"
	"nxwriter/writer/checksum"
)

// ComputeChecksum reads a dataset, and returns the CRC-32C that File.AllChecksums has for it. A variable-length
// string counts with its terminating NUL. countBytes is called after each read, and ends the scan by returning an error.
func ComputeChecksum(dataset hdf5.Object, countBytes func(byteCount int) error) (uint32, error) {
	element, shape, err := dataset.Describe()
	if err != nil {
		return 0, err
	}
	var crc checksum.CRC
	add := func(data []byte) error {
		crc = crc.Append(data)
		return countBytes(len(data))
	}
	if len(shape) > 0 && element.Type != ndarray.Unknown && element != (hdf5.Element{Type: ndarray.Text}) {
		err = ScanDataset(dataset, add)
		return uint32(crc), err
	}
	value, err := dataset.Value()
	if err != nil {
		return 0, err
	}
	for _, text := range value.Text {
		value.Data = append(append(value.Data, text...), make([]byte, cmp.Or(element.Width, len(text)+1)-len(text))...)
	}
	err = add(value.Data)
	return uint32(crc), err
}

// trackValue gives a dataset of fixed size a checksum, unless it is compact: its header's checksum then covers it.
func (f *File) trackValue(datasetPath string, value ndarray.Array) {
	if value.Type == ndarray.Text || len(value.Data) > hdf5.MaxCompactBytes {
		f.valuePaths = append(f.valuePaths, datasetPath)
	}
}

// AllChecksums is Checksums with the datasets of fixed size. It reads those back, because a template or
// an earlier owner of the job may have written them.
func (f *File) AllChecksums() map[string]uint32 {
	checksums := f.Checksums()
	for _, datasetPath := range slices.Concat(f.valuePaths, f.runTimePaths) {
		if _, isKnown := checksums[datasetPath]; isKnown || !f.exists(datasetPath) {
			continue
		}
		f.withObject("read", datasetPath, func(dataset hdf5.Object) error {
			if dataset.IsGroup() || dataset.IsVirtual() {
				return nil
			}
			if crc, err := ComputeChecksum(dataset, func(int) error { return nil }); err == nil { // a template may have types and filters that cannot be read
				checksums[datasetPath] = crc
			}
			return nil
		})
	}
	return checksums
}
