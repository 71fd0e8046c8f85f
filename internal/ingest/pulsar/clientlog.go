package pulsar

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
)

// handshakeErrorPrefix begins the client's log message for a connection that the broker rejects.
const handshakeErrorPrefix = "Failed to establish connection with broker: "

// clientLogHandler inspects the client's log. The client returns the same
// "connection error" for every failed connection, and only logs the cause.
type clientLogHandler struct {
	slog.Handler
	options *Options
}

func (h clientLogHandler) Enabled(ctx context.Context, level slog.Level) bool {
	return level >= slog.LevelWarn || h.Handler.Enabled(ctx, level)
}

func (h clientLogHandler) WithAttrs(attributes []slog.Attr) slog.Handler {
	return clientLogHandler{h.Handler.WithAttrs(attributes), h.options}
}

func (h clientLogHandler) WithGroup(name string) slog.Handler {
	return clientLogHandler{h.Handler.WithGroup(name), h.options}
}

func (h clientLogHandler) Handle(ctx context.Context, record slog.Record) error {
	reason, isRejected := strings.CutPrefix(record.Message, handshakeErrorPrefix)
	if isRejected && strings.Contains(strings.ToLower(reason), "authenticat") {
		h.options.OnAuthenticationError(fmt.Errorf("%s rejected the credentials of --pulsar-token-file: %s", h.options.URL, reason))
	}
	if !h.Handler.Enabled(ctx, record.Level) {
		return nil
	}
	return h.Handler.Handle(ctx, record)
}
