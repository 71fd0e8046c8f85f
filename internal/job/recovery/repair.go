package recovery

import (
	"encoding/binary"
	"errors"
	"fmt"
	"path"
	"strings"

	"nxwriter/internal/hdf5"
	"nxwriter/schemas"
)

// repairFile makes a file without a journal readable, and truncates the datasets of each stream to the rows that all of them have.
func repairFile(filePath string) (err error) {
	file, err := hdf5.Open(filePath, hdf5.Recover)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	// In SWMR mode the library does not free truncated chunks, whose index may be incomplete.
	if err := file.StartSWMR(); err != nil {
		return err
	}
	if err := repairGroup(file.Object, "/", false, map[uint64]bool{}); err != nil {
		return err
	}
	return file.Flush()
}

func withChild(group hdf5.Object, name string, use func(hdf5.Object) error) error {
	child, err := group.Open(name)
	if err != nil {
		return err
	}
	return errors.Join(use(child), child.Close())
}

// repairGroup visits each group once: visited holds their addresses. A group is a stream's
// if it has the attribute "topic", or is a column of a stream's table.
func repairGroup(group hdf5.Object, groupPath string, isInStream bool, isVisited map[uint64]bool) error {
	address, err := group.Address()
	if err != nil || isVisited[address] {
		return err
	}
	isVisited[address] = true
	isInStream = group.HasAttribute("topic") || isInStream && group.HasAttribute("column")
	names, err := group.Children()
	rowCounts := map[string]int{}
	for _, name := range names {
		if kind, _ := group.LinkKind(name); kind != hdf5.HardLink {
			continue
		}
		err = errors.Join(err, withChild(group, name, func(child hdf5.Object) error {
			if child.IsGroup() {
				return repairGroup(child, path.Join(groupPath, name), isInStream, isVisited)
			} else if !isInStream {
				return nil
			}
			rowCount, isUnlimited, err := child.Extent()
			if isUnlimited {
				rowCounts[name] = rowCount
			}
			return err
		}))
	}
	if err != nil {
		return err
	}
	if err := truncateToCommonRows(group, rowCounts); err != nil {
		return fmt.Errorf("%s: %w", groupPath, err)
	}
	return nil
}

func truncateToCommonRows(group hdf5.Object, rowCounts map[string]int) (err error) {
	commonRows := map[string]int{} // by table
	for name, rowCount := range rowCounts {
		// A monitor sends no event ids.
		if common, isKnown := commonRows[getTable(name)]; (rowCount > 0 || name != "event_id") && (!isKnown || rowCount < common) {
			commonRows[getTable(name)] = rowCount
		}
	}
	if commonRows[pulseTable], commonRows[eventTable], err = findCompletePulses(group, commonRows[pulseTable], commonRows[eventTable]); err != nil {
		return err
	}
	for name, rowCount := range rowCounts {
		if common := commonRows[getTable(name)]; common < rowCount {
			err = errors.Join(err, withChild(group, name, func(dataset hdf5.Object) error {
				series, _, err := dataset.AsExtendibleDataset()
				if err != nil {
					return err
				}
				return series.Truncate(common)
			}))
		}
	}
	return err
}

// findCompletePulses drops the last pulse that begins within eventCount, because it may be incomplete, and all later ones.
func findCompletePulses(group hdf5.Object, pulseCount, eventCount int) (completePulses, completeEvents int, err error) {
	if pulseCount == 0 {
		return 0, 0, nil
	}
	err = withChild(group, "event_index", func(dataset hdf5.Object) error {
		index, _, err := dataset.AsExtendibleDataset()
		var row [8]byte
		for completePulses = pulseCount - 1; err == nil; completePulses-- {
			err = index.Read(completePulses, row[:])
			if completeEvents = int(binary.LittleEndian.Uint64(row[:])); completeEvents <= eventCount || completePulses == 0 {
				break
			}
		}
		return err
	})
	return completePulses, completeEvents, err
}

const pulseTable, eventTable = "pulses", "events"

var tablesByPrefix = map[string]string{
	"event_": eventTable, "adc_pulse_": eventTable, "alarm_": "alarms", "connection_status": "connections", "cue_": "cues",
}

// getTable names the set of datasets that have the same rows as the named one.
func getTable(datasetName string) string {
	if datasetName == schemas.EV44.TimeName || datasetName == "event_index" {
		return pulseTable
	}
	for prefix, table := range tablesByPrefix {
		if strings.HasPrefix(datasetName, prefix) {
			return table
		}
	}
	return "samples"
}
