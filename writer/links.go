package writer

import (
	"slices"

	"nxwriter/internal/hdf5"
)

// link is a hard link that is created once its target exists.
type link struct {
	path, target string
	isCreated    bool
}

// HasLink reports whether the link at path has been created.
func (f *File) HasLink(path string) bool { return f.exists(path) }

// createLinks creates the links whose targets exist by now, also through other links.
func (f *File) createLinks() {
	for f.err == nil {
		var ready []*link
		for i := range f.links {
			l := &f.links[i]
			if l.isCreated = l.isCreated || f.exists(l.path); !l.isCreated && f.exists(l.target) {
				ready = append(ready, l)
			}
		}
		if len(ready) == 0 {
			return
		}
		f.createLink(ready...)
	}
}

func (f *File) createLink(links ...*link) {
	growth := headerGrowth{}
	for _, l := range links {
		growth.addLink(l.path)
		growth[l.target] += referenceCountBytes
	}
	defer f.prepareHeaders(growth)()
	for _, l := range links {
		l.isCreated = f.exists(l.path) || f.withObject("link to", l.target, func(target hdf5.Object) error { return f.h5.Link(l.path, target) })
	}
}

// listLinkPaths returns datasetPath, followed by the paths of the links to that dataset.
func (f *File) listLinkPaths(datasetPath string) []string {
	getAddress := func(path string) (address uint64) {
		f.withObject("find", path, func(o hdf5.Object) (err error) {
			address, err = o.Address()
			return err
		})
		return address
	}
	address, paths := getAddress(datasetPath), []string{datasetPath}
	for _, l := range f.links {
		if l.isCreated && getAddress(l.path) == address {
			paths = append(paths, l.path)
		}
	}
	return paths
}

// unlink removes a dataset and the links to it. createLinks points them at its replacement.
func (f *File) unlink(datasetPath string) {
	paths := f.listLinkPaths(datasetPath)
	for i := range f.links {
		f.links[i].isCreated = f.links[i].isCreated && !slices.Contains(paths, f.links[i].path)
	}
	for _, path := range slices.Backward(paths) {
		f.runLibraryCall("unlink", path, func() error { return f.h5.Unlink(path) })
	}
}
