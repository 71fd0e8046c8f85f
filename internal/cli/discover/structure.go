package discover

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"nxwriter/internal/structure"
	"nxwriter/internal/structure/jsondoc"
	"nxwriter/schemas"
)

const (
	maxNameLength  = 200  // characters, which leaves room for a suffix
	maxSourceBytes = 1024 // bytes, as in a structure
)

type node struct {
	Type       string            `json:"type,omitempty"`
	Name       string            `json:"name,omitempty"`
	Attributes map[string]string `json:"attributes,omitempty"`
	Module     string            `json:"module,omitempty"`
	Config     map[string]any    `json:"config,omitempty"`
	Children   []node            `json:"children,omitempty"`
}

func newGroup(name, class string, children ...node) node {
	return node{Type: "group", Name: name, Attributes: map[string]string{"NX_class": class}, Children: children}
}

// Structure generates a structure that writes each source to /entry/instrument/TOPIC/SOURCE,
// with a warning for each source whose name a structure cannot hold. Types are left to the messages.
func Structure(topics []Topic) (document jsontext.Value, warnings []string) {
	instrument := newGroup("instrument", "NXinstrument")
	for _, t := range topics {
		collection, usedNames := newGroup(t.Name, "NXcollection"), map[string]bool{}
		for _, s := range t.Sources {
			schema, _ := schemas.ByName(s.Schema)
			switch {
			case s.Name == "" || len(s.Name) > maxSourceBytes || !utf8.ValidString(s.Name) || strings.Contains(s.Name, "\x00"):
				warnings = append(warnings, fmt.Sprintf("topic %q: source %s is omitted, because a structure cannot name it", t.Name, jsondoc.Quote(s.Name)))
			case !t.isCompanion(s.Name, schema):
				stream := node{Module: s.Schema, Config: map[string]any{"topic": t.Name, "source": s.Name}}
				if frame := s.encodedFrame; frame != nil {
					stream.Config["frame_encoding"], stream.Config["dtype"], stream.Config["array_size"] = structure.BSLZ4, frame.Type.String(), frame.Shape
				}
				collection.Children = append(collection.Children, newGroup(reserveGroupName(s, usedNames), schema.Class, stream))
			}
		}
		if len(collection.Children) > 0 {
			instrument.Children = append(instrument.Children, collection)
		}
	}
	runTimes := node{Module: "mdat", Config: map[string]any{"items": []string{"start_time", "end_time"}}}
	document, _ = json.Marshal(node{Children: []node{newGroup("entry", "NXentry", runTimes, instrument)}}, json.Deterministic(true), jsontext.WithIndent("  ")) // all text is valid UTF-8
	return document, warnings
}

// isCompanion reports whether the schema is written as a companion of another stream of the source.
func (t Topic) isCompanion(source string, schema *schemas.Schema) bool {
	first, _ := slices.BinarySearchFunc(t.Sources, source, func(s Source, name string) int { return strings.Compare(s.Name, name) })
	for _, s := range t.Sources[first:] {
		if s.Name != source {
			break
		}
		if main, _ := schemas.ByName(s.Schema); slices.Contains(main.Companions, schema) {
			return true
		}
	}
	return false
}

// reserveGroupName returns an unused name of letters, digits and underscores.
func reserveGroupName(s Source, usedNames map[string]bool) string {
	baseName := strings.Map(func(r rune) rune {
		if unicode.In(r, unicode.Letter, unicode.Mark, unicode.Digit) {
			return r
		}
		return '_'
	}, fmt.Sprintf("%.*s", maxNameLength, s.Name))
	name := baseName
	for n := 2; usedNames[name]; n++ {
		name = fmt.Sprintf("%s_%d", baseName, n)
	}
	usedNames[name] = true
	return name
}
