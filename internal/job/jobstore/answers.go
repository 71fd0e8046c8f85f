package jobstore

import (
	"encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// ClaimAnswer records that the caller answers a command for a finished job. It returns fs.ErrExist if a writer has claimed that before.
func (s *Store) ClaimAnswer(jobID string, ref CommandRef) error {
	directory := s.joinPath(answersDirectory, hashName(jobID))
	if err := os.MkdirAll(directory, 0o777); err != nil {
		return err
	}
	name := hashName(fmt.Sprint(ref.Partition(), " ", ref.Offset, " ", ref.KafkaTimeNs)) // a recreated topic reuses offsets
	file, err := os.OpenFile(filepath.Join(directory, name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	if err = errors.Join(json.MarshalWrite(file, ref, jsonOptions), file.Close()); err != nil {
		_ = os.Remove(file.Name()) // another writer can then claim the answer
	}
	return err
}

// ListClaimedAnswers returns the commands for which ClaimAnswer has succeeded.
func (s *Store) ListClaimedAnswers(jobID string) (refs []CommandRef, err error) {
	directory := s.joinPath(answersDirectory, hashName(jobID))
	entries, err := os.ReadDir(directory)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		var ref CommandRef
		if readJSON(filepath.Join(directory, entry.Name()), &ref) == nil { // a writer that was killed before it answered leaves an empty file
			refs = append(refs, ref)
		}
	}
	return refs, err
}
