package writer

import (
	"errors"
	"slices"

	"nxwriter/internal/hdf5"
	"nxwriter/internal/ndarray"
)

// pendingObjects are those that messages require in a live file. They are created
// in batches, because each batch costs two flushes of the library's cache.
type pendingObjects struct {
	groups     []objectSpec
	attributes []objectSpec // of existing objects; an attribute that has a value keeps it
	values     []objectSpec
	columns    []*column
}

// objectSpec describes a group, a dataset of fixed size, or only attributes.
type objectSpec struct {
	path       string
	value      ndarray.Array
	attributes []ndarray.Attribute
}

func (p *pendingObjects) isEmpty() bool {
	return len(p.groups)+len(p.attributes)+len(p.values)+len(p.columns) == 0
}

// createPending creates the pending objects. SWMR does not officially support new datasets, but
// live readers see a consistent file if each dataset is flushed before it is linked.
func (f *File) createPending() {
	if f.pending.isEmpty() {
		return
	}
	pending := f.pending
	f.pending = pendingObjects{}
	defer f.prepareHeaders(f.estimateGrowth(pending))()
	for _, spec := range pending.groups {
		if !f.exists(spec.path) {
			f.createGroup(spec.path, true, spec.attributes...)
		}
	}
	for _, spec := range pending.attributes {
		f.withObject("set attributes of", spec.path, func(o hdf5.Object) error {
			return o.SetAttributes(selectUnsetAttributes(o, spec.attributes)...)
		})
	}
	datasets := anonymousDatasets{file: f}
	for _, spec := range pending.values {
		if !f.exists(spec.path) {
			f.trackValue(spec.path, spec.value)
			datasets.add(spec, func() (hdf5.Object, error) { return f.h5.CreateValue("", spec.value) })
		}
	}
	for _, c := range pending.columns {
		if f.exists(c.path) { // it had another layout
			f.unlink(c.path)
		}
		var mappings []hdf5.Mapping
		if c.virtual != nil {
			mappings = f.nestMappings(c)
		}
		datasets.add(objectSpec{path: c.path, attributes: c.attributes}, func() (hdf5.Object, error) {
			if v := c.virtual; v != nil {
				return f.h5.CreateVirtual("", c.Element, c.RowShape, v.rowCount, mappings)
			}
			dataset, err := f.h5.CreateExtendibleDataset("", c.DatasetLayout)
			return dataset.Object, err
		})
		c.exists = f.err == nil
	}
	datasets.linkAll()
	f.createLinks()
	f.flushMetadata()
}

// anonymousDatasets are created, and wait for their links.
type anonymousDatasets struct {
	file     *File
	datasets []hdf5.Object
	paths    []string
}

func (a *anonymousDatasets) add(spec objectSpec, create func() (hdf5.Object, error)) {
	a.file.runLibraryCall("create", spec.path, func() error {
		dataset, err := create()
		if err != nil {
			return err
		}
		a.datasets, a.paths = append(a.datasets, dataset), append(a.paths, spec.path)
		return dataset.SetAttributes(spec.attributes...)
	})
	if len(a.datasets) == maxAllocationsPerFlush {
		a.linkAll()
	}
}

func (a *anonymousDatasets) linkAll() {
	f := a.file
	f.flushMetadata()
	for i, dataset := range a.datasets {
		f.runLibraryCall("link", a.paths[i], func() error { return errors.Join(f.h5.Link(a.paths[i], dataset), dataset.Close()) })
	}
	a.datasets, a.paths = a.datasets[:0], a.paths[:0]
}

// selectUnsetAttributes returns the attributes that the object lacks or has as empty text. Of two with one name, the first counts.
func selectUnsetAttributes(o hdf5.Object, attributes []ndarray.Attribute) (unset []ndarray.Attribute) {
	for _, attribute := range attributes {
		if slices.ContainsFunc(unset, func(a ndarray.Attribute) bool { return a.Name == attribute.Name }) {
			continue
		}
		if o.HasAttribute(attribute.Name) {
			if current, _ := o.Attribute(attribute.Name); !slices.Equal(current.Text, []string{""}) {
				continue
			}
		}
		unset = append(unset, attribute)
	}
	return unset
}
