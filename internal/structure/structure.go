// Package structure parses the nexus_structure document. It reads both dialects
// into one tree in which defaults and aliases are resolved, and reports each
// problem with its line, JSON path and NeXus path.
package structure

import (
	"fmt"
	"iter"
	"path"
	"time"

	"nxwriter/internal/ndarray"
	"nxwriter/schemas"
)

// Structure is a parsed document.
type Structure struct {
	Root                            *Group
	TemplateVersion, DynamicVersion string
	// Problems is in document order. Invalid nodes are omitted from Root,
	// but a stream with an invalid setting is kept, with that setting's default.
	Problems []Problem
	// DroppedStreams has a message for each declared stream that is not in Root.
	// A job that runs with such a structure is incomplete.
	DroppedStreams []string
}

// Walk visits every group, parents first. The root's path is "/".
func (s *Structure) Walk(visit func(path string, g *Group)) {
	s.Root.walk("/", func(at string, g *Group) bool {
		visit(at, g)
		return true
	})
}

// Streams yields every stream, companions included, with the path of its group.
func (s *Structure) Streams() iter.Seq2[string, *Stream] {
	return func(yield func(string, *Stream) bool) {
		s.Root.walk("/", func(at string, g *Group) bool {
			for _, stream := range g.Streams {
				if !yield(at, stream) {
					return false
				}
			}
			return true
		})
	}
}

func (g *Group) walk(at string, visit func(string, *Group) bool) (more bool) {
	if !visit(at, g) {
		return false
	}
	for _, child := range g.Groups {
		if !child.walk(path.Join(at, child.Name), visit) {
			return false
		}
	}
	return true
}

// Severity determines the effect of a Problem on a command.
type Severity uint8

// The severities.
const (
	Advice  Severity = iota // shown only when a structure is checked
	Warning                 // goes into the answer and the file
	Fault                   // a node or setting was omitted; refuses a JSON command
	Fatal                   // refuses any command
)

// Problem is one finding in a document.
type Problem struct {
	Severity  Severity
	JSONPath  string // such as children[2].config.dtype
	NeXusPath string // of the node, or of the group of a stream; empty at the root
	Line      int    // from 1
	Message   string
	// Link is the path of the link, if the problem is that its target is not
	// declared. The link stays in its group, as a template may hold the target.
	Link string

	offset int // in the document
}

func (p Problem) Error() string {
	switch {
	case p.NeXusPath != "":
		return p.NeXusPath + ": " + p.JSONPath + ": " + p.Message
	case p.JSONPath != "":
		return p.JSONPath + ": " + p.Message
	case p.Severity == Fatal: // the document is not valid JSON, so there is no path
		return fmt.Sprintf("line %d: %s", p.Line, p.Message)
	default:
		return p.Message
	}
}

// Group is an HDF5 group. Names are valid HDF5 link names, and no two of its
// groups, datasets, links, resamples, run times and streams' datasets share one.
type Group struct {
	Name       string
	Attributes []ndarray.Attribute // with those that its streams add; no name twice
	Groups     []*Group
	Datasets   []*Dataset // with the constants and bin edges that its streams declare
	Streams    []*Stream  // each followed by its companions
	Links      []Link
	Resamples  []Resample
	RunTimes   []string // "start_time", "end_time"
}

// Dataset is a static dataset.
type Dataset struct {
	Name       string
	Value      ndarray.Array
	Attributes []ndarray.Attribute
}

// Link is a hard link to Target, a clean absolute path.
type Link struct {
	Name, Target string
}

// LastValue says how a stream finds its newest value from before the start.
type LastValue string

// The values of the key "last_value". ByDefault remains only in a stream whose Schema is nil.
const (
	ByDefault LastValue = ""
	Search    LastValue = "search"
	Compacted LastValue = "compacted"
	None      LastValue = "none"
)

// Compression is a stream's choice of compression.
type Compression string

// The values of the key "compression".
const (
	ServiceDefault Compression = ""
	Uncompressed   Compression = "none"
	Deflate        Compression = "deflate"
	BSLZ4          Compression = "bslz4"
	Zstd           Compression = "zstd"
)

// Stream is one source's messages of one schema, written into a group.
type Stream struct {
	Topic, Source string
	// Schema is nil for "module": "auto"; As resolves it.
	Schema *schemas.Schema
	// Companion marks a stream that is added implicitly, such as a log's alarms.
	Companion bool
	// OnDemand streams get their datasets only with their first message.
	OnDemand bool

	// Columns are the schema's, with the configured types, shapes and units;
	// for a data array, its variables. If a data array declares none, its messages define them.
	Columns []schemas.Column
	// Constants are a data array's datasets that its first message fills.
	Constants []schemas.Column
	// Fixed are the static datasets that messages may contradict: a data array's constants
	// with data, or a histogram's edges for each axis, which have no Name if none are given.
	Fixed []schemas.Column

	Chunk          int   // elements, or 0 for the writer's default
	CueInterval    int64 // as in schemas.Schema
	Statistics     bool
	LastValue      LastValue
	LastValueTopic string
	Compression    Compression
	TimeColumn     string
	// FrameEncoding is BSLZ4 if each frame arrives as a compressed chunk, and otherwise empty.
	// If it is set, Compression equals it, and Columns[0] has a type and a shape.
	FrameEncoding Compression

	Required   bool          // the job fails if the stream has no sample
	MaxSilence time.Duration // the job fails if the stream pauses for longer; 0 is no limit

	config *streamConfig
}
