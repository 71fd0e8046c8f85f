// Package handover passes finished runs on: it moves their files to another directory, and runs a program for each.
package handover

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

// copyStepBytes is how much is copied between checks for cancellation.
const copyStepBytes = 16 << 20

// Move describes the move of a run's files between two existing directories.
type Move struct {
	SourceDirectory, TargetDirectory string
	// FileNames lists the data files, and then the master file.
	FileNames []string
	// intercept, if set, is called before each change of a directory, and fails it by returning an error.
	intercept func(action string) error
}

// Publish gives each file its name in the target directory, durably and in order, by a hard link or else a copy.
// It replaces no file and leaves the sources. It continues an earlier call that was interrupted at any step.
func (m Move) Publish(ctx context.Context) error {
	masterName := m.FileNames[len(m.FileNames)-1]
	digest := sha256.Sum256([]byte(masterName))
	tempDirectory := filepath.Join(m.TargetDirectory, fmt.Sprintf(".nxwriter-move-%x", digest[:8]))
	if err := cmp.Or(os.RemoveAll(tempDirectory), os.Mkdir(tempDirectory, 0o777)); err != nil {
		return err
	}
	defer os.RemoveAll(tempDirectory)
	// Inode numbers cannot show this for two mounts of one network file system.
	if _, err := os.Lstat(filepath.Join(m.SourceDirectory, filepath.Base(tempDirectory))); !errors.Is(err, fs.ErrNotExist) {
		return cmp.Or(err, fmt.Errorf("%s and %s are the same directory", m.SourceDirectory, m.TargetDirectory))
	}

	var pendingNames []string
	for _, name := range m.FileNames { // a conflict must be found before the first change
		if isPublished, err := m.isPublished(ctx, name); err != nil {
			return err
		} else if !isPublished {
			pendingNames = append(pendingNames, name)
		}
	}
	syncTarget := func() error { return m.run("sync", func() error { return syncDirectory(m.TargetDirectory) }) }
	for _, name := range pendingNames {
		if name == masterName {
			if err := syncTarget(); err != nil {
				return err
			}
		}
		if err := m.publishFile(ctx, name, tempDirectory); err != nil {
			return err
		}
	}
	return syncTarget()
}

// RemoveSources follows a successful Publish. The master file goes last, because its name reserves the others.
func (m Move) RemoveSources() error {
	dataFileCount := len(m.FileNames) - 1
	for _, names := range [][]string{m.FileNames[:dataFileCount], m.FileNames[dataFileCount:]} {
		for _, name := range names {
			if err := m.run("remove", func() error { return os.Remove(filepath.Join(m.SourceDirectory, name)) }); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
		if err := m.run("sync", func() error { return syncDirectory(m.SourceDirectory) }); err != nil {
			return err
		}
	}
	return nil
}

func (m Move) run(action string, call func() error) error {
	if m.intercept != nil {
		if err := m.intercept(action); err != nil {
			return err
		}
	}
	return call()
}

// isPublished reports whether the target directory has the file. Another file with its name is an fs.ErrExist.
func (m Move) isPublished(ctx context.Context, name string) (bool, error) {
	sourcePath, targetPath := filepath.Join(m.SourceDirectory, name), filepath.Join(m.TargetDirectory, name)
	source, sourceErr := os.Lstat(sourcePath)
	target, targetErr := os.Lstat(targetPath)
	switch {
	case errors.Is(targetErr, fs.ErrNotExist):
		return false, sourceErr
	case targetErr != nil:
		return false, targetErr
	case errors.Is(sourceErr, fs.ErrNotExist): // RemoveSources was interrupted
		return true, nil
	case sourceErr != nil:
		return false, sourceErr
	case os.SameFile(source, target):
		return true, nil
	case target.Mode().IsRegular() && target.Size() == source.Size():
		sourceDigest, sourceErr := hashFile(ctx, sourcePath)
		targetDigest, targetErr := hashFile(ctx, targetPath)
		if err := cmp.Or(sourceErr, targetErr); err != nil || bytes.Equal(sourceDigest, targetDigest) {
			return err == nil, err
		}
	}
	return false, fmt.Errorf("%s: %w", targetPath, fs.ErrExist)
}

func (m Move) publishFile(ctx context.Context, name, tempDirectory string) error {
	sourcePath, targetPath := filepath.Join(m.SourceDirectory, name), filepath.Join(m.TargetDirectory, name)
	err := m.run("link", func() error { return os.Link(sourcePath, targetPath) })
	if !isLinkUnsupported(err) {
		return err
	}
	tempPath := filepath.Join(tempDirectory, rand.Text()) // a previous owner of the job may still write to its own
	if err := m.run("copy", func() error { return copyFile(ctx, sourcePath, tempPath) }); err != nil {
		return err
	}
	return m.run("rename", func() error {
		err := os.Link(tempPath, targetPath) // NFS has links, but no exclusive rename
		if isLinkUnsupported(err) {
			return renameExclusive(tempPath, targetPath)
		}
		return err
	})
}

func isLinkUnsupported(err error) bool {
	return slices.ContainsFunc([]error{syscall.EXDEV, syscall.EPERM, errors.ErrUnsupported}, func(cause error) bool { return errors.Is(err, cause) })
}

// copyFile creates a durable copy with the source's mode and modification time.
func copyFile(ctx context.Context, sourcePath, targetPath string) error {
	info, err := os.Stat(sourcePath)
	if err != nil {
		return err
	}
	target, err := os.OpenFile(targetPath, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err = readInto(ctx, sourcePath, target); err == nil {
		err = cmp.Or(target.Chmod(info.Mode()), os.Chtimes(targetPath, info.ModTime(), info.ModTime()), target.Sync())
	}
	return cmp.Or(err, target.Close())
}

func hashFile(ctx context.Context, path string) ([]byte, error) {
	hash := sha256.New()
	err := readInto(ctx, path, hash)
	return hash.Sum(nil), err
}

func readInto(ctx context.Context, path string, target io.Writer) error {
	source, err := os.Open(path)
	if err != nil {
		return err
	}
	defer source.Close()
	for err == nil {
		if err = ctx.Err(); err == nil {
			_, err = io.CopyN(target, source, copyStepBytes)
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func syncDirectory(path string) error {
	directory, err := os.Open(path)
	if err != nil {
		return err
	}
	return cmp.Or(directory.Sync(), directory.Close())
}
