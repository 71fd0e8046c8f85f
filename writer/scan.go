package writer

import (
	"fmt"

	"nxwriter/internal/hdf5"
)

// ScanDataset passes all rows of a dataset to visit, in order and a batch at a time, as the bytes that
// File.Checksums covers. It decodes chunks itself, so it needs no HDF5 plug-in. rows is valid during the call.
func ScanDataset(dataset hdf5.Object, visit func(rows []byte) error) error {
	series, rowCount, err := dataset.AsExtendibleDataset()
	if err != nil || rowCount == 0 || series.RowBytes() == 0 {
		return err
	}
	compression, step := getCodec(series.Filters), min(rowCount, max(1, maxBatchBytes/series.RowBytes()))
	if compression != nil {
		step = series.ChunkRows
	}
	buffer := make([]byte, step*series.RowBytes())
	var stored []byte
	for firstRow := 0; firstRow < rowCount; firstRow += step {
		rows, isEncoded := buffer[:min(step, rowCount-firstRow)*series.RowBytes()], false
		if compression == nil {
			err = series.Read(firstRow, rows)
		} else if stored, isEncoded, err = series.ReadChunk(firstRow/step, stored); err == nil && isEncoded {
			err = compression.Decode(buffer, stored, series.Size())
		} else if err == nil && copy(buffer, stored) != len(buffer) {
			err = fmt.Errorf("an unencoded chunk has %d bytes; expected %d", len(stored), len(buffer))
		}
		if err != nil {
			return fmt.Errorf("rows from %d: %w", firstRow, err)
		}
		if err := visit(rows); err != nil {
			return err
		}
	}
	return nil
}
