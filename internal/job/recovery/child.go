package recovery

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"time"
)

const (
	// pathVariable is set in the child's environment to the path of the file to repair.
	pathVariable  = "NXWRITER_REPAIR_PATH"
	repairTimeout = 10 * time.Minute
)

// repairInChildProcess isolates repairFile, because the HDF5 library can hang or crash on an inconsistent file.
func repairInChildProcess(ctx context.Context, path string) error {
	executable, err := os.Executable()
	if err != nil {
		return err
	}
	child := exec.CommandContext(ctx, executable)
	child.Env, child.WaitDelay = append(os.Environ(), pathVariable+"="+path), time.Second
	output, err := child.CombinedOutput()
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if message, _, _ := strings.Cut(string(output), "\n"); err != nil && message != "" {
		return errors.New(message)
	}
	return err
}

// RunIfChild repairs a file and exits if this process is such a child. A program that calls RecoverFile must call it first.
func RunIfChild() {
	path := os.Getenv(pathVariable)
	if path == "" {
		return
	}
	exitWithError := func(err error) {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	// These reach the whole process group, and an interrupted repair leaves the file unreadable.
	signal.Ignore(syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	time.AfterFunc(repairTimeout, func() { exitWithError(fmt.Errorf("the repair of %s took more than %v", path, repairTimeout)) })
	if err := repairFile(path); err != nil {
		exitWithError(err)
	}
	os.Exit(0)
}
