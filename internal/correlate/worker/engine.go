package worker

import (
	"context"
	"errors"
	"fmt"
	"runtime"

	"nxwriter/internal/correlate/kernel"
	"nxwriter/internal/correlate/significance"
)

// matrixFrameValueCount is the number of correlations after which a matrix frame ends with its current row.
const matrixFrameValueCount = 1 << 15

// engine executes the frames of one transmitter.
type engine struct {
	config    kernel.Config
	kernel    *kernel.Kernel
	window    *significance.Window
	endNs     int64
	hasWindow bool // whether a request has set endNs
	sendFrame func([]byte) error
}

func newEngine(config kernel.Config, sendFrame func([]byte) error) (*engine, error) {
	k, err := kernel.New(config)
	return &engine{config: config, kernel: k, window: significance.NewWindow(int64(config.Window)), sendFrame: sendFrame}, err
}

func (e *engine) handleFrame(ctx context.Context, p *payload) error {
	switch {
	case p.kind == ticksFrame:
		return e.addTicks(p)
	case p.kind == requestFrame:
		return e.computeResult(p)
	case !e.hasWindow:
		return fmt.Errorf("frame %q precedes the first request (%q), which sets the window", p.kind, requestFrame)
	case p.kind == searchFrame:
		return e.searchWindow(ctx, p)
	default:
		return e.sendMatrix(p)
	}
}

func (e *engine) addTicks(p *payload) error {
	ticks, err := decodeTicks(p)
	if err == nil {
		err = e.kernel.Add(ticks)
	}
	if err == nil {
		e.window.Add(ticks)
	}
	return err
}

func (e *engine) computeResult(p *payload) error {
	request, err := decodeRequest(p)
	if err != nil {
		return err
	}
	result, err := e.kernel.Compute(request)
	if err != nil {
		return err
	}
	e.endNs, e.hasWindow = result.EndNs, true
	e.window.MoveTo(e.endNs)
	return e.sendFrame(encodeResult(result))
}

func (e *engine) searchWindow(ctx context.Context, p *payload) error {
	query, err := decodeQuery(p)
	if err = errors.Join(err, e.config.ValidateRanking(query.Top, query.With)); err != nil {
		return fmt.Errorf("search: %w", err)
	}
	findings, err := significance.Search(ctx, e.window.Snapshot(), query, runtime.GOMAXPROCS(0))
	if err != nil {
		return err
	}
	return e.sendFrame(encodeFindings(e.endNs, findings))
}

// sendMatrix sends the upper triangle, diagonal included, in frames of whole rows.
func (e *engine) sendMatrix(p *payload) error {
	streams := convertIntegers[int](readRemainingValues[int32](p))
	if len(streams) < 1 || len(streams) > kernel.MaxStreams {
		return fmt.Errorf("matrix of %d streams: expected 1 to %d", len(streams), kernel.MaxStreams)
	}
	if err := errors.Join(p.checkSize("4 for each stream"), e.config.ValidateStreams(streams...)); err != nil {
		return fmt.Errorf("matrix: %w", err)
	}
	var values []float64
	header := wireRowsHeader{EndNs: e.endNs, StreamCount: uint32(len(streams))}
	for row, stream := range streams {
		for _, other := range streams[row:] {
			values = append(values, e.kernel.Correlation(stream, other))
		}
		if header.RowCount++; len(values) >= matrixFrameValueCount || row == len(streams)-1 {
			if err := e.sendFrame(encodeFrame(matrixRowsFrame, header, values)); err != nil {
				return err
			}
			values, header.FirstRow, header.RowCount = values[:0], uint32(row+1), 0
		}
	}
	return nil
}
