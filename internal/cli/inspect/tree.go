package inspect

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"nxwriter/internal/hdf5"
	"nxwriter/internal/ndarray"
	"nxwriter/internal/protocol/report"
	"nxwriter/writer"
)

const (
	maxShownElementCount = 4
	// unsupportedTypeName is the type of elements that are neither numbers nor text, as other programs may write.
	unsupportedTypeName = "other"
)

// The values of Node.Kind.
const (
	Group   = "group"
	Dataset = "dataset"
	Link    = "link"
)

// Node is a group, a dataset or a link. Values are text, so that NaN and 64-bit integers survive JSON.
type Node struct {
	Name       string            `json:"name"`
	Kind       string            `json:"kind"`
	Attributes map[string]string `json:"attributes,omitempty"`
	Children   []*Node           `json:"children,omitempty"`
	Type       string            `json:"type,omitzero"`
	Shape      []int             `json:"shape,omitempty"`
	Value      string            `json:"value,omitempty"` // of a small dataset
	// Target is the first path at which a hard link's object was found. Soft and external links are not followed.
	Target string `json:"target,omitempty"`
	Error  string `json:"error,omitempty"`

	Path      string `json:"-"`
	Address   uint64 `json:"-"`
	SizeBytes int64  `json:"-"` // of a dataset's elements, with at least 1 for each
	IsVirtual bool   `json:"-"`
}

// All yields the node and its descendants, depth first.
func (n *Node) All(yield func(*Node) bool) { n.walk(yield) }

func (n *Node) walk(yield func(*Node) bool) bool {
	return yield(n) && !slices.ContainsFunc(n.Children, func(child *Node) bool { return !child.walk(yield) })
}

type treeReader struct {
	*File
	h5             *hdf5.File
	pathsByAddress map[uint64]string
}

// readNode continues after an error, so that the rest of a damaged file is shown.
func (r *treeReader) readNode(objectPath string) *Node {
	node := &Node{Name: path.Base(objectPath), Kind: Link, Path: objectPath}
	childNames, err := r.describeObject(node)
	if err != nil {
		node.Error = err.Error()
		r.UnreadableCount++
	}
	for _, name := range childNames {
		node.Children = append(node.Children, r.readNode(path.Join(objectPath, name)))
	}
	return node
}

// describeObject fills node, and lists the children of a group that has not been visited before.
func (r *treeReader) describeObject(node *Node) (childNames []string, err error) {
	if node.Path != "/" {
		if kind, err := r.h5.LinkKind(node.Path); err != nil || kind != hdf5.HardLink {
			return nil, err
		}
	}
	object, err := r.h5.Open(node.Path)
	if err != nil {
		return nil, err
	}
	defer object.Close()
	node.Address, err = object.Address()
	if node.Target = r.pathsByAddress[node.Address]; err != nil || node.Target != "" {
		return nil, err
	}
	r.pathsByAddress[node.Address] = node.Path
	if node.Attributes, err = readAttributes(object); err != nil {
		return nil, err
	}
	if object.IsGroup() {
		node.Kind = Group
		childNames, err = object.Children()
		// The default plot comes last, so that its datasets are shown as links and not the streams'.
		if i := slices.Index(childNames, writer.PlotGroupName); i >= 0 {
			childNames = append(slices.Delete(childNames, i, i+1), writer.PlotGroupName)
		}
		return childNames, err
	}
	node.Kind = Dataset
	return nil, r.describeDataset(object, node)
}

func (r *treeReader) describeDataset(dataset hdf5.Object, node *Node) error {
	element, shape, err := dataset.Describe()
	if err != nil {
		return err
	}
	elementCount := ndarray.Count(shape)
	node.Type, node.Shape, node.SizeBytes = element.Type.String(), shape, int64(elementCount)*int64(max(1, element.Size()))
	if node.IsVirtual = dataset.IsVirtual(); node.IsVirtual {
		return r.addVirtualSources(dataset, node.Path)
	}
	if element.Type == ndarray.Unknown {
		node.Type = unsupportedTypeName
		return nil
	}
	if elementCount == 0 || elementCount > maxShownElementCount {
		return nil
	}
	value := ndarray.Array{Type: element.Type, Shape: shape}
	if len(shape) > 0 && element.Type != ndarray.Text { // the library may lack its filter
		err = writer.ScanDataset(dataset, func(rows []byte) error {
			value.Data = append(value.Data, rows...)
			return nil
		})
	} else {
		value, err = dataset.Value()
	}
	if err != nil {
		return err
	}
	node.Value = formatArray(value)
	if strings.HasSuffix(strings.TrimRight(path.Dir(node.Path), "_"), "/"+writer.ReportName) && node.Name == "data" {
		if finalReport := new(report.Finished); report.Unmarshal([]byte(node.Value), finalReport) == nil && finalReport.Type == report.TypeFinished {
			r.Report, node.Value = finalReport, ""
		}
	}
	return nil
}

func (r *treeReader) addVirtualSources(dataset hdf5.Object, datasetPath string) error {
	sources, err := dataset.VirtualSources()
	isAdded := map[string]bool{".": true}
	for _, source := range sources {
		if !isAdded[source.File] {
			filePath := ResolveDataFile(r.Path, source.File)
			isAdded[source.File], r.VirtualDatasets[filePath] = true, append(r.VirtualDatasets[filePath], datasetPath)
		}
	}
	return err
}

func readAttributes(object hdf5.Object) (map[string]string, error) {
	names, err := object.Attributes()
	values := map[string]string{}
	for _, name := range names {
		switch value, err := object.Attribute(name); {
		case errors.Is(err, hdf5.ErrUnsupportedType):
			values[name] = "(" + unsupportedTypeName + ")"
		case err != nil:
			return nil, fmt.Errorf("attribute %s: %w", name, err)
		default:
			values[name] = formatArray(value)
		}
	}
	return values, err
}

func formatArray(array ndarray.Array) string {
	var elements []string
	for i := range min(array.Len(), maxShownElementCount) {
		if array.Type == ndarray.Text {
			elements = append(elements, array.Text[i])
		} else {
			elements = append(elements, array.At(i).String())
		}
	}
	if array.Len() > maxShownElementCount {
		elements = append(elements, "…")
	}
	if len(elements) == 1 {
		return elements[0]
	}
	return "[" + strings.Join(elements, ", ") + "]"
}
