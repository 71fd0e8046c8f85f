package config

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/spf13/pflag"
)

// Handover holds the settings for passing finished runs on.
type Handover struct {
	FinishedDirectory string // absolute, or empty
	OnFinished        string // the path of a program, or empty
	OnFinishedTimeout time.Duration
}

func (h *Handover) defineHandoverFlags(fs *pflag.FlagSet) {
	fs.StringVar(&h.FinishedDirectory, "finished-directory", "", "`directory` that complete runs are moved to (default: they stay)")
	fs.StringVar(&h.OnFinished, "on-finished", "", "`program` to run for each final report, which it reads on standard input (default: none)")
	DurationVar(fs, &h.OnFinishedTimeout, "on-finished-timeout", 10*time.Minute, "how long that program may run before it is killed and retried")
}

func (h *Handover) resolveHandover(fs *pflag.FlagSet, outputPrefix string) (err error) {
	if h.FinishedDirectory != "" {
		if h.FinishedDirectory, err = filepath.Abs(h.FinishedDirectory); err != nil {
			return fmt.Errorf("--finished-directory: %w", err)
		} else if h.FinishedDirectory == outputPrefix {
			return fmt.Errorf("--finished-directory is %s, which is also --hdf-output-prefix", outputPrefix)
		}
	}
	if h.OnFinished != "" {
		if h.OnFinished, err = exec.LookPath(h.OnFinished); err != nil {
			return fmt.Errorf("--on-finished: expected the path of a program, without arguments: %w", err)
		}
	}
	return requirePositive(fs, "on-finished-timeout")
}
