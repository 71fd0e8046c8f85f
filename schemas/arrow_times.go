package schemas

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"nxwriter/internal/ndarray"
)

// arrowArrivals reads the value of ArrowArrivalKey, row by row across batches.
type arrowArrivals struct {
	text string // the runs not yet begun
	rows uint64 // left in the current run
	time int64
}

// next returns the time of the next row, or otherwise if the runs have ended.
func (a *arrowArrivals) next(defaultNs int64) (int64, error) {
	for a.rows == 0 {
		if a.text == "" {
			return defaultNs, nil
		}
		var run string
		run, a.text, _ = strings.Cut(a.text, ",")
		rowsText, timeText, _ := strings.Cut(run, "@")
		rows, rowsErr := strconv.ParseUint(rowsText, 10, 63)
		time, timeErr := strconv.ParseUint(timeText, 10, 63)
		if rowsErr != nil || timeErr != nil {
			return 0, fmt.Errorf("metadata %q: %.40q is not rows@ns", ArrowArrivalKey, run)
		}
		a.rows, a.time = rows, int64(time)
	}
	a.rows--
	return a.time, nil
}

const (
	// maxClockOffsetNs is how far a device's time may be from the row's arrival.
	maxClockOffsetNs = 366 * 86400e9
	// A time with known units may be older, as in a replayed log, back to 2002-01-01. Before
	// that it is an uptime, or comes from a clock that was never set and began in 1970 or 2000.
	minReplayedTimeNs = 1009843200e9
)

// assignTimes returns the time of each row: that in the time column where it is
// usable, and otherwise its arrival. Only the unusable values remain in the time column's log.
func (d *arrowDecoder) assignTimes(logs []*arrowLog, rowCount int) (times []int64, err error) {
	if err := d.consumeBudget(rowCount, 8+1); err != nil {
		return nil, err
	}
	times = make([]int64, rowCount)
	for row := range times {
		if times[row], err = d.arrivals.next(d.KafkaTime); err != nil {
			return nil, err
		}
	}
	if d.TimeColumn == "" {
		return times, nil
	}
	index := slices.IndexFunc(logs, func(log *arrowLog) bool { return log.name == d.TimeColumn })
	if index < 0 {
		d.m.Warning = fmt.Sprintf("time_column %q: there is no such column; the rows are timed by arrival", d.TimeColumn)
		return times, nil
	}
	log := logs[index]
	log.skipRow = make([]bool, rowCount)
	for row, arrivalNs := range times {
		variant := log.findVariant(row)
		if variant < 0 {
			continue
		}
		if ns, err := log.variants[variant].readTime(row, arrivalNs); err == nil {
			times[row], log.skipRow[row] = ns, true
		} else if d.m.Warning == "" {
			d.m.Warning = fmt.Sprintf("time_column %q: %v; such rows are timed by arrival, and the value is kept in the log %[1]q", d.TimeColumn, err)
		}
	}
	return times, nil
}

var (
	errTimeIsText    = errors.New("a value is text that is not a timestamp (times without an offset need nxingest's --time-zone)")
	errTimeType      = errors.New("a value is neither a timestamp nor a number")
	errTimeUnits     = errors.New("its units are not s, ms, us or ns")
	errTimeIsDistant = errors.New("a value is too far from its arrival to be a date, as an uptime is")
)

var timeUnitsNs = map[string]int64{"s": 1e9, "ms": 1e6, "us": 1e3, "ns": 1}

// readTime converts a row of a time column to ns since 1970.
func (l arrowLeaf) readTime(row int, arrivalNs int64) (int64, error) {
	field := l.values()
	// Devices count in s, ms, us or ns without saying which, but only one of those can be near the arrival.
	unitsNs := []int64{1, 1e3, 1e6, 1e9}
	switch {
	case field.kind == arrowText:
		return 0, errTimeIsText
	case l.rank() > 0 || field.kind == arrowBool || field.kind == arrowDuration || field.kind == arrowNull:
		return 0, errTimeType
	case field.unitNs != 0:
		unitsNs = []int64{field.unitNs}
	case len(field.units) > 0:
		if unitsNs = []int64{timeUnitsNs[string(field.units)]}; unitsNs[0] == 0 {
			return 0, errTimeUnits
		}
	case field.kind == arrowFloat:
		slices.Reverse(unitsNs) // seconds first, for a record without an arrival time
	}
	values, i, _ := field.resolve(row)
	for _, unitNs := range unitsNs {
		ns, ok := values.toNanoseconds(i, unitNs)
		isRecent := ns > arrivalNs-maxClockOffsetNs || len(unitsNs) == 1 && ns >= minReplayedTimeNs
		hasArrival := arrivalNs > 2*maxClockOffsetNs
		if ok && ns >= 0 && (!hasArrival || isRecent && ns-maxClockOffsetNs < arrivalNs) {
			return ns, nil
		}
	}
	return 0, errTimeIsDistant
}

// toNanoseconds converts number i, and reports whether an int64 holds the result.
func (a *arrowArray) toNanoseconds(i int, unitNs int64) (int64, bool) {
	integerPart, fraction := int64(0), 0.0
	if a.kind == arrowFloat {
		var units float64
		units, fraction = math.Modf(ndarray.Load(a.storedType, a.data[i*a.storedType.Size():]).Float64())
		if math.IsNaN(units) || math.Abs(units) >= 1<<63 {
			return 0, false
		}
		integerPart = int64(units)
	} else if integerPart = integerAt(a.storedType, a.data, i); unitNs == 1 {
		return integerPart, true
	}
	ns := integerPart * unitNs
	return ns + int64(math.Round(fraction*float64(unitNs))), ns/unitNs == integerPart
}
