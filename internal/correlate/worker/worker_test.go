package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"nxwriter/internal/correlate/kernel"
)

var testConfig = kernel.Config{Window: 1000, StreamCount: 5}

func startServer(t *testing.T, maxComputations int, handshakeTimeout time.Duration) (address string) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	requireNoError(t, err)
	var running sync.WaitGroup
	running.Go(func() {
		(&Server{MaxComputations: maxComputations, HandshakeTimeout: handshakeTimeout}).Serve(t.Context(), listener)
	})
	t.Cleanup(running.Wait)
	return listener.Addr().String()
}

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func requireErrorContains(t *testing.T, err error, expected string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), expected) {
		t.Errorf("got %v, expected an error with %q", err, expected)
	}
}

func openTestConnection(t *testing.T, address string, kind byte, name string) net.Conn {
	t.Helper()
	conn, err := openConnection(t.Context(), address, handshake{kind, name, testConfig})
	requireNoError(t, err)
	requireNoError(t, conn.SetDeadline(time.Time{}))
	return conn
}

func readFinalError(conn net.Conn) error {
	_, err := readResponse(conn, resultFrame)
	return err
}

func TestConcurrentComputationsMatchTheKernel(t *testing.T) {
	address := startServer(t, 3, DefaultHandshakeTimeout)
	for seed := range uint64(3) {
		client, err := Dial(t.Context(), address, testConfig)
		requireNoError(t, err)
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			local, _ := kernel.New(testConfig)
			random := rand.New(rand.NewPCG(seed, 0))
			for end, count := int64(100), 60_000; end < 2000; end, count = end+100, 30 { // first more than a frame holds
				ticks := []kernel.Tick{{TimeNs: end, Value: math.NaN()}}
				for range count {
					ticks = append(ticks, kernel.Tick{Stream: random.IntN(4), TimeNs: end - random.Int64N(120), Value: random.Float64()})
				}
				request := kernel.Request{EndNs: end, Top: 2, MinSamples: 3, With: random.IntN(3) - 1, MatrixStreams: []int{4, 0, 2}}
				requireNoError(t, local.Add(ticks))
				requireNoError(t, client.Add(ticks))
				expected, _ := local.Compute(request)
				actual, err := client.Compute(request)
				requireNoError(t, err)
				if len(actual.Pairs) != 2 || fmt.Sprint(actual) != fmt.Sprint(expected) { // as text, where NaN equals NaN
					t.Fatalf("got %v, expected %v", actual, expected)
				}
			}
		})
	}
}

func TestComputationLimitIsEnforcedAndReleased(t *testing.T) {
	address := startServer(t, 1, DefaultHandshakeTimeout)
	transmitter, receiver := openTestConnection(t, address, configureFrame, "a"), openTestConnection(t, address, listenFrame, "a")
	_, err := Dial(t.Context(), address, testConfig)
	requireErrorContains(t, err, "limit of 1 computations")
	_, err = openConnection(t.Context(), address, handshake{kind: listenFrame, name: "a"})
	requireErrorContains(t, err, "is in use")

	requireNoError(t, receiver.Close())
	requireErrorContains(t, readFinalError(transmitter), "the receiver closed its connection")
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	for err != nil {
		requireNoError(t, ctx.Err())
		_, err = Dial(ctx, address, testConfig)
	}
}

func TestResultsAreDeliveredAfterTheTransmitterCloses(t *testing.T) {
	address := startServer(t, 1, DefaultHandshakeTimeout)
	transmitter := openTestConnection(t, address, configureFrame, "a")
	for end := range int64(3) {
		_, err := transmitter.Write(encodeRequest(kernel.Request{EndNs: end}))
		requireNoError(t, err)
	}
	requireNoError(t, transmitter.Close())
	receiver := openTestConnection(t, address, listenFrame, "a")
	for end := range int64(3) {
		p, err := readResponse(receiver, resultFrame)
		requireNoError(t, err)
		if result, err := decodeResult(p); err != nil || result.EndNs != end {
			t.Fatalf("got %+v, %v; expected the result for %d", result, err, end)
		}
	}
	requireErrorContains(t, readFinalError(receiver), "closed the connection")
}

func TestUnpairedConnectionTimesOut(t *testing.T) {
	address := startServer(t, 2, 500*time.Millisecond)
	for _, conn := range []net.Conn{openTestConnection(t, address, configureFrame, "a"), openTestConnection(t, address, listenFrame, "b")} {
		requireErrorContains(t, readFinalError(conn), "did not get both")
	}
}

func sendAndCloseWrite(t *testing.T, conn net.Conn, data []byte) {
	t.Helper()
	_, err := conn.Write(data)
	requireNoError(t, err)
	requireNoError(t, conn.(*net.TCPConn).CloseWrite())
}

func TestInvalidHandshakesAreRejected(t *testing.T) {
	address := startServer(t, 1, DefaultHandshakeTimeout)
	version := uint8(protocolVersion)
	for expected, data := range map[string][]byte{
		"frame of kind 'G'":                  []byte("GET / HTTP/1.1\r\n\r\n"),
		"frame of kind 'T'":                  encodeFrame(ticksFrame),
		"of 257 bytes: expected at most 256": encodeFrame(listenFrame, make([]byte, 257)),
		"protocol version 2":                 encodeFrame(listenFrame, uint8(2), []byte("a")),
		"expected 1 to 200 bytes":            encodeFrame(listenFrame, version),
		"expected 13 and a name":             encodeFrame(configureFrame, version, int32(1)),
		"window of -1 ns":                    encodeFrame(configureFrame, version, wireConfig{-1, 1}, []byte("a")),
		"1000000 streams":                    encodeFrame(configureFrame, version, wireConfig{1, 1e6}, []byte("a")),
	} {
		conn, err := net.Dial("tcp", address)
		requireNoError(t, err)
		sendAndCloseWrite(t, conn, data)
		requireErrorContains(t, readFinalError(conn), expected)
		requireNoError(t, conn.Close())
	}
}

func TestFrameErrorsAreSentToBothConnections(t *testing.T) {
	address := startServer(t, 100, DefaultHandshakeTimeout)
	for expected, data := range map[string][]byte{
		"number 3: frame of kind 'C'":      append(encodeFrame(ticksFrame), encodeFrame(configureFrame)...),
		"expected at most 1048576":         {ticksFrame, 0xff, 0xff, 0xff, 0xff},
		"expected 20 for each tick":        encodeFrame(ticksFrame, make([]byte, 21)),
		"is truncated after 0 of 20 bytes": encodeFrame(ticksFrame, wireTick{})[:5],
		"header: unexpected EOF":           {ticksFrame, 0},
		"tick: stream 5: expected 0 to 4":  encodeFrame(ticksFrame, wireTick{Stream: 5}),
		"expected 20, and 4 for each":      encodeFrame(requestFrame, int64(0), wireQuery{}, uint8(0)),
		"request: -1 pairs":                encodeFrame(requestFrame, int64(0), wireQuery{Top: -1}),
		"'M' precedes the first request":   encodeFrame(matrixRequestFrame, int32(0)),
	} {
		transmitter, receiver := openTestConnection(t, address, configureFrame, expected), openTestConnection(t, address, listenFrame, expected)
		sendAndCloseWrite(t, transmitter, data)
		requireErrorContains(t, readFinalError(transmitter), expected)
		requireErrorContains(t, readFinalError(receiver), expected)
	}
}

func TestInvalidQueriesOfAWindowAreRejected(t *testing.T) {
	address := startServer(t, 100, DefaultHandshakeTimeout)
	for expected, frame := range map[string][]byte{
		"search: 10001 pairs":    encodeFrame(searchFrame, wireQuery{Top: kernel.MaxTop + 1}),
		"search: stream -2":      encodeFrame(searchFrame, wireQuery{With: -2}),
		"11 bytes: expected 12":  encodeFrame(searchFrame, make([]byte, 11)),
		"matrix of 0 streams":    encodeFrame(matrixRequestFrame),
		"matrix: stream 5":       encodeFrame(matrixRequestFrame, []int32{0, 5}),
		"expected 4 for each st": encodeFrame(matrixRequestFrame, make([]byte, 5)),
	} {
		client, err := Dial(t.Context(), address, testConfig)
		requireNoError(t, err)
		_, err = client.Compute(kernel.Request{})
		requireNoError(t, err)
		requireNoError(t, client.sendFrame(frame))
		requireErrorContains(t, readFinalError(client.receiver), expected)
	}
}

func TestWholeMatrixExceedsTheLimitOfAResult(t *testing.T) {
	config := kernel.Config{Window: 1000, StreamCount: kernel.MaxMatrixStreams + 100}
	client, err := Dial(t.Context(), startServer(t, 1, DefaultHandshakeTimeout), config)
	requireNoError(t, err)
	local, _ := kernel.New(config)
	random := rand.New(rand.NewPCG(1, 0))
	var ticks []kernel.Tick
	for range 5 * config.StreamCount {
		ticks = append(ticks, kernel.Tick{Stream: random.IntN(config.StreamCount), TimeNs: 1 + random.Int64N(1000), Value: random.Float64()})
	}
	requireNoError(t, errors.Join(local.Add(ticks), client.Add(ticks)))
	_, localErr := local.Compute(kernel.Request{EndNs: 1000})
	_, err = client.Compute(kernel.Request{EndNs: 1000})
	requireNoError(t, errors.Join(localErr, err))

	streams, valueCount := random.Perm(config.StreamCount), 0
	requireNoError(t, client.ReadMatrix(streams, func(row int, correlations []float64) {
		for i, actual := range correlations {
			if expected := local.Correlation(streams[row], streams[row+i]); cmp.Compare(actual, expected) != 0 {
				t.Fatalf("row %d, column %d: got %v, expected %v", row, row+i, actual, expected)
			}
		}
		valueCount += len(correlations)
	}))
	if expected := len(streams) * (len(streams) + 1) / 2; valueCount != expected {
		t.Errorf("got %d correlations, expected %d", valueCount, expected)
	}
}
