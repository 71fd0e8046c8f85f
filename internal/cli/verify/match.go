package verify

import (
	"context"
	"encoding/binary"
	"errors"
	"maps"
	"path"
	"slices"
	"time"

	"nxwriter/internal/hdf5"
	"nxwriter/internal/ndarray"
	"nxwriter/schemas"
	"nxwriter/source"
	"nxwriter/writer"
	"nxwriter/writer/checksum"
)

func (c *comparison) withObject(objectPath string, use func(hdf5.Object) error) error {
	object, err := c.file.Open(objectPath)
	if err != nil {
		return err
	}
	return errors.Join(use(object), object.Close())
}

func (c *comparison) scanDataset(ctx context.Context, datasetPath string, visit func(rows []byte)) error {
	return c.withObject(datasetPath, func(dataset hdf5.Object) error {
		return writer.ScanDataset(dataset, func(rows []byte) error {
			visit(rows)
			return ctx.Err()
		})
	})
}

// readIntegers returns the elements of a dataset of 64-bit times or indices, or none if it does not exist.
func (c *comparison) readIntegers(datasetPath string) (values []int64, err error) {
	if !c.file.Has(datasetPath) {
		return nil, nil
	}
	err = c.withObject(datasetPath, func(dataset hdf5.Object) error {
		if element, _, err := dataset.Describe(); err != nil || element.Type != ndarray.Int64 && element.Type != ndarray.Uint64 {
			return errors.Join(err, errors.New("expected 64-bit integers"))
		}
		return writer.ScanDataset(dataset, func(rows []byte) error {
			for element := range slices.Chunk(rows, 8) {
				values = append(values, int64(binary.LittleEndian.Uint64(element)))
			}
			return nil
		})
	})
	return values, err
}

// addDifference reports the samples at timesNs, which are sorted, if there are any.
func (c *comparison) addDifference(datasetPath, description string, timesNs []int64) {
	if len(timesNs) > 0 {
		c.addProblem(Differs, c.Path, datasetPath, "%s: %d, the first at %s", description, len(timesNs), time.Unix(0, timesNs[0]).UTC().Format(time.RFC3339Nano))
	}
}

// subtractSorted returns the elements of a that b lacks.
func subtractSorted(a, b []int64) []int64 {
	return slices.DeleteFunc(slices.Clone(a), func(value int64) bool {
		_, exists := slices.BinarySearch(b, value)
		return exists
	})
}

// compareWithFile reports the samples that the file lacks or has with other values and, if hasAllRecords, those that only the file has.
func (s *streamSamples) compareWithFile(ctx context.Context, hasAllRecords bool) {
	for _, name := range s.partNames {
		s.parts[name].compareWithFile(ctx, hasAllRecords)
	}
	c, schema := s.comparison, s.spec.Schema
	if schema == nil || s.parts != nil || ctx.Err() != nil {
		return
	}
	timePath := path.Join(s.path, schema.TimeName)
	rowTimesNs, err := c.readIntegers(timePath)
	if err != nil {
		c.addUnchecked("Kafka's samples for %s: %v", timePath, err)
		return
	}
	fileTimesNs := slices.Sorted(slices.Values(rowTimesNs))
	slices.Sort(s.timesNs)
	absentTimesNs := subtractSorted(s.timesNs, fileTimesNs)
	c.addDifference(timePath, "samples in Kafka that the file lacks", absentTimesNs)
	if hasAllRecords && !source.IsStateSchema(schema) {
		inWindow := slices.DeleteFunc(fileTimesNs, func(timeNs int64) bool { return timeNs < c.window.Start })
		c.addDifference(timePath, "samples in the file that Kafka lacks", subtractSorted(inWindow, s.timesNs))
	}

	for _, name := range slices.Sorted(maps.Keys(s.datasets)) {
		dataset := s.datasets[name]
		if dataset == nil {
			continue
		}
		switch dataset.sortSamples(); {
		case dataset.element.Type == ndarray.Unknown:
			dataset.samples = slices.DeleteFunc(dataset.samples, func(s sample) bool { return s.crc == checksum.Of(nil) })
		case schema.Layout == schemas.Events:
			err = s.matchPulses(ctx, dataset, rowTimesNs)
		default:
			err = s.matchRows(ctx, dataset, rowTimesNs)
		}
		if err != nil {
			c.addProblem(Damaged, c.Path, dataset.path, "it cannot be compared with Kafka: %v", err)
			err = nil
			continue
		}
		var alteredTimesNs []int64
		for i, sample := range dataset.samples {
			if !dataset.isFound[i] {
				alteredTimesNs = append(alteredTimesNs, sample.timeNs)
			}
		}
		c.addDifference(dataset.path, "samples that have other values in Kafka", subtractSorted(alteredTimesNs, absentTimesNs))
	}
	s.timesNs, s.datasets = nil, nil
}

func (s *streamSamples) matchRows(ctx context.Context, dataset *datasetSamples, rowTimesNs []int64) error {
	rowBytes := dataset.element.Size() * ndarray.Count(dataset.rowShape)
	if rowBytes == 0 {
		for _, timeNs := range rowTimesNs {
			dataset.matchRow(timeNs, nil)
		}
		return nil
	}
	return s.comparison.scanDataset(ctx, dataset.path, func(rows []byte) {
		for ; len(rows) > 0 && len(rowTimesNs) > 0; rows, rowTimesNs = rows[rowBytes:], rowTimesNs[1:] {
			dataset.matchRow(rowTimesNs[0], rows[:rowBytes])
		}
	})
}

func (s *streamSamples) matchPulses(ctx context.Context, dataset *datasetSamples, pulseTimesNs []int64) error {
	firstEvents, err := s.comparison.readIntegers(path.Join(s.path, "event_index"))
	if err != nil || len(firstEvents) == 0 {
		return err
	}
	eventBytes := int64(dataset.element.Size())
	crcs, pulse, event := make([]checksum.CRC, len(firstEvents)), 0, int64(0)
	err = s.comparison.scanDataset(ctx, dataset.path, func(rows []byte) {
		for len(rows) > 0 {
			for pulse+1 < len(firstEvents) && firstEvents[pulse+1] <= event {
				pulse++
			}
			eventCount := int64(len(rows)) / eventBytes
			if pulse+1 < len(firstEvents) {
				eventCount = min(eventCount, firstEvents[pulse+1]-event)
			}
			crcs[pulse] = crcs[pulse].Append(rows[:eventCount*eventBytes])
			rows, event = rows[eventCount*eventBytes:], event+eventCount
		}
	})
	for i := range min(len(crcs), len(pulseTimesNs)) {
		dataset.markFound(sample{timeNs: pulseTimesNs[i], crc: crcs[i]})
	}
	return err
}
