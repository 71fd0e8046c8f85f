//go:build !amd64

package codec

var useSIMD = false

func shuffleBytesSIMD(_, _ []byte, _ int) int { return 0 }

func splitBitPlanesSIMD(_, _ []byte) int { return 0 }
