package runfile

import (
	"errors"
	"fmt"

	"nxwriter/internal/correlate/kernel"
	"nxwriter/internal/correlate/significance"
	"nxwriter/internal/hdf5"
	"nxwriter/internal/ndarray"
)

var errNotScalar = errors.New("not a scalar log")

// logDescription is a scalar NXlog whose samples have not been read.
type logDescription struct {
	path        string
	aliases     []string // every path that leads to it
	sampleCount int      // that have both a time and a value
	maxRowCount int      // of the longer dataset
	clock       clock
	isInverted  bool // by a negative scaling_factor, whose magnitude does not affect a correlation
}

func describeLog(file *hdf5.File, path string, warn warnFunc) (l logDescription, _ error) {
	if !file.Has(path+"/time") || !file.Has(path+"/value") {
		return l, errNotScalar
	}
	value, _, valueCount, err := openColumn(file, path, "value")
	if err != nil {
		return l, err
	}
	defer value.Close()
	time, timeType, timeCount, err := openColumn(file, path, "time")
	if err != nil {
		return l, err
	}
	defer time.Close()

	l = logDescription{path: path, sampleCount: min(timeCount, valueCount), maxRowCount: max(timeCount, valueCount)}
	if timeCount != valueCount {
		warn("%s: has %d times and %d values; the first %d are used", path, timeCount, valueCount, l.sampleCount)
	}
	if l.sampleCount == 0 {
		return l, nil
	}
	factor, err := readScalingFactor(value, "value")
	if err != nil {
		return l, err
	}
	l.isInverted = factor < 0
	l.clock, err = readClock(time, timeType, func(unit string) { warn("%s: its time has no units, and is read as %s", path, unit) })
	return l, err
}

// openColumn opens a dataset that has one number in each row.
func openColumn(file *hdf5.File, path, name string) (_ hdf5.Object, _ ndarray.Type, rowCount int, _ error) {
	dataset, err := file.Open(path + "/" + name)
	if err != nil {
		switch kind, _ := file.LinkKind(path + "/" + name); kind {
		case hdf5.SoftLink:
			name += " is a dangling link"
		case hdf5.ExternalLink:
			name += " is an external link that cannot be resolved"
		}
		return dataset, 0, 0, fmt.Errorf("%s: %w", name, err)
	}
	if !dataset.IsGroup() {
		element, shape, err := dataset.DescribeNumbers()
		if err == nil && element.Type.Size() > 0 && (len(shape) == 0 || ndarray.Count(shape[1:]) == 1) {
			return dataset, element.Type, ndarray.Count(shape), nil
		}
	}
	_ = dataset.Close()
	return hdf5.Object{}, 0, 0, errNotScalar
}

func readColumn(file *hdf5.File, path, name string) (ndarray.Array, error) {
	dataset, _, _, err := openColumn(file, path, name)
	if err != nil {
		return ndarray.Array{}, err
	}
	defer dataset.Close()
	column, err := dataset.Numbers()
	if err != nil {
		return column, fmt.Errorf("%s: %w", name, err)
	}
	return column, nil
}

// readSamples returns the samples that have a valid time and a usable value.
func (l logDescription) readSamples(file *hdf5.File) ([]significance.Sample, error) {
	times, err := readColumn(file, l.path, "time")
	if err != nil {
		return nil, err
	}
	values, err := readColumn(file, l.path, "value")
	if err != nil {
		return nil, err
	}
	sampleCount := min(l.sampleCount, times.Len(), values.Len())
	samples := make([]significance.Sample, 0, sampleCount)
	var origin ndarray.Number
	for i := range sampleCount {
		number := values.At(i)
		timeNs, inRange := l.clock.convertToNs(times.At(i))
		if !inRange || !kernel.IsUsable(number.Float64()) {
			continue
		}
		value := number.Float64()
		if !values.Type.IsFloat() {
			// Only increments matter, and those of a counter past 2^53 would be rounded away.
			if len(samples) == 0 {
				origin = number
			}
			value = value - origin.Float64() + float64(number.Residual()-origin.Residual())
		}
		if l.isInverted {
			value = -value
		}
		samples = append(samples, significance.Sample{TimeNs: timeNs, Value: value})
	}
	return samples, nil
}
