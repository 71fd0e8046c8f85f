package inspect_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"nxwriter/internal/cli/display"
	"nxwriter/internal/cli/inspect"
	"nxwriter/internal/hdf5"
	"nxwriter/internal/structure"
	"nxwriter/writer"
)

func TestTreeAndReport(t *testing.T) {
	s := structure.Parse([]byte(`{"children": [{"type": "group", "name": "entry", "attributes": {"NX_class": "NXentry"}, "children": [
		{"module": "dataset", "config": {"name": "big", "values": 9007199254740993}, "attributes": {"units": "counts"}},
		{"module": "link", "config": {"name": "circle", "source": "/entry"}},
		{"module": "dataset", "config": {"name": "grid", "values": [[1, 2, 3], [4, 5, 6]], "dtype": "int8"}},
		{"type": "group", "name": "log", "children": [{"module": "f144", "config": {"topic": "t", "source": "s", "dtype": "float", "value_units": "K"}}]}
	]}]}`))
	path := filepath.Join(t.TempDir(), "run.nxs")
	handle, _ := os.Create(path)
	file, err := writer.Create(handle, s, writer.Window{}, writer.Options{Memory: func() int { return 1 << 20 }})
	if err == nil {
		err = file.Close([]byte(`{"type": "finished", "job_id": "j", "message": "topic gone"}`), time.Now())
	}
	if err != nil {
		t.Fatal(err)
	}

	description, err := inspect.Read(path)
	if err != nil || hdf5.Handles() != 0 {
		t.Fatalf("%v; %d handles are open", err, hdf5.Handles())
	}
	var out strings.Builder
	display.File(&out, description, false)
	for _, expected := range []string{`
└─ entry  NXentry
   ├─ big  int64 = 9007199254740993 counts
   ├─ circle  → /entry
   ├─ grid  int8[2×3]
   ├─ log  NXlog  value float32[0] K  ← f144
`, "job j,", "FAILED: topic gone"} {
		if !strings.Contains(out.String(), expected) {
			t.Errorf("actual:\n%s\nexpected:%s", out.String(), expected)
		}
	}
}
