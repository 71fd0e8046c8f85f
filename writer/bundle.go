package writer

import (
	"errors"
	"fmt"
	"path"

	"nxwriter/schemas"
)

// partAttribute marks the group of a bundle's part.
const partAttribute = "column"

// bundleLayout has no datasets: each of its parts is a log in a subgroup.
type bundleLayout struct{ *table }

func (bundleLayout) write(*schemas.Message, int, int) error {
	return errors.New("a bundle's samples must be written to its parts")
}

func (bundleLayout) finalize(*finalWrites) {}

// Part returns the writer of the log that a bundle's messages call name.
func (w *StreamWriter) Part(name string) (*StreamWriter, error) {
	if part := w.parts[name]; part != nil {
		return part, nil
	}
	if len(w.parts) >= maxFieldCount {
		return nil, fmt.Errorf("more than %d columns", maxFieldCount)
	}
	groupName := w.getUnusedName(escapeReservedName(name, w.class))
	w.file.queueGroup(path.Join(w.path, groupName), "NXlog", newTextAttribute(partAttribute, groupName))
	return w.addPart(name, path.Join(w.path, groupName)), nil
}

func (w *StreamWriter) addPart(name, groupPath string) *StreamWriter {
	spec, schema := *w.spec, *w.spec.Schema
	spec.Schema, schema.Layout, schema.Class = &schema, schemas.Log, "NXlog"
	if w.parts == nil {
		w.parts = map[string]*StreamWriter{}
	}
	w.hasState = true
	w.parts[name] = newStreamWriter(&group{file: w.file, path: groupPath}, schema.Class, &spec)
	return w.parts[name]
}
