package writer

import (
	"path"
	"slices"

	"nxwriter/internal/hdf5"
)

// In SWMR mode the library can safely change an object header only while it fits in one chunk.
// This file leaves SWMR mode for the duration of any other change.

// referenceCountBytes is the size of the header message that an object gains with its second link.
const referenceCountBytes = 16

// headerGrowth is an upper bound of the bytes that a change adds to each object header, by path.
type headerGrowth map[string]int

func (g headerGrowth) addLink(linkPath string) {
	g[path.Dir(linkPath)] += 24 + len(path.Base(linkPath))
}

// addUnlinking takes all paths of one object. hdf5.Object.Unlink raises its reference count.
func (g headerGrowth) addUnlinking(linkPaths []string) {
	g[linkPaths[0]] += referenceCountBytes
	for _, linkPath := range linkPaths {
		g[path.Dir(linkPath)] += 0
	}
}

// prepareHeaders returns the function to call after the change. If a header lacks space,
// the file is not in SWMR mode until then, and all its open objects are closed.
func (f *File) prepareHeaders(growth headerGrowth) (finish func()) {
	if !f.isSWMR() || f.hasHeaderSpace(growth) {
		return func() {}
	}
	f.stopSWMR()
	return f.startSWMR
}

func (f *File) isSWMR() bool { return f.err == nil && f.h5.IsSWMR() }

func (f *File) startSWMR() {
	f.closeColumns()
	f.isLive = f.runLibraryCall("open", "the file to readers", func() error { return f.h5.StartSWMR() })
}

// stopSWMR reopens the file, which is the library's only way to leave SWMR mode. No reader
// can open the file if the storage is flushed before the next startSWMR or the close.
func (f *File) stopSWMR() {
	if !f.isSWMR() {
		return
	}
	f.runLibraryCall("reopen", "the file", func() (err error) {
		f.closeColumns()
		if err = f.h5.Reopen(); err != nil {
			f.h5 = nil
		}
		return err
	})
}

func (f *File) hasHeaderSpace(growth headerGrowth) bool {
	for objectPath, neededBytes := range growth {
		freeBytes := neededBytes // an object that is yet to be created has enough
		if f.exists(objectPath) {
			f.withObject("examine", objectPath, func(o hdf5.Object) (err error) {
				freeBytes, err = o.HeaderFreeBytes()
				return err
			})
		}
		if freeBytes < neededBytes {
			return false
		}
	}
	return true
}

// estimateGrowth covers the creation of pending objects, but not of the links that they enable.
func (f *File) estimateGrowth(pending pendingObjects) headerGrowth {
	growth := headerGrowth{}
	if !f.isSWMR() {
		return growth
	}
	for _, spec := range slices.Concat(pending.groups, pending.values) {
		growth.addLink(spec.path)
	}
	for _, c := range pending.columns {
		if growth.addLink(c.path); f.exists(c.path) {
			growth.addUnlinking(f.listLinkPaths(c.path))
		}
	}
	for _, spec := range pending.attributes {
		if !f.exists(spec.path) {
			continue
		}
		f.withObject("examine", spec.path, func(o hdf5.Object) error {
			for _, attribute := range selectUnsetAttributes(o, spec.attributes) {
				growth[spec.path] += 16 + len(attribute.Name) + estimateBytes(attribute.Value, nil)
			}
			return nil
		})
	}
	return growth
}
