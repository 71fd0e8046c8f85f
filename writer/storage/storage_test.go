package storage

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func createFile(t *testing.T) *File {
	handle, err := os.Create(filepath.Join(t.TempDir(), "file"))
	check(t, err)
	t.Cleanup(func() { handle.Close() })
	f, err := Create(handle, Options{JournalPath: handle.Name() + ".journal"})
	check(t, err)
	t.Cleanup(func() { f.Close() })
	return f
}

func readFile(t *testing.T, f *File) []byte {
	data := make([]byte, f.Size())
	f.WaitForPayload()
	check(t, f.Read(data, 0))
	return data
}

func TestWritesAreReadBackAndRolledBack(t *testing.T) {
	f, source := createFile(t), rand.NewChaCha8([32]byte{})
	random := rand.New(source)
	var expected, checkpointed []byte
	check(t, f.Checkpoint(nil))
	for step := range 300 {
		length := 1 + random.IntN([]int{100, 10_000, 300_000}[random.IntN(3)])
		data := GetBuffer(length)[:length]
		_, _ = source.Read(data) // it never fails
		offset := random.IntN(len(expected) + 1)
		write := func() {
			expected = append(expected, make([]byte, max(0, offset+length-len(expected)))...)
			copy(expected[offset:], data)
		}
		switch action := random.IntN(20); {
		case action == 0:
			check(t, f.Checkpoint([]byte{byte(step)}))
			checkpointed = bytes.Clone(expected)
		case action == 1:
			_, err := f.RollBack()
			check(t, err)
			expected = bytes.Clone(checkpointed)
		case action < 5:
			check(t, f.Flush())
		case action < 9:
			if action > 5 { // otherwise freed space is reused
				offset = len(expected)
			}
			write()
			f.Allocate(int64(offset), length)
			f.WritePayload(data, []Segment{{Offset: int64(offset), Length: length}})
		default:
			write()
			f.Write(data, int64(offset))
		}
		if !bytes.Equal(readFile(t, f), expected) {
			t.Fatalf("step %d: the contents differ from the model's", step)
		}
	}
	check(t, f.Finish())
	if onDisk, err := os.ReadFile(f.handle.Name()); err != nil || !bytes.Equal(onDisk, expected) {
		t.Errorf("the finished file differs from the model: %v", err)
	}
}

func TestJournalDoesNotGrowWithTheFile(t *testing.T) {
	f := createFile(t)
	f.Write(make([]byte, 8<<20), 0)
	check(t, f.Checkpoint(nil))
	for i := range 10 {
		f.Write([]byte{byte(i + 1)}, 100)
		f.Write(make([]byte, 1<<20), f.Size())
		check(t, f.Flush())
	}
	if size := f.encoder.Size(); size > 100 {
		t.Errorf("the journal has %d bytes after one byte was overwritten", size)
	}
}

func TestRecoverRefusesAFileThatIsShorterThanItsCheckpoint(t *testing.T) {
	f := createFile(t)
	f.Write(make([]byte, 1000), 0)
	check(t, errors.Join(f.Checkpoint(nil), f.handle.Truncate(999)))
	if _, _, err := Recover(f.handle, f.options); err == nil {
		t.Error("a truncated file was recovered")
	}
}
