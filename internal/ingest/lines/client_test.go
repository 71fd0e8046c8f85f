package lines

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"
)

// splitChunks feeds the chunks to a splitter, one to a read at most.
func splitChunks(c *Client, chunks []string) (deliveries [][]Buffer) {
	c.OnLines = func(buffers []*Buffer) {
		var copies []Buffer
		for _, b := range buffers {
			copies = append(copies, Buffer{bytes.Clone(b.Data), b.Start, slices.Clone(b.Arrivals), b.IsTruncated})
		}
		deliveries = append(deliveries, copies)
		c.Ring.Release(buffers...)
	}
	device, conn := net.Pipe()
	go func() {
		defer device.Close()
		for _, chunk := range chunks {
			_, _ = io.WriteString(device, chunk)
		}
	}()
	_ = (&splitter{Client: c, conn: conn, nextPosition: Position{Line: 1}}).readUntilError()
	return deliveries
}

func TestLinesAndPositionsSurviveAnySplit(t *testing.T) {
	const size = 16
	for seed := range uint64(300) {
		r := rand.New(rand.NewPCG(seed, 0))
		var stream string
		var expected []string
		for number := 1; number <= 30; number++ {
			line := strings.Repeat(string(rune('a'+number%26)), r.IntN(3)*r.IntN(size+4))
			if number < 30 || line == "" || seed%2 == 0 {
				line += "\n"
			}
			expected = append(expected, fmt.Sprint(number, len(stream), len(strings.TrimSpace(line)) >= size, line[:min(len(line), size)]))
			stream += line
		}
		var chunks []string
		for rest := stream; rest != ""; {
			n := min(len(rest), 1+r.IntN(40))
			chunks, rest = append(chunks, rest[:n]), rest[n:]
		}

		c := &Client{Ring: NewRing(2+r.IntN(5), size), Linger: time.Duration(r.IntN(2)) * time.Hour, LingerBytes: 100}
		var actual []string
		for _, b := range slices.Concat(splitChunks(c, chunks)...) {
			position := b.Start
			for line := range bytes.Lines(b.Data) {
				actual = append(actual, fmt.Sprint(position.Line, position.Offset, b.IsTruncated, string(line)))
				position.Line, position.Offset = position.Line+1, position.Offset+int64(len(line))
			}
			if end := b.Arrivals[len(b.Arrivals)-1].End; end != len(b.Data) {
				t.Fatalf("seed %d: arrivals cover %d of %d bytes", seed, end, len(b.Data))
			}
		}
		if !slices.Equal(actual, expected) || c.Ring.FreeCount() != cap(c.Ring.free) {
			t.Fatalf("seed %d: %d buffers free\ngot  %q\nwant %q", seed, c.Ring.FreeCount(), actual, expected)
		}
	}
}

func TestEveryLineEndingEndsOneLineAtAnySplit(t *testing.T) {
	const stream = "a\rb\r\nc\nd\r\re\r"
	for i := range len(stream) {
		var actual []string
		for _, b := range slices.Concat(splitChunks(&Client{Ring: NewRing(2, 64)}, []string{stream[:i], stream[i:]})...) {
			for line := range bytes.Lines(b.Data) {
				actual = append(actual, string(bytes.TrimSpace(line)))
			}
		}
		if expected := []string{"a", "b", "c", "d", "", "e"}; !slices.Equal(actual, expected) {
			t.Errorf("split at %d: got %q; expected %q", i, actual, expected)
		}
	}
}

func TestLingerCombinesBuffersAndKeepsEachArrival(t *testing.T) {
	chunks := slices.Repeat([]string{"1234567\n"}, 5)
	if actual := splitChunks(&Client{Ring: NewRing(8, 16), LingerBytes: 100}, chunks); len(actual) != 5 {
		t.Errorf("without linger: %d deliveries; expected 5", len(actual))
	}
	actual := splitChunks(&Client{Ring: NewRing(8, 16), LingerBytes: 100, Linger: time.Hour}, chunks)
	if len(actual) != 1 || len(actual[0]) != 3 || len(actual[0][0].Arrivals) != 2 {
		t.Errorf("with linger: %v; expected one delivery of 3 buffers, with an arrival for each line", actual)
	}
}

func TestLingerEndsWhileTheDeviceIsSilent(t *testing.T) {
	device, conn := net.Pipe()
	defer device.Close()
	delivered := make(chan string, 2)
	c := &Client{Ring: NewRing(4, 16), LingerBytes: 100, Linger: time.Millisecond, OnLines: func(b []*Buffer) { delivered <- string(b[0].Data) }}
	go func() { _ = (&splitter{Client: c, conn: conn}).readUntilError() }()
	_, _ = io.WriteString(device, "whole\npart")
	if actual := <-delivered; actual != "whole\n" {
		t.Errorf("got %q", actual)
	}
}

func TestReadingStopsWithNoBufferFree(t *testing.T) {
	device, conn := net.Pipe()
	defer device.Close()
	delivered := make(chan []*Buffer, 4)
	c := &Client{Ring: NewRing(2, 16), OnLines: func(b []*Buffer) { delivered <- b }}
	go func() { _ = (&splitter{Client: c, conn: conn}).readUntilError() }()
	writeLine := func(timeout time.Duration) error {
		_ = device.SetWriteDeadline(time.Now().Add(timeout))
		_, err := io.WriteString(device, "line\n")
		return err
	}
	if errors.Join(writeLine(time.Minute), writeLine(time.Minute)) != nil || writeLine(20*time.Millisecond) == nil {
		t.Fatal("expected exactly two lines read into two buffers")
	}
	c.Ring.Release(<-delivered...)
	if err := writeLine(time.Minute); err != nil {
		t.Errorf("after a release: %v", err)
	}
}

func TestReconnectingDoesNotJoinLines(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go func() {
		for _, text := range []string{"partial", "next\n"} {
			if conn, err := listener.Accept(); err == nil {
				_, _ = io.WriteString(conn, text)
				_ = conn.Close()
			}
		}
	}()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var actual []string
	c := Client{Address: listener.Addr().String(), Ring: NewRing(4, 16), OnConnectionChange: func(bool) {}, Log: zerolog.Nop()}
	c.OnLines = func(b []*Buffer) {
		if actual = append(actual, fmt.Sprintf("%v %s", b[0].Start, b[0].Data)); len(actual) == 2 {
			stop()
		}
	}
	c.Run(ctx)
	if expected := []string{"{1 1 0} partial", "{2 1 0} next\n"}; !slices.Equal(actual, expected) {
		t.Errorf("got %q; expected %q", actual, expected)
	}
}
