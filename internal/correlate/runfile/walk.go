package runfile

import (
	"slices"
	"strings"

	"nxwriter/internal/hdf5"
)

// warnFunc records a warning for the user.
type warnFunc func(format string, args ...any)

// walker visits each group of a file once, however many links lead to it.
type walker struct {
	file           *hdf5.File
	warn           warnFunc
	indexByAddress map[uint64]int // the index in paths, or notALog
	// paths has those of each log, the canonical one first.
	paths     [][]string
	softLinks []string // resolved after the hard links have named every group
}

const notALog = -1

// findLogGroups returns the paths of each NXlog, sorted by the first.
func findLogGroups(file *hdf5.File, warn warnFunc) ([][]string, error) {
	w := walker{file: file, warn: warn, indexByAddress: map[uint64]int{}}
	if err := w.visitGroup("/"); err != nil {
		return nil, err
	}
	for _, path := range w.softLinks {
		if address, err := w.readAddress(path); err == nil { // a dangling link is ignored
			w.addAlias(address, path)
		}
	}
	slices.SortFunc(w.paths, func(a, b []string) int { return strings.Compare(a[0], b[0]) })
	return w.paths, nil
}

func (w *walker) visitGroup(path string) error {
	canonicalPath, children, isLog, err := w.registerGroup(path)
	if err != nil {
		return err
	}
	for _, name := range children {
		child := strings.TrimSuffix(canonicalPath, "/") + "/" + name
		kind, err := w.file.LinkKind(child)
		switch {
		case err != nil:
		case kind == hdf5.HardLink:
			err = w.visitGroup(child)
		case kind == hdf5.SoftLink:
			w.softLinks = append(w.softLinks, child)
		case isLog && (name == "time" || name == "value"): // followed when the log is read
		default:
			w.warn("%s: not searched for logs, because it is an external link", child)
		}
		if err != nil {
			w.warn("%s: not searched for logs: %v", child, err)
		}
	}
	return nil
}

// registerGroup records a group and, if it is new, returns its canonical path and its children.
func (w *walker) registerGroup(path string) (canonicalPath string, children []string, isLog bool, _ error) {
	group, err := w.file.Open(path)
	if err != nil {
		return "", nil, false, err
	}
	defer group.Close()
	if !group.IsGroup() {
		return "", nil, false, nil
	}
	address, err := group.Address()
	if err != nil || w.addAlias(address, path) {
		return "", nil, false, err
	}
	canonicalPath = path
	// NeXus names the original of a linked group in its "target".
	if target := readTextAttribute(group, "target"); strings.HasPrefix(target, "/") {
		if original, err := w.readAddress(target); err == nil && original == address {
			canonicalPath = target
		}
	}
	w.indexByAddress[address] = notALog
	if isLog = readTextAttribute(group, "NX_class") == "NXlog"; isLog {
		w.indexByAddress[address], w.paths = len(w.paths), append(w.paths, []string{canonicalPath, path})
	}
	children, err = group.Children()
	return canonicalPath, children, isLog, err
}

// addAlias records another path to a group, and reports whether it is known.
func (w *walker) addAlias(address uint64, path string) bool {
	i, known := w.indexByAddress[address]
	if known && i != notALog {
		w.paths[i] = append(w.paths[i], path)
	}
	return known
}

func (w *walker) readAddress(path string) (uint64, error) {
	object, err := w.file.Open(path)
	if err != nil {
		return 0, err
	}
	defer object.Close()
	return object.Address()
}
