package handover

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

const (
	maxConcurrentPrograms = 16
	// maxOutputBytes is how much of the end of a failed program's output its error quotes.
	maxOutputBytes = 500
	// pipeTimeout limits the wait for a process that the program has left running with its pipes.
	pipeTimeout = time.Second
)

// Program is the program of --on-finished. It is safe for concurrent use.
type Program struct {
	path    string
	timeout time.Duration
	slots   chan struct{}
}

// NewProgram returns the Program at path.
func NewProgram(path string, timeout time.Duration) *Program {
	return &Program{path, timeout, make(chan struct{}, maxConcurrentPrograms)}
}

// Run runs the program without arguments, and returns nil if it exits with code 0.
// At the timeout, or when ctx ends, it kills the program's process group.
func (p *Program) Run(ctx context.Context, input []byte) error {
	select {
	case p.slots <- struct{}{}:
		defer func() { <-p.slots }()
	case <-ctx.Done():
		return ctx.Err()
	}
	ctx, cancel := context.WithTimeoutCause(ctx, p.timeout, fmt.Errorf("killed after --on-finished-timeout=%v", p.timeout))
	defer cancel()
	var output tailBuffer
	cmd := exec.CommandContext(ctx, p.path)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(input), &output, &output
	cmd.SysProcAttr, cmd.WaitDelay = &syscall.SysProcAttr{Setpgid: true}, pipeTimeout
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	err := cmd.Run()
	if err == nil || errors.Is(err, exec.ErrWaitDelay) {
		return nil
	} else if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if text := strings.TrimSpace(string(output)); text != "" {
		err = fmt.Errorf("%w: %s", err, text)
	}
	return fmt.Errorf("%s: %w", p.path, err)
}

// tailBuffer keeps the last maxOutputBytes that are written to it.
type tailBuffer []byte

func (b *tailBuffer) Write(data []byte) (int, error) {
	*b = append(*b, data...)
	*b = (*b)[max(0, len(*b)-maxOutputBytes):]
	return len(data), nil
}
