// Package worker implements the compute node's protocol: its framing, the server
// that runs a kernel for each pair of connections, and a client.
// docs/nxcorrelate.md specifies the frames.
package worker

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
)

// The frame kinds.
const (
	// From a client.
	configureFrame     = 'C' // opens a transmitter
	listenFrame        = 'L' // opens a receiver
	ticksFrame         = 'T'
	requestFrame       = 'Q'
	searchFrame        = 'S'
	matrixRequestFrame = 'M'

	// From the worker.
	acceptedFrame   = 'A'
	resultFrame     = 'R'
	findingsFrame   = 'F'
	matrixRowsFrame = 'W'
	errorFrame      = 'E'
)

// The maximum payload sizes.
const (
	maxHandshakeBytes = 256
	maxRequestBytes   = 1 << 20
	maxResponseBytes  = 16 << 20
)

type frameHeader struct {
	Kind         byte
	PayloadBytes uint32
}

var byteOrder = binary.BigEndian

// encodeFrame encodes fixed-size values, and slices of them, as one frame.
func encodeFrame(kind byte, parts ...any) []byte {
	header := frameHeader{Kind: kind}
	for _, part := range parts {
		header.PayloadBytes += uint32(binary.Size(part))
	}
	frame := make([]byte, 0, binary.Size(header)+int(header.PayloadBytes))
	for _, part := range append([]any{header}, parts...) {
		var err error
		if frame, err = binary.Append(frame, byteOrder, part); err != nil {
			panic(err) // part's type has no fixed size
		}
	}
	return frame
}

// readFrame returns io.EOF only if the connection ends between frames.
func readFrame(r io.Reader, maxPayloadBytes uint32, allowedKinds ...byte) (*payload, error) {
	var header frameHeader
	if err := binary.Read(r, byteOrder, &header); err != nil {
		return nil, fmt.Errorf("frame header: %w", err)
	}
	if !slices.Contains(allowedKinds, header.Kind) {
		return nil, fmt.Errorf("frame of kind %q: expected one of %q", header.Kind, allowedKinds)
	}
	if header.PayloadBytes > maxPayloadBytes {
		return nil, fmt.Errorf("frame %q of %d bytes: expected at most %d", header.Kind, header.PayloadBytes, maxPayloadBytes)
	}
	data := make([]byte, header.PayloadBytes)
	if n, err := io.ReadFull(r, data); err != nil {
		// %v, because the cause may be io.EOF.
		return nil, fmt.Errorf("frame %q is truncated after %d of %d bytes: %v", header.Kind, n, header.PayloadBytes, err)
	}
	return &payload{kind: header.Kind, totalBytes: len(data), unread: data}, nil
}

// readResponse reads a frame from the worker, and converts an error frame into an error.
func readResponse(r io.Reader, expectedKind byte) (*payload, error) {
	p, err := readFrame(r, maxResponseBytes, expectedKind, errorFrame)
	switch {
	case errors.Is(err, io.EOF):
		return nil, errors.New("the worker closed the connection")
	case err == nil && p.kind == errorFrame:
		return nil, fmt.Errorf("worker error %q", p.unread)
	}
	return p, err
}

// payload decodes the parts of a frame in order. checkSize reports a read past its end.
type payload struct {
	kind       byte
	totalBytes int
	unread     []byte
	isTooShort bool
}

func readValues[T any](p *payload, count int) []T {
	var zero T
	if p.isTooShort = p.isTooShort || count < 0 || count > len(p.unread)/binary.Size(zero); p.isTooShort {
		return nil
	}
	values := make([]T, count)
	n, _ := binary.Decode(p.unread, byteOrder, values) // the size was checked above
	p.unread = p.unread[n:]
	return values
}

func readValue[T any](p *payload) (value T) {
	if values := readValues[T](p, 1); values != nil {
		value = values[0]
	}
	return value
}

func readRemainingValues[T any](p *payload) []T {
	var zero T
	return readValues[T](p, len(p.unread)/binary.Size(zero))
}

// checkSize verifies that the parts that were read are exactly the payload.
func (p *payload) checkSize(expectedSize string) error {
	if p.isTooShort || len(p.unread) > 0 {
		return fmt.Errorf("frame %q of %d bytes: expected %s", p.kind, p.totalBytes, expectedSize)
	}
	return nil
}
