package schemas

import "nxwriter/internal/ndarray"

// Message is a decoded record of any schema: a list of timed samples. Its
// slices point into the record or into storage that the next Decode into the
// same Message reuses, so decoding does not allocate in the steady state.
type Message struct {
	// Times holds the time of each sample (value, frame or pulse) in ns since 1970.
	Times []int64
	// SharedTime says that distinct samples share one timestamp because they have
	// no individual ones, so equal values among them are not duplicates.
	SharedTime bool
	// ID is the producer's number for the message, if HasID: a frame's id, or the message_id of events.
	ID    int64
	HasID bool
	// Attributes are those of a frame, with one row each. Label holds the description.
	// Names are as the producer sent them: they may be empty, repeated or invalid in HDF5.
	Attributes []Field
	// Fields hold one row per sample; in the Events layout, one per event.
	// An optional field that the record lacks is omitted.
	Fields []Field
	// Starts, in the Events layout, gives each pulse's first event and then the
	// number of events: it begins at 0, never decreases, and is one longer than Times.
	Starts []int
	// Block locates a histogram's "histograms" and "errors" fields.
	Block Block
	// Parts, in the Bundle layout, are the logs that the record carries.
	Parts []Part
	// Absent names the logs that the record has a type for, but no sample of.
	Absent []string
	// Warning describes a problem of the record that cost no sample, or is empty.
	Warning string

	// Storage for what the record does not hold in the form that Fields need.
	lengths []int
	names   [][]byte
	text    []byte
}

// Span returns the times of the first and last samples, over all parts, or 0 and 0.
func (m *Message) Span() (first, last int64) {
	if len(m.Times) > 0 {
		return m.Times[0], m.Times[len(m.Times)-1]
	}
	for i := range m.Parts {
		from, to := m.Parts[i].Span()
		if last = max(last, to); i == 0 || from < first {
			first = from
		}
	}
	return first, last
}

// Field is one quantity of a message.
type Field struct {
	Name  []byte // the dataset that it goes to
	Type  ndarray.Type
	Shape []int  // of one row; empty for scalars
	Width int    // for ndarray.Text: bytes per element, shorter ones padded with zeros
	Data  []byte // exactly the rows, not necessarily aligned
	Gaps  bool   // ndarray.Missing stands for an absent element
	// Encoded says that Data is one row as a compressed HDF5 chunk, whose framing is not yet checked.
	Encoded bool

	// Descriptions that da00 and Arrow records may carry.
	Unit, Label, Source []byte
	Axes                [][]byte
}

// ElementSize is the bytes in one element.
func (f *Field) ElementSize() int {
	if f.Type == ndarray.Text {
		return f.Width
	}
	return f.Type.Size()
}

// RowSize is the bytes in one row.
func (f *Field) RowSize() int { return f.ElementSize() * ndarray.Count(f.Shape) }

// Block locates a part of a histogram within the full histogram. Offset plus the
// fields' Shape stays within Whole, and all three have the same rank.
type Block struct {
	Offset, Whole []int
	// Edges has the bin boundaries, Unit and Label of each axis, or is empty.
	// Name is unset, and Type is ndarray.Unknown for an axis without boundaries.
	Edges []Field
}

// Part is one log of a bundle, to be written in a group of that Name. Its
// Message has the single field "value".
type Part struct {
	Name string
	Message
}
