package pulsar_test

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/rs/zerolog"

	"nxwriter/internal/ingest/pulsar"
)

// rejectConnections answers each CONNECT command with an AuthenticationError, as a broker does for a bad token.
func rejectConnections(listener net.Listener) {
	const reason = "Failed to authenticate"
	// In protobuf: BaseCommand{type: ERROR, error: {request_id: 0, error: AuthenticationError, message: reason}}.
	command := append([]byte{0x08, 14, 0x72, byte(6 + len(reason)), 0x08, 0, 0x10, 3, 0x1a, byte(len(reason))}, reason...)
	frame := binary.BigEndian.AppendUint32(nil, uint32(4+len(command)))
	frame = append(binary.BigEndian.AppendUint32(frame, uint32(len(command))), command...)
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		_, _ = conn.Write(frame)
		_, _ = io.Copy(io.Discard, conn)
		_ = conn.Close()
	}
}

func TestRejectedCredentialsAreReported(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go rejectConnections(listener)

	ctx, abort := context.WithCancelCause(t.Context())
	defer abort(nil)
	broker, err := pulsar.New(pulsar.Options{URL: "pulsar://" + listener.Addr().String(), OnAuthenticationError: abort, Log: zerolog.Nop()})
	if err != nil {
		t.Fatal(err)
	}
	defer broker.Close()
	if _, err := broker.CountPartitions(ctx, "data"); err == nil || !strings.Contains(err.Error(), "Failed to authenticate") {
		t.Errorf("got %v", err)
	}
}
