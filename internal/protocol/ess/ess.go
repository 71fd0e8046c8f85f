// Package ess is the adapter for ESS's file writer protocol, and holds its special cases. DecodeCommand
// turns pl72 and 6s4t into commands with their Dialect, and Adapter turns reports into answ, x5f2 and
// wrdn. The other types are those five messages as they are on the wire.
//
// Times are milliseconds since 1970. Encode emits every string, even an empty
// one, because ESS's Python decoders fail on an absent one. A Decode function
// that fails still returns the fields that it could read, so that an error reply
// can name the job.
package ess

import flatbuffers "github.com/google/flatbuffers/go"

// The file identifiers. They compare with a schemas.ID.
var (
	StartID    = [4]byte([]byte("pl72"))
	StopID     = [4]byte([]byte("6s4t"))
	AnswerID   = [4]byte([]byte("answ"))
	FinishedID = [4]byte([]byte("wrdn"))
	StatusID   = [4]byte([]byte("x5f2"))
)

// newBuilder reserves payloadBytes, plus space for the short fields.
func newBuilder(payloadBytes int) *flatbuffers.Builder {
	return flatbuffers.NewBuilder(payloadBytes + 1024)
}

func finishBuffer(b *flatbuffers.Builder, root flatbuffers.UOffsetT, id [4]byte) []byte {
	b.FinishWithFileIdentifier(root, id[:])
	return b.FinishedBytes()
}
