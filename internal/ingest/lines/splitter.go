package lines

import (
	"bytes"
	"errors"
	"net"
	"os"
	"time"
)

var newline = []byte{'\n'}

// splitter splits one connection's bytes into buffers of whole lines.
type splitter struct {
	*Client
	conn           net.Conn
	nextPosition   Position // of the first byte that is in no finished buffer
	partialLine    []byte   // the unfinished line that the next buffer begins with
	isSkippingLine bool     // inside a line that was too long
	endedWithCR    bool     // the last byte read was a carriage return

	pendingBuffers []*Buffer
	lingerDeadline time.Time // when the oldest waiting line must be delivered; zero if none waits
}

// readUntilError reads until the connection fails, and returns that error.
func (s *splitter) readUntilError() error {
	defer s.deliverBuffers()
	for {
		b := <-s.Ring.free // with none free, reading stops and TCP's flow control blocks the device
		b.Data = append(b.Data, s.partialLine...)
		err := s.fillBuffer(b)
		s.finishBuffer(b, err != nil)
		if err != nil {
			return err
		}
		// Holding half of the ring at most leaves a buffer to read into.
		pendingCount := len(s.pendingBuffers)
		if !time.Now().Before(s.lingerDeadline) || pendingCount*cap(b.Data) >= s.LingerBytes || pendingCount >= cap(s.Ring.free)/2 {
			s.deliverBuffers()
		}
	}
}

// fillBuffer reads until b is full, the linger deadline passes or the connection fails.
func (s *splitter) fillBuffer(b *Buffer) error {
	for len(b.Data) < cap(b.Data) {
		if err := s.conn.SetReadDeadline(s.lingerDeadline); err != nil {
			return err
		}
		n, err := s.conn.Read(b.Data[len(b.Data):cap(b.Data)])
		now := time.Now()
		s.extendBuffer(b, n, now)
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded) && !s.lingerDeadline.IsZero():
			return nil
		case err != nil:
			return err
		case !s.lingerDeadline.IsZero() && !now.Before(s.lingerDeadline):
			return nil
		}
	}
	return nil
}

// extendBuffer extends b by the n bytes that were read into it.
func (s *splitter) extendBuffer(b *Buffer, n int, now time.Time) {
	receivedBytes := b.Data[len(b.Data):][:n]
	s.convertCarriageReturns(receivedBytes)
	if s.isSkippingLine {
		_, rest, hasNewline := bytes.Cut(receivedBytes, newline)
		s.nextPosition.Offset += int64(n - len(rest))
		s.isSkippingLine = !hasNewline
		receivedBytes = receivedBytes[:copy(receivedBytes, rest)]
	}
	if last := bytes.LastIndexByte(receivedBytes, '\n'); last >= 0 {
		b.Arrivals = append(b.Arrivals, Arrival{End: len(b.Data) + last + 1, TimeNs: now.UnixNano()})
		if s.lingerDeadline.IsZero() {
			s.lingerDeadline = now.Add(s.Linger)
		}
	}
	b.Data = b.Data[:len(b.Data)+len(receivedBytes)]
}

// finishBuffer ends b at its last newline and keeps the remainder for the next buffer.
func (s *splitter) finishBuffer(b *Buffer, isLast bool) {
	end := 0
	if len(b.Arrivals) > 0 {
		end = b.Arrivals[len(b.Arrivals)-1].End
	}
	b.IsTruncated = end == 0 && len(b.Data) == cap(b.Data)
	if (isLast || b.IsTruncated) && end < len(b.Data) {
		end = len(b.Data)
		b.Arrivals = append(b.Arrivals, Arrival{End: end, TimeNs: time.Now().UnixNano()})
	}
	s.partialLine = append(s.partialLine[:0], b.Data[end:]...)
	if end == 0 {
		s.Ring.Release(b)
		return
	}
	b.Data, b.Start = b.Data[:end], s.nextPosition
	s.nextPosition.Offset += int64(end)
	s.nextPosition.Line += int64(bytes.Count(b.Data, newline))
	if b.IsTruncated {
		s.isSkippingLine = true
		s.nextPosition.Line++
	}
	s.pendingBuffers = append(s.pendingBuffers, b)
}

// convertCarriageReturns replaces each CR that no LF follows by LF. A CR that ends
// a read cannot wait for the next byte; if that is LF, it becomes a space.
func (s *splitter) convertCarriageReturns(data []byte) {
	if len(data) == 0 {
		return
	}
	if s.endedWithCR && data[0] == '\n' {
		data[0] = ' '
	}
	s.endedWithCR = data[len(data)-1] == '\r'
	for i := bytes.IndexByte(data, '\r'); i >= 0; i = bytes.IndexByte(data, '\r') {
		if i+1 == len(data) || data[i+1] != '\n' {
			data[i] = '\n'
		}
		data = data[i+1:]
	}
}

func (s *splitter) deliverBuffers() {
	if len(s.pendingBuffers) > 0 {
		s.OnLines(s.pendingBuffers)
	}
	s.pendingBuffers, s.lingerDeadline = nil, time.Time{}
}
