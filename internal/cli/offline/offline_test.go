package offline

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"nxwriter/internal/structure"
)

func TestNoFileIsReplacedOrLeftIncomplete(t *testing.T) {
	path, errDiskFull := filepath.Join(t.TempDir(), "new", "loki.hdf"), errors.New("disk full")
	err := createFile(path, func(handle *os.File) error { return errors.Join(errDiskFull, handle.Close()) })
	if _, statErr := os.Stat(path); !errors.Is(err, errDiskFull) || statErr == nil {
		t.Fatalf("got %v, and the file is %v", err, statErr)
	}
	if err := os.WriteFile(path, []byte("beam time"), 0o600); err != nil {
		t.Fatal(err)
	}
	err = Template(structure.Parse([]byte(`{"children": []}`)), path)
	if contents, _ := os.ReadFile(path); err == nil || string(contents) != "beam time" {
		t.Errorf("got %v, and the file holds %q", err, contents)
	}
}
