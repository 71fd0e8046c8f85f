package worker

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"nxwriter/internal/correlate/kernel"
)

const (
	dialTimeout = 5 * time.Second
	// frameTimeout is well above the duration of the largest update.
	frameTimeout = 2 * time.Minute
)

var errMismatchedResponse = errors.New("the worker's response does not match the request")

// Client is a kernel on a worker: both connections of one computation. After
// an error it is unusable, and the worker discards the window.
type Client struct {
	transmitter, receiver net.Conn
	cancel                context.CancelFunc
}

// Dial starts a computation, which lasts until Close or the end of ctx.
func Dial(ctx context.Context, address string, config kernel.Config) (_ *Client, err error) {
	c, name := new(Client), rand.Text()
	ctx, c.cancel = context.WithCancel(ctx)
	if c.transmitter, err = openConnection(ctx, address, handshake{configureFrame, name, config}); err == nil {
		c.receiver, err = openConnection(ctx, address, handshake{kind: listenFrame, name: name})
	}
	if err != nil {
		c.Close()
		return nil, fmt.Errorf("worker %s: %w", address, err)
	}
	return c, nil
}

func openConnection(ctx context.Context, address string, h handshake) (net.Conn, error) {
	dialer := net.Dialer{Timeout: dialTimeout}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(dialTimeout))
	if _, err = conn.Write(encodeHandshake(h)); err == nil {
		_, err = readResponse(conn, acceptedFrame)
	}
	return conn, err
}

// Close ends the computation.
func (c *Client) Close() { c.cancel() }

// Add is like kernel.Kernel.Add, except that a later call may report an invalid tick.
func (c *Client) Add(ticks []kernel.Tick) error {
	for chunk := range slices.Chunk(ticks, maxRequestBytes/binary.Size(wireTick{})) {
		if err := c.sendFrame(encodeTicks(chunk)); err != nil {
			return err
		}
	}
	return nil
}

// Compute is like kernel.Kernel.Compute.
func (c *Client) Compute(request kernel.Request) (kernel.Result, error) {
	if err := c.sendFrame(encodeRequest(request)); err != nil {
		return kernel.Result{}, err
	}
	p, err := c.receiveFrame(resultFrame, frameTimeout)
	if err != nil {
		return kernel.Result{}, err
	}
	result, err := decodeResult(p)
	if err == nil && (result.EndNs != request.EndNs || len(result.Pairs) > request.Top || len(result.SampleCounts) != len(request.MatrixStreams)) {
		err = errMismatchedResponse
	}
	return result, err
}

// ReadMatrix calls handleRow with the correlations of each streams[row] with streams[row:], in the last computed window.
func (c *Client) ReadMatrix(streams []int, handleRow func(row int, correlations []float64)) error {
	if err := c.sendFrame(encodeFrame(matrixRequestFrame, convertIntegers[int32](streams))); err != nil {
		return err
	}
	for row := 0; row < len(streams); {
		p, err := c.receiveFrame(matrixRowsFrame, frameTimeout)
		if err != nil {
			return err
		}
		header := readValue[wireRowsHeader](p)
		if int(header.FirstRow) != row || header.RowCount == 0 || row+int(header.RowCount) > len(streams) {
			return errMismatchedResponse
		}
		for range header.RowCount {
			if correlations := readValues[float64](p, len(streams)-row); correlations != nil {
				handleRow(row, correlations)
			}
			row++
		}
		if err := p.checkSize("the size that its counts imply"); err != nil {
			return err
		}
	}
	return nil
}

// sendFrame adds the worker's error frame, if there is one, to a write error.
func (c *Client) sendFrame(frame []byte) error {
	_ = c.transmitter.SetDeadline(time.Now().Add(frameTimeout))
	if _, err := c.transmitter.Write(frame); err != nil {
		_, cause := c.receiveFrame(errorFrame, time.Second)
		return fmt.Errorf("%w (%w)", err, cause)
	}
	return nil
}

func (c *Client) receiveFrame(kind byte, timeout time.Duration) (*payload, error) {
	_ = c.receiver.SetDeadline(time.Now().Add(timeout))
	return readResponse(c.receiver, kind)
}
