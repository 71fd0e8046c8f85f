package writer

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"nxwriter/writer/storage"
)

// dataJournalInfix follows the name of the master's journal in that of a data file's, and precedes the file's number.
const dataJournalInfix = ".data-"

func getDataJournalPath(masterJournalPath string, number int) string {
	return fmt.Sprint(masterJournalPath, dataJournalInfix, number)
}

// listDataJournals returns the numbers of the data files that have a journal or a fence, in ascending order.
func listDataJournals(masterJournalPath string) (numbers []int, err error) {
	entries, err := os.ReadDir(filepath.Dir(masterJournalPath))
	for _, entry := range entries {
		if suffix, isJournal := strings.CutPrefix(entry.Name(), filepath.Base(masterJournalPath)+dataJournalInfix); isJournal {
			digits, _, _ := strings.Cut(suffix, ".")
			if number, err := strconv.Atoi(digits); err == nil {
				numbers = append(numbers, number)
			}
		}
	}
	slices.Sort(numbers)
	return slices.Compact(numbers), ignoreNotExist(err)
}

func ignoreNotExist(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// RemoveJournal removes a journal and those of its data files, if they exist, and revokes the write access of their owner.
func RemoveJournal(journalPath string) error {
	numbers, err := listDataJournals(journalPath)
	for _, number := range numbers {
		err = errors.Join(err, storage.RemoveJournal(getDataJournalPath(journalPath, number)))
	}
	return errors.Join(err, storage.RemoveJournal(journalPath))
}

// recover makes the data files agree with the state of the master's checkpoint. It closes the file that was open
// then, as of that file's own checkpoint, and deletes later ones. It may be interrupted and repeated.
func (s *dataFileSet) recover(state *dataFileState) error {
	if (state != nil) != s.isEnabled() {
		return errors.New("max_data_file_size differs from that of the checkpoint")
	} else if state == nil {
		return nil
	}
	if s.dataFileState = *state; s.ShardLog != nil {
		s.registerShardLog().restore(*s.ShardLog)
	}
	numbers, err := listDataJournals(s.master.getStorageOptions().JournalPath)
	if err != nil {
		return err
	}
	// A file is empty until it has a journal.
	nextPath := s.getPath(s.getName(slices.Max(append(numbers, s.LastNumber)) + 1))
	if info, statErr := os.Lstat(nextPath); statErr == nil && info.Mode().IsRegular() && info.Size() == 0 {
		err = os.Remove(nextPath)
	}
	for _, number := range numbers {
		if number > s.LastNumber {
			err = errors.Join(err, ignoreNotExist(os.Remove(s.getPath(s.getName(number)))))
		}
		if err == nil && (number != s.LastNumber || !s.IsOpen) {
			err = storage.RemoveJournal(s.getJournalPath(number))
		}
	}
	if err != nil || !s.IsOpen {
		return err
	}
	name := s.getName(s.LastNumber)
	if err = s.closeInterrupted(s.getPath(name), s.getJournalPath(s.LastNumber)); err == nil {
		err = s.recordClosed()
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrNoCheckpoint) { // no retry would help
		return fmt.Errorf("data file %s or its journal is missing", name)
	}
	return err
}

func (s *dataFileSet) closeInterrupted(filePath, journalPath string) error {
	isClosed, err := IsClosed(journalPath)
	if err != nil {
		return err
	}
	flags := os.O_RDWR
	if isClosed { // it may be read-only already
		flags = os.O_RDONLY
	}
	handle, err := os.OpenFile(filePath, flags, 0)
	if err != nil {
		return err
	}
	if !isClosed {
		err = RollBack(handle, journalPath)
	}
	if err == nil {
		err = setFinalMode(handle, s.master.options.FileMode)
	}
	return cmp.Or(err, handle.Close())
}

// rollBackDataFiles makes the data files of a master readable, each as of its own checkpoint.
func rollBackDataFiles(master *os.File, journalPath string) error {
	set := newFile(master, Options{JournalPath: journalPath}).dataFiles
	numbers, err := listDataJournals(journalPath)
	for _, number := range numbers {
		if closeErr := set.closeInterrupted(set.getPath(set.getName(number)), set.getJournalPath(number)); !errors.Is(closeErr, ErrNoCheckpoint) {
			err = errors.Join(err, ignoreNotExist(closeErr))
		}
	}
	return err
}
