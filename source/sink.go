package source

import (
	"nxwriter/internal/structure"
	"nxwriter/schemas"
	"nxwriter/writer"
)

// Sink stores the samples of one stream.
//
// A Source calls its Sink from one goroutine at a time. A message is valid only during the call.
// A method that returns an error has stored none of the samples, and the Sink remains usable.
// Samples come in arrival order. At the close, the Sink sorts them by time, drops those after the
// final stop, and drops a log sample that equals the previous sample of the same time.
type Sink interface {
	// Path returns the path of the stream's group.
	Path() string
	// Spec returns the stream's configuration. Its Schema is nil for "auto" until SetSchema.
	Spec() *structure.Stream
	// SetSchema resolves an "auto" stream. It is called at most once, before any sample.
	SetSchema(schema *schemas.Schema)
	// Part returns the Sink of one log of a bundle, and creates it if needed.
	Part(name string) (Sink, error)

	// Write stores the samples from index first up to end.
	Write(message *schemas.Message, first, end int) error
	// WriteInitialValue stores a sample from before the start. It replaces that of any earlier call.
	WriteInitialValue(message *schemas.Message, index int) error
	// HoldConstants retains the constants or histogram edges of a message from before the start,
	// if timeNs is the newest so far. isLaterArrival breaks a tie.
	HoldConstants(message *schemas.Message, timeNs int64, isLaterArrival bool)
	// WriteMisdated stores samples apart from the stream. At the close, the Sink drops those whose
	// kafkaTimeNs is after the final stop, or whose own time is inside the final window.
	WriteMisdated(message *schemas.Message, first, end int, kafkaTimeNs int64) error

	// Counts returns what the Sink has stored, without its parts.
	Counts() writer.Counts
	// Latest returns the last sample as a short text.
	Latest() string
}

// NewWriterSink returns the Sink that writes to a stream of a file.
func NewWriterSink(stream *writer.StreamWriter) Sink { return writerSink{stream} }

type writerSink struct{ *writer.StreamWriter }

func (s writerSink) Part(name string) (Sink, error) {
	part, err := s.StreamWriter.Part(name)
	return writerSink{part}, err
}
