package worker

import (
	"fmt"
	"io"
	"time"
	"unicode/utf8"

	"nxwriter/internal/correlate/kernel"
	"nxwriter/internal/correlate/significance"
)

const (
	protocolVersion = 1
	maxNameBytes    = 200
)

// The fixed-size parts of payloads, in the layout of encoding/binary.
type (
	wireConfig struct {
		Window      time.Duration
		StreamCount int32
	}
	wireTick struct {
		Stream int32
		TimeNs int64
		Value  float64
	}
	wireQuery struct {
		Top, MinSamples, With int32
	}
	wireResultHeader struct {
		EndNs                        int64
		Dropped                      kernel.Dropped
		PairCount, MatrixStreamCount uint32
	}
	wirePair struct {
		First, Second, FirstSamples, SecondSamples int32
		Correlation                                float64
	}
	wireFinding struct {
		Pair                 wirePair
		StandardError, Sigma float64
		Scale, Lag           time.Duration
	}
	wireRowsHeader struct {
		EndNs                           int64
		StreamCount, FirstRow, RowCount uint32
	}
)

func convertIntegers[To, From int | int32](values []From) []To {
	var converted []To
	for _, value := range values {
		converted = append(converted, To(value))
	}
	return converted
}

// handshake is the first frame of a connection.
type handshake struct {
	kind   byte
	name   string
	config kernel.Config // only for a transmitter
}

func encodeHandshake(h handshake) []byte {
	if h.kind == listenFrame {
		return encodeFrame(h.kind, uint8(protocolVersion), []byte(h.name))
	}
	return encodeFrame(h.kind, uint8(protocolVersion), wireConfig{h.config.Window, int32(h.config.StreamCount)}, []byte(h.name))
}

func readHandshake(r io.Reader) (h handshake, _ error) {
	p, err := readFrame(r, maxHandshakeBytes, configureFrame, listenFrame)
	if err != nil {
		return h, err
	}
	if version := readValue[uint8](p); version != protocolVersion {
		return h, fmt.Errorf("protocol version %d: expected %d", version, protocolVersion)
	}
	if h.kind = p.kind; h.kind == configureFrame {
		config := readValue[wireConfig](p)
		h.config = kernel.Config{Window: config.Window, StreamCount: int(config.StreamCount)}
	}
	h.name = string(readRemainingValues[byte](p))
	if err := p.checkSize("13 and a name"); err != nil {
		return h, err
	}
	if h.name == "" || len(h.name) > maxNameBytes || !utf8.ValidString(h.name) {
		return h, fmt.Errorf("name %q: expected 1 to %d bytes of UTF-8", h.name, maxNameBytes)
	}
	if h.kind == configureFrame {
		return h, h.config.Validate()
	}
	return h, nil
}

func encodeTicks(ticks []kernel.Tick) []byte {
	wire := make([]wireTick, len(ticks))
	for i, tick := range ticks {
		wire[i] = wireTick{int32(tick.Stream), tick.TimeNs, tick.Value}
	}
	return encodeFrame(ticksFrame, wire)
}

func decodeTicks(p *payload) ([]kernel.Tick, error) {
	wire := readRemainingValues[wireTick](p)
	ticks := make([]kernel.Tick, len(wire))
	for i, tick := range wire {
		ticks[i] = kernel.Tick{Stream: int(tick.Stream), TimeNs: tick.TimeNs, Value: tick.Value}
	}
	return ticks, p.checkSize("20 for each tick")
}

func encodeRequest(r kernel.Request) []byte {
	return encodeFrame(requestFrame, r.EndNs, wireQuery{int32(r.Top), int32(r.MinSamples), int32(r.With)}, convertIntegers[int32](r.MatrixStreams))
}

func decodeRequest(p *payload) (kernel.Request, error) {
	endNs, query := readValue[int64](p), readValue[wireQuery](p)
	streams := convertIntegers[int](readRemainingValues[int32](p))
	return kernel.Request{EndNs: endNs, Top: int(query.Top), MinSamples: int(query.MinSamples), With: int(query.With), MatrixStreams: streams},
		p.checkSize("20, and 4 for each stream of the matrix")
}

func decodeQuery(p *payload) (significance.Query, error) {
	query := readValue[wireQuery](p)
	return significance.Query{Top: int(query.Top), MinSamples: int(query.MinSamples), With: int(query.With)}, p.checkSize("12")
}

func newWirePair(p kernel.Pair) wirePair {
	return wirePair{int32(p.First), int32(p.Second), int32(p.FirstSamples), int32(p.SecondSamples), p.Correlation}
}

func encodeResult(r kernel.Result) []byte {
	pairs := make([]wirePair, len(r.Pairs))
	for i, pair := range r.Pairs {
		pairs[i] = newWirePair(pair)
	}
	header := wireResultHeader{r.EndNs, r.Dropped, uint32(len(pairs)), uint32(len(r.SampleCounts))}
	return encodeFrame(resultFrame, header, pairs, convertIntegers[int32](r.SampleCounts), r.Matrix)
}

func decodeResult(p *payload) (kernel.Result, error) {
	header := readValue[wireResultHeader](p)
	r := kernel.Result{EndNs: header.EndNs, Dropped: header.Dropped}
	for _, pair := range readValues[wirePair](p, int(header.PairCount)) {
		r.Pairs = append(r.Pairs, kernel.Pair{
			First: int(pair.First), Second: int(pair.Second), Correlation: pair.Correlation,
			FirstSamples: int(pair.FirstSamples), SecondSamples: int(pair.SecondSamples),
		})
	}
	r.SampleCounts = convertIntegers[int](readValues[int32](p, int(header.MatrixStreamCount)))
	r.Matrix = readValues[float64](p, len(r.SampleCounts)*len(r.SampleCounts))
	return r, p.checkSize("the size that its counts imply")
}

func encodeFindings(endNs int64, findings []significance.Finding) []byte {
	wire := make([]wireFinding, len(findings))
	for i, f := range findings {
		wire[i] = wireFinding{newWirePair(f.Pair), f.StandardError, f.Sigma, f.Scale, f.Lag}
	}
	return encodeFrame(findingsFrame, endNs, wire)
}
