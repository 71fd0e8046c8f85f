package schemas

import (
	"slices"

	"nxwriter/schemas/flat"
)

// All is every schema. Of those that share an ID, the main one comes first.
var All = []*Schema{
	EV44,
	F144,
	AL00,
	EP01,
	SE00,
	TDCT,
	AD00,
	DA00,
	EV42,
	EV43,
	AN44,
	F142,
	F142Alarms,
	SENV,
	ADAR,
	HS00,
	HS01,
	EP00,
	NS10,
	Arrow,
}

// ArrowID stands for Arrow IPC streams, which have no file identifier.
var ArrowID = idOf("arrw")

// arrowMarker begins every Arrow IPC message. As a root offset it is impossible.
const arrowMarker = 0xffffffff

// ByName finds the schema with the given module name or alias.
func ByName(name string) (*Schema, bool) {
	for _, schema := range All {
		if schema.Name == name || slices.Contains(schema.Aliases, name) {
			return schema, true
		}
	}
	return nil, false
}

// ByID returns the main schema for an identifier, or nil.
func ByID(id ID) *Schema {
	for _, schema := range All {
		if schema.ID == id {
			return schema
		}
	}
	return nil
}

// Identify returns a record's identifier, unless it is too short to have one.
func Identify(record []byte) (ID, bool) {
	switch {
	case len(record) < flat.HeaderSize:
		return ID{}, false
	case le.Uint32(record) == arrowMarker:
		return ArrowID, true
	default:
		return ID(record[4:]), true
	}
}

func idOf(text string) ID { return ID([]byte(text)) }
