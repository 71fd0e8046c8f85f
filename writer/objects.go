package writer

import (
	"errors"
	"path"

	"nxwriter/internal/hdf5"
	"nxwriter/internal/ndarray"
)

// This file has the operations on whole HDF5 objects that the layouts need.

func (c *column) rename(newPath string) {
	c.close()
	c.file.moveDataset(c.path, newPath)
	c.path = newPath
}

func (c *column) remove() {
	c.file.createPending() // the dataset may be pending
	c.markRemoved()
	c.file.remove(c.path)
}

// moveDataset keeps the structure's links to the dataset.
func (f *File) moveDataset(oldPath, newPath string) {
	f.createLink(&link{path: newPath, target: oldPath})
	for i := range f.links {
		if f.links[i].target == oldPath {
			f.links[i].target = newPath
		}
	}
	change := headerGrowth{}
	change.addUnlinking([]string{oldPath, newPath})
	defer f.prepareHeaders(change)()
	f.runLibraryCall("unlink", oldPath, func() error { return f.h5.Unlink(oldPath) })
}

// remove unlinks an object, and the links to it, from a live file.
func (f *File) remove(objectPath string) {
	change := headerGrowth{}
	change.addUnlinking(f.listLinkPaths(objectPath))
	defer f.prepareHeaders(change)()
	f.unlink(objectPath)
}

// addLink adds a hard link, which the next publish or makeLinks creates once its target exists.
func (f *File) addLink(linkPath, target string) {
	f.links = append(f.links, link{path: linkPath, target: target})
}

// readValue returns an empty array for a dataset that is neither numbers nor text, as a template may have.
func (f *File) readValue(datasetPath string) (value ndarray.Array) {
	f.withObject("read", datasetPath, func(o hdf5.Object) (err error) {
		value, err = o.Value()
		return ignoreUnsupportedType(err)
	})
	return value
}

func ignoreUnsupportedType(err error) error {
	if errors.Is(err, hdf5.ErrUnsupportedType) {
		return nil
	}
	return err
}

// readAttributes omits those that are neither numbers nor text.
func (f *File) readAttributes(objectPath string) (attributes []ndarray.Attribute) {
	f.withObject("read the attributes of", objectPath, func(o hdf5.Object) (err error) {
		attributes, err = readObjectAttributes(o)
		return err
	})
	return attributes
}

func readObjectAttributes(o hdf5.Object) (attributes []ndarray.Attribute, err error) {
	names, err := o.Attributes()
	for _, name := range names {
		value, readErr := o.Attribute(name)
		if err = errors.Join(err, ignoreUnsupportedType(readErr)); readErr == nil {
			attributes = append(attributes, ndarray.Attribute{Name: name, Value: value})
		}
	}
	return attributes, err
}

// replaceAttributes sets attributes of existing objects, whether or not they have a value.
func (f *File) replaceAttributes(objects ...objectSpec) {
	change := headerGrowth{}
	for _, d := range objects {
		for _, a := range d.attributes {
			change[d.path] += 64 + len(a.Name) + estimateBytes(a.Value, nil)
		}
	}
	defer f.prepareHeaders(change)()
	for _, d := range objects {
		f.setAttributes(d.path, d.attributes...)
	}
}

type datasetInfo struct {
	name        string
	elementType ndarray.Type
	shape       []int
	attributes  []ndarray.Attribute
}

// listDatasets describes a group's datasets of numbers or text, in the order of their names.
func (f *File) listDatasets(groupPath string) (datasets []datasetInfo) {
	var names []string
	f.withObject("list", groupPath, func(o hdf5.Object) (err error) {
		names, err = o.Children()
		return err
	})
	for _, name := range names {
		if !f.exists(path.Join(groupPath, name)) { // a template's dangling link
			continue
		}
		f.withObject("examine", path.Join(groupPath, name), func(o hdf5.Object) error {
			if o.IsGroup() {
				return nil
			}
			element, shape, err := o.Describe()
			if err != nil {
				return ignoreUnsupportedType(err)
			}
			attributes, err := readObjectAttributes(o)
			datasets = append(datasets, datasetInfo{name, element.Type, shape, attributes})
			return err
		})
	}
	return datasets
}
