package writer

import (
	"math"
	"path"
	"slices"
	"strings"

	"nxwriter/internal/hdf5"
	"nxwriter/internal/ndarray"
	"nxwriter/writer/codec"
)

// group is a NeXus group that streams write into.
type group struct {
	file    *File
	path    string
	columns []*column
	// misdatedGroup holds the misdated samples of this group's streams; nil without any.
	misdatedGroup *group
}

// registerColumn adds a column that has no layout yet.
func (g *group) registerColumn(name string, attributes ...ndarray.Attribute) *column {
	c := &column{file: g.file, group: g, path: path.Join(g.path, name), attributes: attributes}
	g.columns, g.file.allColumns = append(g.columns, c), append(g.file.allColumns, c)
	return c
}

// setLayout gives a column its layout. In a live file, the next createPending creates its dataset.
func (c *column) setLayout(layout hdf5.DatasetLayout) {
	isPending := c.hasLayout() && !c.exists
	c.assignLayout(layout)
	if c.exists = false; c.file.isLive && !isPending {
		c.file.pending.columns = append(c.file.pending.columns, c)
	}
}

// createDeclaredColumns creates the datasets whose layout the structure determines.
func (g *group) createDeclaredColumns() {
	f := g.file
	for _, c := range g.columns {
		if c.hasLayout() {
			c.exists = f.runLibraryCall("create", c.path, func() error { return c.createDataset(f.h5.Object, c.path) })
		}
	}
}

func (c *column) createDataset(location hdf5.Object, datasetPath string) error {
	dataset, err := location.CreateExtendibleDataset(datasetPath, c.DatasetLayout)
	return closeAfter(dataset.Object, err)(newAttributeSetter(c.attributes))
}

const maxNameBytes = 200

// SanitizeName truncates a name from a message, and replaces the bytes that HDF5 does not allow in one.
func SanitizeName(name string) string {
	return strings.NewReplacer("/", "_", "\x00", "_").Replace(strings.ToValidUTF8(name[:min(len(name), maxNameBytes)], "_"))
}

// getUnusedName converts a name from a message to a valid HDF5 name that no other member of the group has.
func (g *group) getUnusedName(name string) string {
	name = SanitizeName(name)
	for name == "" || name == "." || name == ".." || g.isPathUsed(path.Join(g.path, name)) {
		name += "_"
	}
	return name
}

func (g *group) isPathUsed(memberPath string) bool {
	f := g.file
	if slices.ContainsFunc(g.columns, func(c *column) bool { return c.path == memberPath }) ||
		slices.ContainsFunc(f.pending.groups, func(d objectSpec) bool { return d.path == memberPath }) {
		return true
	}
	return f.exists(memberPath)
}

// Chunk sizes in bytes.
const (
	smallChunkBytes         = 2 << 10
	largeChunkBytes         = 256 << 10
	minCompressedChunkBytes = 32 << 10
)

// newChunkedLayout returns the layout with chunks of about chunkBytes. compression may be nil.
func newChunkedLayout(element hdf5.Element, rowShape []int, chunkBytes int, compression codec.Codec) hdf5.DatasetLayout {
	layout := hdf5.DatasetLayout{Element: element, RowShape: slices.Clone(rowShape), Filters: getFilters(compression, element)}
	if compression != nil {
		chunkBytes = max(chunkBytes, minCompressedChunkBytes)
	}
	layout.ChunkRows = max(1, min(chunkBytes, math.MaxInt32)/layout.RowBytes())
	return layout
}
