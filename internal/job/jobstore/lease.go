package jobstore

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"
)

// ErrOwned is returned by Claim if the job's owner is alive.
var ErrOwned = errors.New("a running writer has the job")

// ErrLost is returned by a Lease's methods after a takeover.
var ErrLost = errors.New("another writer has taken the job over")

// Lease is the ownership of a job, and the right to change its stored state.
type Lease struct {
	store          *Store
	key, directory string
	ownerFile      *os.File
}

// Claim takes over a job whose owners are dead, or have not renewed their lease within timeout.
func (s *Store) Claim(record Record, timeout time.Duration) (*Lease, error) {
	directory, generation, err := s.findGeneration(record.Key)
	if err == nil {
		err = s.heartbeats.checkOwners(directory, "", timeout)
	}
	if err != nil {
		return nil, err
	}
	// Of two concurrent claimants, at least one sees the other's file in this second check.
	lease := &Lease{store: s, key: record.Key, directory: directory}
	if err = lease.createOwnerFile(); err == nil {
		err = s.heartbeats.checkOwners(directory, lease.ownerPath(), timeout)
	}
	nextDirectory := s.joinPath(record.Key, strconv.Itoa(generation+1))
	if err == nil {
		err = os.Rename(directory, nextDirectory)
	}
	if err != nil {
		lease.Release()
		return nil, err
	}
	lease.directory = nextDirectory
	return lease, nil
}

func (l *Lease) joinPath(name string) string { return filepath.Join(l.directory, name) }

func (l *Lease) ownerPath() string { return l.joinPath(filepath.Base(l.ownerFile.Name())) }

func (l *Lease) createOwnerFile() (err error) {
	if l.ownerFile, err = os.Create(l.joinPath(ownerPrefix + rand.Text())); err != nil {
		return err
	}
	if err := syscall.Flock(int(l.ownerFile.Fd()), syscall.LOCK_EX); err != nil {
		return err
	}
	host, boot := getHostAndBoot()
	_, err = l.ownerFile.WriteString(host + "\n" + boot)
	return err
}

// ForgetOwners deletes the files of earlier owners. Call it once they can no longer write to the job's file.
func (l *Lease) ForgetOwners() error {
	paths, err := listOwnerFiles(l.directory, l.ownerPath())
	for _, path := range paths {
		err = errors.Join(err, os.Remove(path))
	}
	return err
}

// Renew postpones a takeover.
func (l *Lease) Renew() error {
	now := time.Now()
	return mapLeaseError(os.Chtimes(l.ownerPath(), now, now))
}

// mapLeaseError interprets a missing directory as a takeover.
func mapLeaseError(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return ErrLost
	}
	return err
}

// Release lets another writer claim the job at once. The job's file must be closed.
func (l *Lease) Release() {
	if l.ownerFile != nil {
		_ = os.Remove(l.ownerPath()) // an unlocked owner file has the same effect
		l.ownerFile.Close()
	}
}

// LoadRecord reads the job's record.
func (l *Lease) LoadRecord() (Record, error) {
	record, err := readRecord(l.joinPath(recordFile))
	record.Key = l.key
	return record, err
}

// Save stores the job's record durably.
func (l *Lease) Save(record Record) error {
	record.Version = Version
	return mapLeaseError(writeJSON(l.joinPath(recordFile), record))
}

// LoadStructure reads the job's nexus_structure.
func (l *Lease) LoadStructure() ([]byte, error) { return os.ReadFile(l.joinPath(structureFile)) }

// SaveDone stores the record that Find returns once the job's directory is gone.
func (l *Lease) SaveDone(record Record) error {
	if err := l.Renew(); err != nil {
		return err
	}
	record.Version = Version
	return writeJSON(l.store.donePath(record.JobID), record)
}

// MoveToRevisions turns the job's directory into that of its next revision, which frees the job id and
// keeps the structure without a copy. It returns the revision's lease and key, and l is then invalid.
func (l *Lease) MoveToRevisions() (revision *Lease, key string, err error) {
	entries, err := os.ReadDir(l.directory)
	if err != nil {
		return nil, "", mapLeaseError(err)
	}
	for _, entry := range entries { // the checkpoint and the journal belong to the finished file
		if path := l.joinPath(entry.Name()); entry.Name() != recordFile && entry.Name() != structureFile && path != l.ownerPath() {
			err = errors.Join(err, os.RemoveAll(path))
		}
	}
	key = filepath.Join(revisionsDirectory, rand.Text())
	if err == nil {
		err = os.Rename(l.store.joinPath(l.key), l.store.joinPath(key))
	}
	if err != nil {
		return nil, "", err
	}
	_ = syncPath(l.store.joinPath(revisionsDirectory)) // without it, a power cut only repeats the final report
	return &Lease{store: l.store, key: key, directory: l.store.joinPath(key, filepath.Base(l.directory)), ownerFile: l.ownerFile}, key, nil
}

// Delete removes the job's directory atomically, and releases the lease.
func (l *Lease) Delete() error {
	defer l.Release()
	if err := l.Renew(); err != nil {
		return err
	}
	trashPath := l.store.joinPath(tempDirectory, rand.Text())
	if err := os.Rename(l.store.joinPath(l.key), trashPath); err != nil {
		return err
	}
	return os.RemoveAll(trashPath)
}
