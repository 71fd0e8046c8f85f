package streammaster

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"nxwriter/internal/config"
	"nxwriter/source"
)

// TestStopConditionScripts runs the scripts in testdata on one partition. A
// line is "event name=number ... => expected state"; times are in seconds.
func TestStopConditionScripts(t *testing.T) {
	paths, _ := filepath.Glob("testdata/*.txt")
	if len(paths) == 0 {
		t.Fatal("testdata has no scripts")
	}
	for _, path := range paths {
		script, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		p := scriptedPartition{stop: newStopCondition(config.Job{TimeAfterStop: 10 * time.Second, LateDataWindow: 300 * time.Second}, openStop)}
		for i, line := range strings.Split(string(script), "\n") {
			if line == "" || line[0] == '#' {
				continue
			}
			event, expected, _ := strings.Cut(line, "=>")
			if actual := p.applyEvent(strings.Fields(event)); actual != strings.TrimSpace(expected) {
				t.Errorf("%s:%d: %s=> %s, expected%s", path, i+1, event, actual, expected)
			}
		}
	}
}

type scriptedPartition struct {
	stop    StopCondition
	end     partitionEnd
	rereads rereads
	offset  int64
}

func (p *scriptedPartition) applyEvent(tokens []string) string {
	args := map[string]int64{"count": 1}
	for _, token := range tokens[1:] {
		name, number, hasNumber := strings.Cut(token, "=")
		var err error
		if args[name] = 1; hasNumber {
			if args[name], err = strconv.ParseInt(number, 10, 64); err != nil {
				return err.Error()
			}
		}
	}
	switch tokens[0] {
	case "stop":
		p.offset = p.rereads.moveStop(p.offset, p.stop.stopNs, args["at"]*second)
		p.stop.SetStop(args["at"]*second, DefaultGrace)
		p.end.resetSequence()
	case "disruption":
		p.stop.ObserveDisruption(args["now"] * second)
	case "in_flight":
		p.stop.SetInFlightUntil(args["until"] * second)
	case "snapshot":
		p.stop.ObserveSnapshot(args["now"] * second)
		p.stop.ObserveOffsets(&p.end, args["now"]*second, partitionOffsets{args["end"], max(args["end"], args["log_end"])})
	case "records":
		p.consumeRecords(args)
	case "filtered":
		if untilNs := p.rereads.findFilteredUntil(args["offset"]); untilNs != source.FirstRead {
			return fmt.Sprint("up to ", untilNs/second)
		}
		return "not yet"
	default:
		return "an unknown event"
	}
	switch deadlineNs := p.stop.DeadlineNs(); {
	case p.stop.IsComplete(&p.end, p.offset):
		return fmt.Sprint("complete at ", p.offset)
	case deadlineNs == openStop:
		return fmt.Sprint("at ", p.offset, ", open")
	default:
		return fmt.Sprint("at ", p.offset, ", deadline ", deadlineNs/second)
	}
}

func (p *scriptedPartition) consumeRecords(args map[string]int64) {
	for n := int64(0); n < args["count"] && !p.end.isPastWindow; n++ {
		if args["after_stop"] == 1 {
			p.rereads.observeAfterStop(p.offset)
		}
		p.end.observeRecord(args["kafka"]*second, p.stop.LateDataEndNs(), args["now"]*second, int(args["kib"])<<10, args["in_window"] == 1, args["unverified"] == 0)
		p.offset++
	}
}
