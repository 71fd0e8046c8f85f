package ess_test

import (
	"testing"
	"time"

	"nxwriter/internal/protocol/ess"
	"nxwriter/internal/protocol/report"
)

func TestHeartbeatsPauseOnlyBrieflyAfterAStopWithTime0(t *testing.T) {
	for name, test := range map[string]struct {
		stopNs   int64
		grace    time.Duration
		expected int
	}{
		"just stopped":   {time.Now().Add(time.Hour).UnixNano(), time.Second, 0},
		"with a backlog": {time.Now().Add(-time.Hour).UnixNano(), time.Second, 1},
		"another stop":   {time.Now().Add(time.Hour).UnixNano(), 0, 1},
	} {
		records := ess.Adapter{}.EncodeStatus(report.Status{}, []ess.Heartbeat{{JobID: "job", StopNs: test.stopNs, StopGrace: test.grace}})
		if len(records) != test.expected {
			t.Errorf("%s: %d records; expected %d", name, len(records), test.expected)
		}
	}
}

func TestReportsOnARecentPl72AreDelayedForNicos(t *testing.T) {
	adapter, sentAt := ess.Adapter{CommandTopic: "commands"}, time.Now().Add(time.Hour) // a fast clock
	rejection := report.Reply{Answer: report.Answer{Cmd: "start"}, ESSTopic: "control"}
	before := time.Now()
	records := []ess.Record{adapter.EncodeReply(rejection, nil, sentAt.UnixNano())[0], adapter.EncodeFinished(report.Finished{}, "", sentAt.UnixNano())}
	for _, record := range records {
		if record.NotBefore.Sub(before) < 150*time.Millisecond || time.Until(record.NotBefore) > 150*time.Millisecond {
			t.Errorf("the record for %q is delayed by %v; expected 150ms", record.Topic, record.NotBefore.Sub(before))
		}
	}
}
