// Package outputdir resolves the file names in commands. No name escapes the output
// or template directory, and no existing file is replaced.
package outputdir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"nxwriter/internal/job/jobstore"
)

// Directory is the output directory.
type Directory struct{ root *os.Root }

// Open makes the directory if it is missing.
func Open(prefix string) (*Directory, error) {
	if err := os.MkdirAll(prefix, 0o777); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(prefix)
	return &Directory{root}, err
}

// Close releases the directory. Files stay open.
func (d *Directory) Close() { d.root.Close() }

// Clean turns a command's file name into one relative to the directory.
func Clean(name string) (string, error) {
	clean := path.Clean(strings.TrimLeft(name, "/"))
	switch {
	case !filepath.IsLocal(clean):
		return "", fmt.Errorf("file_name: %q leaves the output directory", name)
	case clean == "." || strings.HasSuffix(name, "/"):
		return "", fmt.Errorf("file_name: %q names a directory", name)
	case slices.Contains(strings.Split(clean, "/"), jobstore.DirectoryName):
		return "", fmt.Errorf("file_name: %q is inside the job store", name)
	}
	return clean, nil
}

// IsSameFile reports whether two file names resolve to the same path.
func IsSameFile(a, b string) bool {
	return path.Clean("/"+a) == path.Clean("/"+b)
}

// NextRevisionName returns NAME.rev2.EXT for revision 1 with the name NAME.EXT, NAME.rev3.EXT for that file, and so on.
func NextRevisionName(name string, revision int) string {
	stem, extension, found := strings.CutLast(name, fmt.Sprintf(".rev%d", revision))
	if revision == 1 || !found {
		extension = path.Ext(name)
		stem = strings.TrimSuffix(name, extension)
	}
	return fmt.Sprintf("%s.rev%d%s", stem, revision+1, extension)
}

// Path returns the absolute path of a file name.
func (d *Directory) Path(name string) string { return Join(d.root.Name(), name) }

// Join returns the path of a valid file name under directory.
func Join(directory, name string) string {
	clean, _ := Clean(name)
	return filepath.Join(directory, clean)
}

// CreateParents creates the parent directories of a valid file name durably.
func (d *Directory) CreateParents(name string) error {
	clean, _ := Clean(name)
	return d.makeDirectories(path.Dir(clean))
}

func (d *Directory) open(name string, flags int) (*os.File, error) {
	clean, err := Clean(name)
	if err != nil {
		return nil, err
	}
	if flags&os.O_CREATE != 0 {
		err = d.makeDirectories(path.Dir(clean))
	}
	var file *os.File
	if err == nil {
		file, err = d.root.OpenFile(clean, flags, 0o666)
	}
	if cause := new(fs.PathError); errors.As(err, &cause) {
		err = fmt.Errorf("file_name: %q: %w", name, cause.Err)
	}
	return file, err
}

// makeDirectories creates a directory and its parents durably.
func (d *Directory) makeDirectories(name string) error {
	err := d.root.MkdirAll(name, 0o777)
	for ; err == nil && name != "."; name = path.Dir(name) {
		err = d.syncParent(name)
	}
	return err
}

func (d *Directory) syncParent(name string) error {
	directory, err := d.root.Open(path.Dir(name))
	if err != nil {
		return err
	}
	defer directory.Close()
	return directory.Sync()
}

// Create creates an empty file and its parent directories.
func (d *Directory) Create(name string) (*os.File, error) {
	return d.open(name, os.O_RDWR|os.O_CREATE|os.O_EXCL)
}

// Reopen opens a file for writing. It restores the owner's write permission, which a close may have removed.
func (d *Directory) Reopen(name string) (*os.File, error) {
	if info, _ := d.Stat(name); info != nil && info.Mode()&0o200 == 0 {
		clean, _ := Clean(name)
		_ = d.root.Chmod(clean, info.Mode()|0o200) // if it fails, so does open
	}
	return d.open(name, os.O_RDWR)
}

// ErrUnreachable marks an error that leaves it unknown whether a file exists.
var ErrUnreachable = errors.New("cannot tell whether the file exists")

// Stat describes a file. It returns nil and no error only if the file does not exist.
func (d *Directory) Stat(name string) (fs.FileInfo, error) {
	clean, _ := Clean(name)
	info, err := d.root.Lstat(clean)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("file_name: %q: %w: %w", name, ErrUnreachable, err)
	}
	return info, nil
}

// IsAbsent reports whether the file is known not to exist.
func (d *Directory) IsAbsent(name string) bool {
	info, err := d.Stat(name)
	return info == nil && err == nil
}

// ID identifies the file that has a name now, if one has.
func (d *Directory) ID(name string) (jobstore.FileID, error) {
	info, err := d.Stat(name)
	return Identify(d.Path(name), info), err
}

// Identify returns the id of the file at path, or the zero id if info is nil.
func Identify(path string, info fs.FileInfo) jobstore.FileID {
	if info == nil {
		return jobstore.FileID{}
	}
	return jobstore.FileID{Inode: info.Sys().(*syscall.Stat_t).Ino, BirthNs: birthTime(path)}
}

// Remove deletes a file.
func (d *Directory) Remove(name string) error {
	clean, _ := Clean(name)
	return d.root.Remove(clean)
}

// DamagedName returns an unused name to move a damaged file to.
func (d *Directory) DamagedName(name string) (string, error) {
	damagedName := name + ".damaged"
	for n := 2; ; n++ {
		if info, err := d.Stat(damagedName); info == nil {
			return damagedName, err
		}
		damagedName = fmt.Sprintf("%s.damaged-%d", name, n)
	}
}

// Rename moves a file, durably, to a name that DamagedName gave.
func (d *Directory) Rename(name, damagedName string) error {
	from, _ := Clean(name)
	to, _ := Clean(damagedName)
	return errors.Join(d.root.Rename(from, to), d.syncParent(to))
}

// Space returns the bytes that are free on the directory's disk, and its size.
func (d *Directory) Space() (freeBytes, sizeBytes int64) {
	var fileSystem syscall.Statfs_t
	if syscall.Statfs(d.root.Name(), &fileSystem) != nil {
		return 0, 0
	}
	block := uint64(fileSystem.Bsize)
	return int64(fileSystem.Bavail * block), int64(fileSystem.Blocks * block)
}

// OpenTemplate opens an instrument's template in the template directory.
func OpenTemplate(prefix, instrument string) (*os.File, error) {
	if strings.Contains(instrument, "/") || !filepath.IsLocal(instrument) {
		return nil, fmt.Errorf("instrument_name: %q is not the name of a directory", instrument)
	}
	file, err := os.OpenInRoot(prefix, filepath.Join(instrument, instrument+".hdf"))
	if err != nil {
		return nil, fmt.Errorf("instrument_name: no template in %s: %w", prefix, err)
	}
	return file, nil
}
