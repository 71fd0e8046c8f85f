package lines

import (
	"context"
	"errors"
	"io"
	"net"
	"time"

	"github.com/rs/zerolog"
)

const (
	minReconnectBackoff = 100 * time.Millisecond
	maxReconnectBackoff = 5 * time.Second
	dialTimeout         = 10 * time.Second
)

// Client reads one device.
type Client struct {
	Address string
	Once    bool // return when the first connection ends
	Ring    *Ring
	// Linger is how long a line may wait for others to share its batch. LingerBytes is
	// the number of bytes that ends the wait once a buffer is full.
	Linger      time.Duration
	LingerBytes int
	// OnLines receives the lines in order, and must release the buffers to Ring.
	OnLines func([]*Buffer)
	// OnConnectionChange is called when a connection begins and ends.
	OnConnectionChange func(bool)
	Log                zerolog.Logger
}

// Run connects and reconnects until ctx ends. All that it has read has been
// delivered when it returns.
func (c *Client) Run(ctx context.Context) {
	dialer := net.Dialer{Timeout: dialTimeout}
	backoff := minReconnectBackoff
	for connection := 1; ; backoff = min(2*backoff, maxReconnectBackoff) {
		conn, err := dialer.DialContext(ctx, "tcp", c.Address)
		if err == nil {
			if c.readConnection(ctx, conn, connection) > 0 {
				backoff = minReconnectBackoff
			}
			if c.Once {
				return
			}
			connection++
		} else if ctx.Err() == nil {
			c.Log.Warn().Err(err).Stringer("retry_in", backoff).Msg("cannot reach the device")
		}
		select {
		case <-time.After(backoff):
		case <-ctx.Done():
			return
		}
	}
}

// readConnection reads one connection and returns the number of bytes read.
func (c *Client) readConnection(ctx context.Context, conn net.Conn, connection int) int64 {
	log := c.Log.With().Str("device", c.Address).Int("connection", connection).Logger()
	log.Info().Msg("connected")
	c.OnConnectionChange(true)
	defer c.OnConnectionChange(false)
	closeConnection := func() { _ = conn.Close() }
	defer closeConnection()
	defer context.AfterFunc(ctx, closeConnection)()

	s := splitter{Client: c, conn: conn, nextPosition: Position{Connection: connection, Line: 1}}
	if err := s.readUntilError(); errors.Is(err, io.EOF) || ctx.Err() != nil {
		log.Info().Int64("bytes", s.nextPosition.Offset).Msg("connection ended")
	} else {
		log.Warn().Err(err).Int64("bytes", s.nextPosition.Offset).Msg("connection failed")
	}
	return s.nextPosition.Offset
}
