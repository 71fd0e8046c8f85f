package version

import (
	"runtime/debug"
	"testing"
)

func TestRecordedCommit(t *testing.T) {
	revision := debug.BuildSetting{Key: "vcs.revision", Value: "0123456789abcdef0123"}
	for expected, settings := range map[string][]debug.BuildSetting{
		"unknown":            nil,
		"0123456789ab":       {revision, {Key: "vcs.modified", Value: "false"}},
		"0123456789ab-dirty": {revision, {Key: "vcs.modified", Value: "true"}},
	} {
		if actual := readRecordedCommit(&debug.BuildInfo{Settings: settings}); actual != expected {
			t.Errorf("got %s, expected %s", actual, expected)
		}
	}
}
