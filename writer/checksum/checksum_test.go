package checksum

import (
	"testing"

	"pgregory.net/rapid"
)

func TestOfMatchesTheStandardCheckValue(t *testing.T) {
	if actual := Of([]byte("123456789")); actual != 0xe3069283 {
		t.Errorf("CRC-32C = %#x", actual)
	}
}

func TestUpdatesMatchARecomputation(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		data := rapid.SliceOfN(rapid.Byte(), 0, 3000).Draw(t, "data")
		start := rapid.IntRange(0, len(data)).Draw(t, "start")
		prefix, suffix := data[:start], data[start:]
		if Of(prefix).Concat(Of(suffix), len(suffix)) != Of(data) || Of(prefix).Append(suffix) != Of(data) {
			t.Error("Concat or Append is wrong")
		}
		if Of(data).TrimSuffix(Of(suffix), len(suffix)) != Of(prefix) {
			t.Error("TrimSuffix is wrong")
		}
		after := rapid.SliceOfN(rapid.Byte(), 0, len(suffix)).Draw(t, "after")
		updated := Of(data).Replace(suffix[:len(after)], after, len(suffix)-len(after))
		if copy(suffix, after); updated != Of(data) {
			t.Error("Replace is wrong")
		}
	})
}
