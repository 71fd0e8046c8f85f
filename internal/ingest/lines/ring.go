// Package lines reads a device's TCP stream into
// a fixed ring of buffers that each hold whole lines.
package lines

// Position says where a line begins.
type Position struct {
	Connection int   // counted from 1
	Line       int64 // within the connection, counted from 1
	Offset     int64 // bytes of the connection before the line
}

// Arrival says when the lines that end at or before End had been read.
type Arrival struct {
	End    int
	TimeNs int64 // since 1970
}

// Buffer holds whole lines, each ending in a line feed, except possibly the last of a connection.
type Buffer struct {
	Data     []byte
	Start    Position
	Arrivals []Arrival // in order; the last covers the end of Data
	// IsTruncated says that Data is only the beginning of one line, which did not
	// fit. The rest of that line is discarded.
	IsTruncated bool
}

// Ring is a fixed pool of buffers.
type Ring struct {
	free chan *Buffer
}

// NewRing allocates count buffers of size bytes. A Client needs at least two.
func NewRing(count, size int) *Ring {
	r := &Ring{free: make(chan *Buffer, count)}
	for range count {
		r.free <- &Buffer{Data: make([]byte, 0, size)}
	}
	return r
}

// Release returns buffers to the pool, after which their Data must not be used.
func (r *Ring) Release(buffers ...*Buffer) {
	for _, b := range buffers {
		*b = Buffer{Data: b.Data[:0], Arrivals: b.Arrivals[:0]}
		r.free <- b
	}
}

// FreeCount is the number of buffers in the pool.
func (r *Ring) FreeCount() int { return len(r.free) }
