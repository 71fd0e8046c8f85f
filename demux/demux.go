// Package demux routes the records of one topic by file identifier and source
// name, in constant time and without allocating.
package demux

import (
	"errors"
	"slices"

	"nxwriter/schemas"
)

// Errors for records whose schema cannot be identified.
var (
	ErrTooShort      = errors.New("too short to have a file identifier")
	ErrUnknownSchema = errors.New("unknown file identifier")
)

// Demux maps records to targets. The zero Demux has no routes. Route and
// Lookup are safe for concurrent use after the last call to Add.
type Demux[T any] struct {
	bySource map[string]*sourceRoutes[T]
	// requested has the identifiers whose malformed records Route reports.
	requested map[schemas.ID]bool
	hasAuto   bool
}

type sourceRoutes[T any] struct {
	declared []route[T]
	auto     []T
	all      []T
}

type route[T any] struct {
	id      schemas.ID
	targets []T
}

// Add subscribes target to the records of one schema from sourceName. A nil schema subscribes it
// to every schema. Records of a schema that no target of the source declares go to all its targets.
func (d *Demux[T]) Add(schema *schemas.Schema, sourceName string, target T) {
	if d.bySource == nil {
		d.bySource, d.requested = map[string]*sourceRoutes[T]{}, map[schemas.ID]bool{}
	}
	routes := d.bySource[sourceName]
	if routes == nil {
		routes = new(sourceRoutes[T])
		d.bySource[sourceName] = routes
	}
	routes.all = append(routes.all, target)
	if schema == nil {
		d.hasAuto, routes.auto = true, append(routes.auto, target)
	} else if d.requested[schema.ID] = true; !slices.ContainsFunc(routes.declared, func(r route[T]) bool { return r.id == schema.ID }) {
		routes.declared = append(routes.declared, route[T]{schema.ID, slices.Clone(routes.auto)})
	}
	for i := range routes.declared {
		if r := &routes.declared[i]; schema == nil || r.id == schema.ID {
			r.targets = append(r.targets, target)
		}
	}
}

// Route returns the schema of a record and its targets, which are empty if the source has no subscriber.
// An error other than ErrTooShort and ErrUnknownSchema describes a malformed source name.
func (d *Demux[T]) Route(record []byte) (*schemas.Schema, []T, error) {
	schema, sourceName, err := Identify(record)
	switch {
	case err == nil:
		return schema, d.Lookup(schema.ID, sourceName), nil
	case schema != nil && !d.hasAuto && !d.requested[schema.ID]:
		return schema, nil, nil
	default:
		return schema, nil, err
	}
}

// Lookup returns the targets of the records that have the given identifier and source name.
func (d *Demux[T]) Lookup(id schemas.ID, sourceName []byte) []T {
	routes := d.bySource[string(sourceName)]
	if routes == nil {
		return nil
	}
	for i := range routes.declared {
		if routes.declared[i].id == id {
			return routes.declared[i].targets
		}
	}
	return routes.all
}

// Identify returns the schema and source name of a record. The name points into the record.
func Identify(record []byte) (schema *schemas.Schema, sourceName []byte, err error) {
	id, ok := schemas.Identify(record)
	if !ok {
		return nil, nil, ErrTooShort
	}
	if schema = schemas.ByID(id); schema == nil {
		return nil, nil, ErrUnknownSchema
	}
	sourceName, err = schema.Source(record)
	return schema, sourceName, err
}
