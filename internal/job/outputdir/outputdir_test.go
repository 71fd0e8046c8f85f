package outputdir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"nxwriter/internal/job/jobstore"
)

func openDirectory(t *testing.T) *Directory {
	t.Helper()
	directory, err := Open(filepath.Join(t.TempDir(), "output"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(directory.Close)
	return directory
}

func createFile(directory *Directory, name string) error {
	file, err := directory.Create(name)
	if err == nil {
		err = file.Close()
	}
	return err
}

func TestNoNameEscapesTheDirectory(t *testing.T) {
	directory, outside := openDirectory(t), t.TempDir()
	if err := errors.Join(os.Symlink(outside, directory.Path("exit")), os.Symlink(outside+"/new", directory.Path("dangling"))); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"", ".", "..", "../a", "a/../../a", "a/", "exit/a", "exit/b/a", "dangling", ".nxwriter/a", "a/.nxwriter/b", "a\x00"} {
		if createFile(directory, name) == nil {
			t.Errorf("%q was created", name)
		}
	}
	if entries, _ := os.ReadDir(outside); len(entries) > 0 {
		t.Errorf("outside are %v", entries)
	}
}

func TestFileIsNeverReplacedAndKeepsItsIDWhenMoved(t *testing.T) {
	directory := openDirectory(t)
	if err := createFile(directory, "/2026/run.nxs"); err != nil {
		t.Fatal(err)
	}
	if err := createFile(directory, "2026//./run.nxs"); !errors.Is(err, fs.ErrExist) {
		t.Errorf("the same name again: %v", err)
	}
	getID := func(name string) jobstore.FileID {
		id, err := directory.ID(name)
		if err != nil {
			t.Fatal(err)
		}
		return id
	}
	for _, expected := range []string{"2026/run.nxs.damaged", "2026/run.nxs.damaged-2"} {
		id := getID("2026/run.nxs")
		damagedName, _ := directory.DamagedName("2026/run.nxs")
		if err := errors.Join(directory.Rename("2026/run.nxs", damagedName), createFile(directory, "2026/run.nxs")); err != nil || damagedName != expected {
			t.Fatalf("moved to %s: %v", damagedName, err)
		}
		if !id.Is(getID(damagedName)) || id.Is(getID("2026/run.nxs")) || id.Is(getID("absent")) {
			t.Errorf("%v is not told from its successor", id)
		}
	}
}

func TestNextRevisionName(t *testing.T) {
	for _, names := range [][3]string{
		{"a/run.nxs", "a/run.rev2.nxs", "a/run.rev3.nxs"},
		{"a.b/run", "a.b/run.rev2", "a.b/run.rev3"},
		{"run.rev2.nxs", "run.rev2.rev2.nxs", "run.rev2.rev3.nxs"},
	} {
		for revision := 1; revision <= 2; revision++ {
			if actual := NextRevisionName(names[revision-1], revision); actual != names[revision] {
				t.Errorf("revision %d of %q is followed by %q; expected %q", revision, names[0], actual, names[revision])
			}
		}
	}
}
