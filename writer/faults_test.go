package writer_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"syscall"
	"testing"

	"nxwriter/internal/hdf5"
	"nxwriter/writer"
)

// newFastDirectory returns a directory in memory, if there is one, for tests that sync thousands of times.
func newFastDirectory(t *testing.T) string {
	directory, err := os.MkdirTemp("/dev/shm", "nxwriter-test-")
	if err != nil {
		return t.TempDir()
	}
	t.Cleanup(func() { os.RemoveAll(directory) })
	return directory
}

// skipIfShort keeps a test that repeats a run for each storage call away from the race detector, under which it takes minutes.
func skipIfShort(t *testing.T) {
	if testing.Short() {
		t.Skip("make unit runs this test without -race and -short")
	}
}

func TestEachStorageCallFailsInTurn(t *testing.T) {
	skipIfShort(t)
	expected, actions := runUndisturbed(t)
	handleCount := hdf5.Handles()
	for failedIndex, action := range actions {
		if failedIndex > 0 && action == actions[failedIndex-1] { // the same code, for the next object or chunk
			continue
		}
		t.Run(fmt.Sprint(failedIndex, " ", action), func(t *testing.T) {
			w, index := workload{directory: newFastDirectory(t)}, -1
			err := w.run(func(string) error {
				if index++; index == failedIndex {
					return syscall.ENOSPC
				}
				return nil
			})
			if !writer.IsDiskFull(err) {
				t.Fatalf("the run ended with: %v", err)
			}
			if state, err := writer.ReadCheckpointState(w.journalPath()); !errors.Is(err, writer.ErrNoCheckpoint) {
				assertHoldsSteps(t, w.path(), len(must(state, err)))
			}
			w.assertResumes(t, expected, "after the failure")
		})
	}
	if leakCount := hdf5.Handles() - handleCount; leakCount != 0 {
		t.Errorf("%d handles are left open", leakCount)
	}
}

// assertHoldsSteps checks that a closed file has the rows of exactly stepCount steps.
func assertHoldsSteps(t *testing.T, path string, stepCount int) {
	t.Helper()
	contents := readContents(t, path)
	for name, rowsPerStep := range map[string]int{"log/time": 1, "log/value": 1, "camera/value": 1, "bank/event_index": 1, "bank/event_id": eventsPerStep} {
		if shape := append(contents["/entry/"+name].Shape, 0); shape[0] != stepCount*rowsPerStep {
			t.Errorf("%s has %d rows after %d steps", name, shape[0], stepCount)
		}
	}
}

// diskModel tracks which of a workload's bytes are durable.
type diskModel struct {
	workload            *workload
	file, journal       []byte // as of their last syncs; nil if the journal does not exist
	previousJournal     []byte // which the journal's path may still lead to
	isRenameUnsynced    bool
	previousAction      string
	journalBeforeRename []byte
}

func readIfExists(path string) []byte {
	data, err := os.ReadFile(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	return must(data, err)
}

// advance applies the action that has just completed.
func (d *diskModel) advance(nextAction string) {
	switch d.previousAction {
	case "sync":
		d.file = readIfExists(d.workload.path())
	case "sync journal":
		d.journal = readIfExists(d.workload.journalPath())
	case "sync new journal":
		d.journalBeforeRename = readIfExists(d.workload.journalPath() + ".new")
	case "rename journal":
		d.previousJournal, d.journal, d.journalBeforeRename, d.isRenameUnsynced = d.journal, d.journalBeforeRename, []byte{}, true
	case "sync journal directory":
		d.isRenameUnsynced = false
	}
	d.previousAction = nextAction
}

// cutPower writes what a power cut may leave into another directory. survivalRate is the share of unsynced sectors that persist.
func (d *diskModel) cutPower(directory string, random *rand.Rand, survivalRate float64) *workload {
	const sectorBytes = 512
	mix := func(durable, current []byte) []byte {
		size := len(durable)
		if random.Float64() < survivalRate {
			size = len(current)
		}
		result := make([]byte, size)
		copy(result, durable)
		for start := 0; start < min(size, len(current)); start += sectorBytes {
			if random.Float64() < survivalRate {
				copy(result[start:], current[start:min(start+sectorBytes, len(current))])
			}
		}
		return result
	}
	image := &workload{directory: directory}
	must(0, os.WriteFile(image.path(), mix(d.file, readIfExists(d.workload.path())), 0o666))
	journal := d.previousJournal
	if !d.isRenameUnsynced || random.Float64() < survivalRate {
		if journal = d.journal; journal != nil {
			journal = mix(journal, readIfExists(d.workload.journalPath()))
		}
	}
	if journal != nil {
		must(0, os.WriteFile(image.journalPath(), journal, 0o666))
	} else if d.isRenameUnsynced || readIfExists(d.workload.journalPath()+".new") != nil {
		must(0, os.WriteFile(image.journalPath()+".new", nil, 0o666))
	}
	return image
}

// diskActions are the intercepted actions that change the disk.
var diskActions = []string{
	"truncate", "reserve space", "write", "write payload", "sync", "roll back",
	"write journal", "sync journal", "truncate journal", "sync new journal", "rename journal", "sync journal directory",
}

// runWithPowerCuts runs a workload. After each of diskActions, it passes the disk's image and the next action to visit.
func runWithPowerCuts(t *testing.T, w *workload, seed uint64, visit func(image *workload, action string)) {
	model := diskModel{workload: w, file: readIfExists(w.path()), journal: readIfExists(w.journalPath())}
	random, directory := rand.New(rand.NewPCG(seed, 0)), newFastDirectory(t)
	cut := func(action string) error {
		isDiskUnchanged := !slices.Contains(diskActions, model.previousAction)
		if model.advance(action); isDiskUnchanged {
			return nil
		}
		survivalRate := []float64{0, 0.5, 0.5, 1}[random.IntN(4)] // 1 is a kill
		image := model.cutPower(must(os.MkdirTemp(directory, "")), random, survivalRate)
		visit(image, action)
		return os.RemoveAll(image.directory)
	}
	if err := errors.Join(w.run(cut), cut("exit")); err != nil {
		t.Fatal(err)
	}
}

func TestPowerCutAfterEachSystemCallLosesNoCheckpoint(t *testing.T) {
	skipIfShort(t)
	expected, _ := runUndisturbed(t)
	w := &workload{directory: newFastDirectory(t)}
	runWithPowerCuts(t, w, 1, func(image *workload, action string) {
		if state, _ := writer.ReadCheckpointState(image.journalPath()); len(state) < w.checkpointCount {
			t.Fatalf("before %q: the journal has %d of %d committed steps", action, len(state), w.checkpointCount)
		}
		image.assertResumes(t, expected, "before "+action)
	})
}

func TestPowerCutDuringRecoveryIsRecoveredFrom(t *testing.T) {
	skipIfShort(t)
	expected, _ := runUndisturbed(t)
	cutCount := 0
	runWithPowerCuts(t, &workload{directory: newFastDirectory(t)}, 2, func(first *workload, action string) {
		if action != "set the mode of" { // by now all that the close overwrites is overwritten
			return
		}
		runWithPowerCuts(t, first, 3, func(second *workload, action string) {
			cutCount++
			second.assertResumes(t, expected, "before "+action)
		})
	})
	if cutCount == 0 {
		t.Error("no power cut was simulated")
	}
}

func TestRollBackLeavesExactlyTheLastCheckpoint(t *testing.T) {
	skipIfShort(t)
	runWithPowerCuts(t, &workload{directory: newFastDirectory(t)}, 4, func(image *workload, action string) {
		state, err := writer.ReadCheckpointState(image.journalPath())
		if errors.Is(err, writer.ErrNoCheckpoint) {
			return
		}
		handle := must(os.OpenFile(image.path(), os.O_RDWR, 0))
		if err := errors.Join(err, writer.RollBack(handle, image.journalPath()), handle.Close()); err != nil {
			t.Fatal(err)
		}
		assertHoldsSteps(t, image.path(), len(state))
	})
}

func TestEarlierOwnerCannotChangeTheFileAfterATakeover(t *testing.T) {
	expected, actions := runUndisturbed(t)
	for frozenIndex, action := range actions {
		if !slices.Contains([]string{"write", "write payload", "write journal", "reserve space", "truncate"}, action) || frozenIndex < slices.Index(actions, "rename journal") {
			continue
		}
		directory := newFastDirectory(t)
		earlier, successor := workload{directory: directory}, workload{directory: directory}
		var finished []byte
		index := -1
		err := earlier.run(func(string) error {
			if index++; index == frozenIndex {
				successor.assertResumes(t, expected, "takeover before "+action)
				finished = readIfExists(successor.path())
			}
			return nil
		})
		if !errors.Is(err, writer.ErrFenced) || !slices.Equal(readIfExists(earlier.path()), finished) {
			t.Errorf("action %d (%s): the earlier owner changed the file, or ended with: %v", frozenIndex, action, err)
		}
	}
}
