package config

import (
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"syscall"
)

// fileMode is the value of --file-mode. Zero means that the flag was not given.
type fileMode fs.FileMode

func (m *fileMode) Type() string { return "mode" }

func (m *fileMode) String() string {
	if *m == 0 {
		return ""
	}
	return fmt.Sprintf("%04o", *m)
}

func (m *fileMode) Set(text string) error {
	mode, err := strconv.ParseUint(text, 8, 9)
	if err != nil || mode&0o400 == 0 {
		return errors.New("expected octal permissions that let the owner read, such as 0440")
	}
	*m = fileMode(mode)
	return nil
}

// ApplyUmask derives the process's umask from --file-mode, if that was given. Files in progress, job records
// and directories are then accessible to the same users as finished files, and writable by their owner.
func (j *Job) ApplyUmask() {
	if j.FileMode != 0 {
		searchBits := j.FileMode & 0o444 >> 2
		syscall.Umask(int(fs.ModePerm &^ (j.FileMode | searchBits | 0o700)))
	}
}
