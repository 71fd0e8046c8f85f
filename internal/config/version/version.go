// Package version identifies a build.
package version

import (
	"fmt"
	"runtime"
	"runtime/debug"
)

// Commit is the revision that was built. The linker sets it, given
// -X nxwriter/internal/config/version.Commit=...; otherwise it is the one Go recorded.
var Commit string

func init() {
	if Commit == "" {
		info, _ := debug.ReadBuildInfo()
		Commit = readRecordedCommit(info)
	}
}

// String names the commit and the compiler.
func String() string { return fmt.Sprintf("%s (%s)", Commit, runtime.Version()) }

func readRecordedCommit(info *debug.BuildInfo) string {
	commit, suffix := "unknown", ""
	if info == nil {
		return commit
	}
	for _, setting := range info.Settings {
		switch {
		case setting.Key == "vcs.revision":
			commit = setting.Value
		case setting.Key == "vcs.modified" && setting.Value == "true":
			suffix = "-dirty"
		}
	}
	return fmt.Sprintf("%.12s%s", commit, suffix)
}
