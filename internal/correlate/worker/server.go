package worker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"nxwriter/internal/correlate/kernel"
)

// DefaultHandshakeTimeout suits a stream engine that starts its transmitter and receiver separately.
const DefaultHandshakeTimeout = 30 * time.Second

const (
	// closeTimeout is how long a client has to read an error frame and close its connection.
	closeTimeout  = 2 * time.Second
	acceptBackoff = 100 * time.Millisecond
)

// Server runs computations for its clients.
type Server struct {
	MaxComputations int
	// HandshakeTimeout bounds the time until a connection's first frame, and
	// the time between the two connections of a computation.
	HandshakeTimeout time.Duration
	Log              zerolog.Logger

	mu           sync.Mutex
	computations map[string]*computation
}

// computation connects a transmitter to a receiver. Its context is cancelled
// when either fails, and both are sent the cause.
type computation struct {
	ctx             context.Context
	cancel          context.CancelCauseFunc
	responses       chan []byte   // frames; unbuffered, so that a slow receiver applies backpressure
	hasConnected    map[byte]bool // by the kind of handshake frame
	connectionCount int           // that are still open
	pairingTimer    *time.Timer
}

// errTransmitterClosed ends a computation whose transmitter closed between frames.
var errTransmitterClosed = errors.New("the transmitter closed its connection")

// Serve accepts connections until ctx ends, and then closes them and the listener.
func (s *Server) Serve(ctx context.Context, listener net.Listener) {
	s.computations = map[string]*computation{}
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	var connections sync.WaitGroup
	defer connections.Wait()
	for {
		conn, err := listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil: // transient, such as too many open files
			s.Log.Warn().Err(err).Msg("cannot accept a connection")
			time.Sleep(acceptBackoff)
		default:
			connections.Go(func() { s.handleConnection(ctx, conn) })
		}
	}
}

func (s *Server) handleConnection(ctx context.Context, conn net.Conn) {
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	err := s.runProtocol(ctx, conn)
	if ctx.Err() != nil || errors.Is(err, errTransmitterClosed) || errors.Is(err, io.EOF) {
		return
	}
	s.Log.Warn().Stringer("client", conn.RemoteAddr()).Err(err).Msg("closing a connection")
	_ = conn.SetDeadline(time.Now().Add(closeTimeout))
	if _, err := conn.Write(encodeFrame(errorFrame, []byte(err.Error()))); err == nil {
		// Closing with unread bytes would reset the connection, and could discard the error frame.
		if tcp, ok := conn.(*net.TCPConn); ok {
			_ = tcp.CloseWrite()
		}
		_, _ = io.Copy(io.Discard, conn)
	}
}

// runProtocol serves one connection, and returns the cause of its end.
func (s *Server) runProtocol(ctx context.Context, conn net.Conn) error {
	_ = conn.SetReadDeadline(time.Now().Add(s.HandshakeTimeout))
	h, err := readHandshake(conn)
	if err != nil {
		return err
	}
	_ = conn.SetReadDeadline(time.Time{})
	c, err := s.registerConnection(ctx, h)
	if err != nil {
		return err
	}
	defer s.unregisterConnection(h.name, c)

	if _, err := conn.Write(encodeFrame(acceptedFrame)); err != nil {
		c.cancel(err)
	} else if h.kind == configureFrame {
		s.Log.Info().Str("computation", h.name).Int("streams", h.config.StreamCount).Stringer("window", h.config.Window).Msg("configured")
		c.runUntilCancelled(conn, func() error { return c.serveTransmitter(conn, h.config) })
	} else {
		c.runUntilCancelled(conn, func() error { return c.serveReceiver(conn) })
	}
	return context.Cause(c.ctx)
}

func (s *Server) registerConnection(ctx context.Context, h handshake) (*computation, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c, exists := s.computations[h.name]
	switch {
	case exists && (c.hasConnected[h.kind] || c.ctx.Err() != nil):
		return nil, fmt.Errorf("the name %q is in use", h.name)
	case exists:
		c.pairingTimer.Stop()
	case len(s.computations) >= s.MaxComputations:
		return nil, fmt.Errorf("the worker is at its limit of %d computations", s.MaxComputations)
	default:
		c = &computation{responses: make(chan []byte), hasConnected: map[byte]bool{}}
		c.ctx, c.cancel = context.WithCancelCause(ctx)
		c.pairingTimer = time.AfterFunc(s.HandshakeTimeout, func() {
			c.cancel(fmt.Errorf("computation %q did not get both a transmitter and a receiver within %v", h.name, s.HandshakeTimeout))
		})
		s.computations[h.name] = c
	}
	c.hasConnected[h.kind] = true
	c.connectionCount++
	return c, nil
}

func (s *Server) unregisterConnection(name string, c *computation) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.connectionCount--; c.connectionCount == 0 {
		c.pairingTimer.Stop()
		delete(s.computations, name)
	}
}

// runUntilCancelled calls serve, whose I/O on conn is interrupted if the other connection fails.
func (c *computation) runUntilCancelled(conn net.Conn, serve func() error) {
	interrupted := make(chan struct{})
	context.AfterFunc(c.ctx, func() {
		_ = conn.SetReadDeadline(time.Now())
		_ = conn.SetWriteDeadline(time.Now().Add(closeTimeout))
		close(interrupted)
	})
	c.cancel(serve())
	<-interrupted
}

func (c *computation) serveTransmitter(conn net.Conn, config kernel.Config) error {
	e, err := newEngine(config, c.queueResponse)
	if err != nil {
		return err
	}
	for frameNumber := 2; ; frameNumber++ { // the handshake was frame 1
		p, err := readFrame(conn, maxRequestBytes, ticksFrame, requestFrame, searchFrame, matrixRequestFrame)
		if errors.Is(err, io.EOF) {
			close(c.responses) // the receiver cancels the computation after the last response
			<-c.ctx.Done()
			return err
		}
		if err == nil {
			err = e.handleFrame(c.ctx, p)
		}
		if err != nil {
			return fmt.Errorf("the transmitter's frame number %d: %w", frameNumber, err)
		}
	}
}

func (c *computation) queueResponse(frame []byte) error {
	select {
	case c.responses <- frame:
		return nil
	case <-c.ctx.Done():
		return c.ctx.Err()
	}
}

func (c *computation) serveReceiver(conn net.Conn) error {
	go func() {
		if n, _ := conn.Read(make([]byte, 1)); n > 0 {
			c.cancel(errors.New("the receiver sent data after its first frame"))
		}
		c.cancel(errors.New("the receiver closed its connection"))
	}()
	for {
		select {
		case <-c.ctx.Done():
			return c.ctx.Err()
		case frame, isOpen := <-c.responses:
			if !isOpen {
				return errTransmitterClosed
			}
			if _, err := conn.Write(frame); err != nil {
				return fmt.Errorf("write to the receiver: %w", err)
			}
		}
	}
}
