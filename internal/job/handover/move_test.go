package handover

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

var runContents = map[string]string{"run.data-1.nxs": "first", "run.data-2.nxs": "second", "run.nxs": "master"}

func newMove(t *testing.T) Move {
	move := Move{SourceDirectory: t.TempDir(), TargetDirectory: t.TempDir(), FileNames: []string{"run.data-1.nxs", "run.data-2.nxs", "run.nxs"}}
	for name, contents := range runContents {
		writeFile(t, filepath.Join(move.SourceDirectory, name), contents)
	}
	return move
}

func writeFile(t *testing.T, path, contents string) {
	if err := os.WriteFile(path, []byte(contents), 0o440); err != nil {
		t.Fatal(err)
	}
}

func readDirectory(t *testing.T, path string) map[string]string {
	entries, err := os.ReadDir(path)
	if err != nil {
		t.Fatal(err)
	}
	contents := map[string]string{}
	for _, entry := range entries {
		data, _ := os.ReadFile(filepath.Join(path, entry.Name())) // a directory is listed without contents
		contents[entry.Name()] = string(data)
	}
	return contents
}

func runMove(t *testing.T, move Move) error {
	if err := move.Publish(t.Context()); err != nil {
		return err
	}
	return move.RemoveSources()
}

func TestMoveResumesAfterAnInterruptionAtEachStep(t *testing.T) {
	errInterrupted := errors.New("interrupted")
	for _, linkErr := range []error{nil, syscall.EXDEV} {
		for failingStep := 1; ; failingStep++ {
			move, step := newMove(t), 0
			move.intercept = func(action string) error {
				if step++; step == failingStep {
					return errInterrupted
				}
				return map[string]error{"link": linkErr}[action]
			}
			err := runMove(t, move)
			source, target := readDirectory(t, move.SourceDirectory), readDirectory(t, move.TargetDirectory)
			if !maps.Equal(target, runContents) && (!maps.Equal(source, runContents) || target["run.nxs"] != "") {
				t.Fatalf("step %d: source %v, target %v; expected a whole run, and no master without its data files", failingStep, source, target)
			}
			if err == nil {
				break
			}
			if err := runMove(t, move); err != nil {
				t.Fatalf("step %d: %v", failingStep, err)
			}
			source, target = readDirectory(t, move.SourceDirectory), readDirectory(t, move.TargetDirectory)
			info, err := os.Stat(filepath.Join(move.TargetDirectory, "run.nxs"))
			if err != nil || len(source) > 0 || !maps.Equal(target, runContents) || info.Mode() != 0o440 {
				t.Fatalf("step %d: source %v, target %v, master %v, %v", failingStep, source, target, info, err)
			}
		}
	}
}

func TestMoveChangesNothingIfANameIsTaken(t *testing.T) {
	for name, contents := range runContents {
		move, other := newMove(t), map[string]string{name: strings.ToUpper(contents)}
		writeFile(t, filepath.Join(move.TargetDirectory, name), other[name])
		err := runMove(t, move)
		if !errors.Is(err, fs.ErrExist) || !maps.Equal(readDirectory(t, move.TargetDirectory), other) || !maps.Equal(readDirectory(t, move.SourceDirectory), runContents) {
			t.Errorf("%s: error %v, target %v", name, err, readDirectory(t, move.TargetDirectory))
		}
	}
}

func TestMoveIntoTheSourceDirectoryKeepsTheRun(t *testing.T) {
	move := newMove(t)
	move.TargetDirectory = filepath.Join(move.TargetDirectory, "alias")
	if err := os.Symlink(move.SourceDirectory, move.TargetDirectory); err != nil {
		t.Fatal(err)
	}
	if err := runMove(t, move); err == nil || !maps.Equal(readDirectory(t, move.SourceDirectory), runContents) {
		t.Errorf("error %v, source %v", err, readDirectory(t, move.SourceDirectory))
	}
}
