// Package schemas defines the wire formats: the table of message schemas
// with their bounds checks and decoders, and the JSON Schemas of commands and
// reports.
package schemas

import "nxwriter/internal/ndarray"

// Layout is a way of arranging samples in a NeXus group. Many schemas share one.
type Layout uint8

// The layouts.
const (
	// Log has a time dataset, and a dataset per field with a row per sample.
	Log Layout = iota
	// Events has a row per pulse that indexes datasets with a row per event.
	Events
	// DataArray is a Log whose fields are named and described by the messages.
	DataArray
	// Histogram is a Log whose rows may arrive in blocks.
	Histogram
	// Bundle has a Log in a subgroup for each part of the messages.
	Bundle
)

// Values of Schema.CueInterval other than a count of rows or events.
const (
	NoCues         = 0  // the cue datasets do not exist
	CuesEmpty      = -1 // they exist, and stay empty unless the stream sets an interval
	CueEachMessage = -2
)

// Schema describes one kind of message and the datasets that it fills.
type Schema struct {
	// Name is the "module" that selects it. Two schemas may read the same
	// records, as f142's values and its alarms do: then their IDs are equal.
	Name    string
	ID      ID
	Aliases []string

	// Source returns a record's source name, checking only the bytes that
	// locate it. It does not allocate.
	Source func(record []byte) ([]byte, error)
	// Decode checks a whole record and fills m. It never panics.
	Decode func(record []byte, m *Message, in Context) error

	Layout      Layout
	Frames      bool     // a Log whose messages have a frame ID and Attributes
	Class       string   // the group's NX_class
	TimeName    string   // the dataset of sample times
	Columns     []Column // the other datasets
	Chunk       int      // default chunk, in bytes
	CueInterval int64
	Statistics  bool      // minimum_value, maximum_value and average_value
	LastValue   bool      // whether a stream starts with its last known value by default
	Companions  []*Schema // written beside it, from the same topic and source
}

// ID is a record's file identifier.
type ID [4]byte

// Context holds a decoder's inputs other than the record.
type Context struct {
	KafkaTime  int64  // ns since 1970
	TimeColumn string // the stream's time_column
	// EncodedFrame is the declared type and shape of the frames of a stream with frame_encoding, or nil.
	EncodedFrame *Column
}

// Column is a dataset that a field goes to.
type Column struct {
	Name string
	// Type is ndarray.Unknown where the stream's dtype, or else its first message,
	// decides. Fallback applies to a stream that has neither.
	Type, Fallback ndarray.Type
	Width          int // for ndarray.Text: the initial bytes per element
	// Shape is that of a row, and holds only if Shaped; otherwise the first
	// message decides. A stream that declares a dtype for a column with
	// ShapedByType makes it Shaped.
	Shape                []int
	Shaped, ShapedByType bool
	Attributes           []ndarray.Attribute
	// Optional columns exist only in streams that enable them.
	Optional bool
}
