package writer

import (
	"encoding/binary"
	"path"
	"slices"

	"nxwriter/internal/hdf5"
	"nxwriter/internal/ndarray"
)

const (
	// minPrototypeUses is the number of equal groups from which on a prototype pays off.
	minPrototypeUses = 4
	maxPrototypes    = 256
)

// prototypes creates streams' groups by copying, which takes half the time of creating each dataset.
// A prototype is an anonymous group with a group's declared columns and all its attributes but the source name.
type prototypes struct {
	file      *File
	useCounts map[string]int
	groups    map[string]hdf5.Object
	key       []byte
}

func newPrototypes(f *File) *prototypes {
	return &prototypes{file: f, useCounts: map[string]int{}, groups: map[string]hdf5.Object{}}
}

// copyGroup creates g with its declared columns and attributes, and reports false if no prototype applies.
func (p *prototypes) copyGroup(g *group, attributes []ndarray.Attribute) bool {
	f := p.file
	columns := slices.DeleteFunc(slices.Clone(g.columns), func(c *column) bool { return !c.hasLayout() })
	if len(columns) == 0 {
		return false
	}
	var common, individual []ndarray.Attribute
	for _, attribute := range attributes {
		if attribute.Name == "source" {
			individual = append(individual, attribute)
		} else {
			common = append(common, attribute)
		}
	}
	p.encodeKey(columns, common)
	prototype, exists := p.groups[string(p.key)]
	if !exists {
		if p.useCounts[string(p.key)]++; p.useCounts[string(p.key)] < minPrototypeUses || len(p.groups) == maxPrototypes {
			return false
		}
		prototype = p.create(columns, common)
	}
	f.runLibraryCall("create", g.path, func() error { return f.h5.Copy(g.path, prototype) })
	f.setAttributes(g.path, individual...)
	for _, c := range columns {
		c.exists = true
	}
	return true
}

func (p *prototypes) create(columns []*column, attributes []ndarray.Attribute) (prototype hdf5.Object) {
	p.file.runLibraryCall("create", "a prototype group", func() (err error) {
		if prototype, err = p.file.h5.CreateGroup("", true); err != nil {
			return err
		}
		p.groups[string(p.key)] = prototype
		for _, c := range columns {
			if err := c.createDataset(prototype, path.Base(c.path)); err != nil {
				return err
			}
		}
		return prototype.SetAttributes(attributes...)
	})
	return prototype
}

// close deletes the prototypes.
func (p *prototypes) close() {
	for _, prototype := range p.groups {
		p.file.setError("close", "a prototype group", prototype.Close())
	}
}

// encodeKey sets p.key to an unambiguous encoding of a prototype's contents.
func (p *prototypes) encodeKey(columns []*column, attributes []ndarray.Attribute) {
	p.key = p.key[:0]
	p.appendAttributes(attributes)
	for _, c := range columns {
		p.appendText(path.Base(c.path))
		p.appendInts(int(c.Type), c.Width, c.ChunkRows)
		p.appendInts(c.RowShape...)
		p.appendText(c.getCompressionName())
		p.appendAttributes(c.attributes)
	}
}

func (p *prototypes) appendAttributes(attributes []ndarray.Attribute) {
	p.appendInts(len(attributes))
	for _, a := range attributes {
		p.appendText(a.Name)
		p.appendInts(int(a.Value.Type), a.Value.Width, len(a.Value.Text))
		p.appendInts(a.Value.Shape...)
		p.appendText(string(a.Value.Data))
		for _, text := range a.Value.Text {
			p.appendText(text)
		}
	}
}

func (p *prototypes) appendInts(values ...int) {
	p.key = binary.AppendUvarint(p.key, uint64(len(values)))
	for _, value := range values {
		p.key = binary.AppendVarint(p.key, int64(value))
	}
}

func (p *prototypes) appendText(text string) {
	p.key = append(binary.AppendUvarint(p.key, uint64(len(text))), text...)
}
