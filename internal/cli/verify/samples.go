package verify

import (
	"path"
	"slices"
	"strings"

	"nxwriter/internal/hdf5"
	"nxwriter/internal/ndarray"
	"nxwriter/internal/protocol/report"
	"nxwriter/internal/structure"
	"nxwriter/schemas"
	"nxwriter/source"
	"nxwriter/writer"
	"nxwriter/writer/checksum"
	"nxwriter/writer/codec"
)

// streamSamples is a source.Sink that keeps the time and a checksum of each sample of the window.
type streamSamples struct {
	comparison *comparison
	path       string
	spec       *structure.Stream
	parts      map[string]*streamSamples
	partNames  []string

	timesNs  []int64
	datasets map[string]*datasetSamples // by field name; nil if the field cannot be compared
	// For alarms and connection states: the partition of the first one, and whether the
	// times that the writer gave to further ones may depend on when they arrived.
	statePartitionID *int32
	hasAssignedTimes bool
}

func newStreamSamples(c *comparison, stream report.Stream) *streamSamples {
	schema, _ := schemas.ByName(stream.Module) // nil for "auto"
	s := &streamSamples{comparison: c, path: stream.Path, spec: &structure.Stream{
		Topic: stream.Topic, Source: stream.Source, Schema: schema, Companion: stream.Companion, LastValue: structure.None, TimeColumn: stream.TimeColumn,
	}}
	if stream.FrameEncoding != "" {
		if frames := s.findDataset("value"); frames != nil {
			s.spec.FrameEncoding = structure.Compression(stream.FrameEncoding)
			s.spec.Columns = []schemas.Column{{Name: "value", Type: frames.element.Type, Shape: frames.rowShape, Shaped: true}}
		}
	}
	return s
}

func (s *streamSamples) Path() string                     { return s.path }
func (s *streamSamples) Spec() *structure.Stream          { return s.spec }
func (s *streamSamples) SetSchema(schema *schemas.Schema) { s.spec.Schema = schema }

// Samples outside the window are not compared.
func (*streamSamples) WriteInitialValue(*schemas.Message, int) error         { return nil }
func (*streamSamples) HoldConstants(*schemas.Message, int64, bool)           {}
func (*streamSamples) WriteMisdated(*schemas.Message, int, int, int64) error { return nil }
func (*streamSamples) Counts() writer.Counts                                 { return writer.Counts{} }
func (*streamSamples) Latest() string                                        { return "" }

func (s *streamSamples) Part(name string) (source.Sink, error) {
	part := &streamSamples{comparison: s.comparison, path: path.Join(s.path, name), spec: s.spec}
	for _, candidate := range listCandidateNames(name) {
		if candidatePath := path.Join(s.path, candidate); !slices.Contains(s.partNames, candidate) && s.comparison.file.Has(path.Join(candidatePath, s.spec.Schema.TimeName)) {
			name, part.path = candidate, candidatePath
			break
		}
	}
	if s.parts == nil {
		s.parts = map[string]*streamSamples{}
	}
	s.parts[name], s.partNames = part, append(s.partNames, name)
	return part, nil
}

// listCandidateNames returns the names that the writer may give to a field or a part.
func listCandidateNames(name string) []string {
	name = writer.SanitizeName(name)
	return []string{name + "_by_row", name, name + "_", "_" + name, name + "__"}
}

func (s *streamSamples) Write(message *schemas.Message, first, end int) error {
	if source.IsStateSchema(s.spec.Schema) && !s.isStateComparable(message.Times[first]) {
		return nil
	}
	s.timesNs = append(s.timesNs, message.Times[first:end]...)
	s.comparison.sampleCount += int64(end - first)
	for _, field := range message.Fields {
		isHistogram := s.spec.Schema.Layout == schemas.Histogram
		if isHistogram && field.Type == ndarray.Text { // the blocks of one row may differ in their info
			continue
		}
		dataset := s.getDataset(&field)
		if dataset == nil {
			continue
		}
		if field.Encoded {
			frame := make([]byte, field.RowSize())
			if err := codec.BSLZ4.Decode(frame, field.Data, field.ElementSize()); err != nil {
				return err
			}
			field.Data = frame
		}
		regionIndex, rowBytes := dataset.internRegion(message.Block.Offset, field.Shape), field.RowSize()
		for i := first; i < end; i++ {
			firstRow, endRow := i, i+1
			if len(message.Starts) > 0 {
				firstRow, endRow = message.Starts[i], message.Starts[i+1]
			}
			crc := checksum.Of(dataset.convertElements(&field, field.Data[firstRow*rowBytes:endRow*rowBytes]))
			dataset.samples = append(dataset.samples, sample{timeNs: message.Times[i], regionIndex: regionIndex, crc: crc})
		}
	}
	return nil
}

// isStateComparable reports whether the writer has stored an alarm or connection state of the window under its own time.
func (s *streamSamples) isStateComparable(timeNs int64) bool {
	c := s.comparison
	if s.statePartitionID == nil {
		s.statePartitionID = new(c.partitionID)
	}
	isInterleaved := *s.statePartitionID != c.partitionID
	if isInterleaved {
		c.sampleCount -= int64(len(s.timesNs))
		s.timesNs, s.datasets = nil, nil
	}
	if !s.hasAssignedTimes && (isInterleaved || timeNs != c.firstSampleNs) {
		s.hasAssignedTimes = true
		s.addUncompared(s.spec.Schema.TimeName, "the times of these states depend on their order of arrival")
	}
	return !s.hasAssignedTimes && timeNs <= c.window.Stop
}

func (s *streamSamples) addUncompared(name, reason string) {
	s.comparison.uncomparedPaths[reason] = append(s.comparison.uncomparedPaths[reason], path.Join(s.path, name))
}

// getDataset returns the dataset that holds a field's values, or nil if there is none to compare.
func (s *streamSamples) getDataset(field *schemas.Field) *datasetSamples {
	dataset := s.getDatasetByName(string(field.Name))
	if dataset != nil && field.Type == ndarray.Text && dataset.element.Type != ndarray.Text && dataset.element.Type != ndarray.Unknown {
		return s.getDatasetByName(path.Base(dataset.path) + "_text")
	}
	return dataset
}

func (s *streamSamples) getDatasetByName(name string) *datasetSamples {
	dataset, isKnown := s.datasets[name]
	if isKnown {
		return dataset
	}
	dataset = s.findDataset(name)
	columns := s.spec.Schema.Columns
	switch index := slices.IndexFunc(columns, func(c schemas.Column) bool { return c.Name == name }); {
	case dataset != nil, index >= 0 && columns[index].Optional:
	case index >= 0 && s.spec.Schema.Layout != schemas.DataArray || strings.HasSuffix(name, "_text") && s.spec.Schema.Layout == schemas.Log:
		dataset = &datasetSamples{path: path.Join(s.path, name)} // no sample will be found in it
	default:
		s.addUncompared(name, "the file has them as a constant, or its structure omits them")
	}
	if s.datasets == nil {
		s.datasets = map[string]*datasetSamples{}
	}
	s.datasets[name] = dataset
	return dataset
}

// listFieldGroups returns the stream's group and the one that the writer may have moved variables to.
func (s *streamSamples) listFieldGroups() []string {
	paths := []string{s.path}
	_ = s.comparison.withObject(s.path, func(group hdf5.Object) error { // the attribute is optional
		value, err := group.Attribute("nxwriter_variables")
		paths = append(paths, value.Text...)
		return err
	})
	return paths
}

// findDataset returns the dataset with rows that the writer made for a field, or nil.
func (s *streamSamples) findDataset(name string) *datasetSamples {
	var candidatePaths []string
	for _, groupPath := range s.listFieldGroups() {
		for _, candidate := range listCandidateNames(name) {
			candidatePaths = append(candidatePaths, path.Join(groupPath, candidate))
		}
	}
	for _, candidatePath := range candidatePaths {
		dataset, hasRows := datasetSamples{path: candidatePath, hasFrames: s.spec.Schema.Frames}, false
		if path.Base(candidatePath) == s.spec.Schema.TimeName || !s.comparison.file.Has(dataset.path) {
			continue
		}
		_ = s.comparison.withObject(dataset.path, func(object hdf5.Object) (err error) { // checkDatasets has reported any error
			var shape []int
			if dataset.element, shape, err = object.Describe(); err != nil || len(shape) == 0 {
				return err
			}
			_, isUnlimited, err := object.Extent()
			dataset.rowShape, hasRows = shape[1:], isUnlimited || object.IsVirtual()
			return err
		})
		if hasRows {
			return &dataset
		}
	}
	return nil
}
