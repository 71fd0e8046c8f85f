package command

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"nxwriter/internal/structure/jsondoc"
	"nxwriter/schemas"
)

// ErrNotCommand marks a record that gets no answer: a report, a data message or an empty record.
var ErrNotCommand = errors.New("not a command")

// Limits in bytes, besides jsondoc.MaxBytes for a whole command.
const (
	maxID       = 1024
	maxFileName = 4096
)

// Decode reads a JSON command that was sent at the given time. With an error other than
// ErrNotCommand, it returns the fields that it could read, so that the error reply reaches the sender.
func Decode(record []byte, sent time.Time) (Command, error) {
	if id, _ := schemas.Identify(record); len(record) == 0 || id == schemas.ArrowID || isFlatbuffer(record) {
		return Command{}, ErrNotCommand
	}
	c, err := decodeJSON(record, sent.UnixNano())
	if errors.Is(err, ErrNotCommand) {
		return Command{}, err
	}
	err = c.Validate(len(record), err)
	return c, err
}

// Validate applies the checks that all encodings share, and returns the most specific of their
// errors and decodeErr. It truncates over-long strings, so that an error reply can include them.
func (c *Command) Validate(recordBytes int, decodeErr error) error {
	if recordBytes > jsondoc.MaxBytes {
		decodeErr = fmt.Errorf("the command has %d bytes, over the limit of 1 GB", recordBytes)
	}
	return cmp.Or(c.checkStrings(), decodeErr, c.checkConsistency())
}

// isFlatbuffer reports whether a record begins with a root offset, which is smaller than any four bytes of text.
func isFlatbuffer(record []byte) bool {
	const header, smallestText = 8, 0x09090909 // four tabs
	if len(record) < header {
		return false
	}
	root := int(binary.LittleEndian.Uint32(record))
	return root%4 == 0 && root < min(len(record), smallestText)
}

func (c *Command) checkStrings() (err error) {
	for _, field := range []struct {
		key   string
		text  *string
		limit int
	}{
		{"job_id", &c.JobID, maxID},
		{"new_job_id", &c.NewJobID, maxID},
		{"command_id", &c.ID, maxID},
		{"service_id", &c.ServiceID, maxID},
		{"instrument_name", &c.Instrument, maxID},
		{"file_name", &c.FileName, maxFileName},
	} {
		switch text := *field.text; {
		case len(text) > field.limit:
			*field.text = strings.Clone(strings.ToValidUTF8(text[:field.limit], ""))
			err = cmp.Or(err, fmt.Errorf("%s: %d bytes are over the limit of %d", field.key, len(text), field.limit))
		case !utf8.ValidString(text) || strings.Contains(text, "\x00"):
			err = cmp.Or(err, fmt.Errorf("%s: expected UTF-8 text without NUL, not %s", field.key, jsondoc.Quote(text)))
		}
	}
	return err
}

func (c *Command) checkConsistency() error {
	switch {
	case c.Kind == Switch && c.NewJobID == c.JobID:
		return errors.New("new_job_id: must differ from job_id")
	case c.Kind != Stop && c.Stop < c.Start:
		return fmt.Errorf("stop_time: %s is before the %s, %s", FormatTime(c.Stop), c.Kind, FormatTime(c.Start))
	default:
		return nil
	}
}
