package report

import (
	"slices"
	"testing"
)

func TestStreamConditions(t *testing.T) {
	cases := []struct {
		stream   Stream
		expected Condition
	}{
		{Stream{Path: "/healthy", Written: 1}, ConditionOK},
		{Stream{Path: "/healthy", Module: "al00", Companion: true}, ConditionOK},
		{Stream{Path: "/hot", Written: 1}, ConditionAlarm},
		{Stream{Path: "/hot", Module: "al00", Companion: true, Latest: "2"}, ConditionAlarm},
		{Stream{Path: "/hot", Module: "ep01", Companion: true, Latest: "2"}, ConditionOK},
		{Stream{Path: "/unplugged", Module: "ep01", Latest: "3"}, ConditionDisconnected},
		{Stream{Path: "/bank", Written: 9, Stalled: true}, ConditionStalled},
		{Stream{Path: "/clock", Messages: 9, Misdated: 9}, ConditionMisdated},
		{Stream{Path: "/malformed", Messages: 1, Rejected: 1}, ConditionRejecting},
		{Stream{Path: "/quiet"}, ConditionSilent},
		{Stream{Path: "/remote", Topic: "unreachable", Written: 1}, ConditionUnknown},
	}
	job := Job{State: StateWriting, Topics: []Topic{{Name: "unreachable", KafkaError: "timeout"}}}
	for _, c := range cases {
		job.Streams = append(job.Streams, c.stream)
	}
	for i, condition := range job.StreamConditions() {
		if condition != cases[i].expected {
			t.Errorf("%+v is %s, expected %s", cases[i].stream, condition, cases[i].expected)
		}
	}
	if job.State = StateWaiting; slices.Contains(job.StreamConditions(), ConditionSilent) {
		t.Error("a stream is silent before the start time")
	}
}
