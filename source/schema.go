package source

import (
	"slices"

	"nxwriter/schemas"
)

// IsStateSchema reports whether a schema carries alarms or connection states, which follow arrival order.
func IsStateSchema(schema *schemas.Schema) bool {
	return schema == schemas.AL00 || schema == schemas.EP01 || schema == schemas.EP00 || schema == schemas.F142Alarms
}

// selectSchema returns the schema with which a stream decodes a record of recordSchema, or nil if the
// stream's layout cannot store it. streamSchema is nil for an "auto" stream that has had no message.
func selectSchema(streamSchema, recordSchema *schemas.Schema) *schemas.Schema {
	switch {
	case streamSchema == nil && !IsStateSchema(recordSchema):
		return recordSchema
	case streamSchema == nil:
		return nil
	case streamSchema.ID == recordSchema.ID:
		return streamSchema
	case hasSameLayout(streamSchema, recordSchema) && hasAllColumns(streamSchema, recordSchema):
		return recordSchema
	default:
		return nil
	}
}

// hasSameLayout reports whether two schemas fill the same main datasets.
func hasSameLayout(a, b *schemas.Schema) bool {
	return a.Layout == b.Layout && a.Frames == b.Frames && a.Class == b.Class && a.TimeName == b.TimeName &&
		len(a.Columns) > 0 && len(b.Columns) > 0 && a.Columns[0].Name == b.Columns[0].Name
}

// hasAllColumns reports whether streamSchema has a dataset for each field that recordSchema writes by default.
func hasAllColumns(streamSchema, recordSchema *schemas.Schema) bool {
	for _, column := range recordSchema.Columns {
		if !column.Optional && !slices.ContainsFunc(streamSchema.Columns, func(c schemas.Column) bool { return c.Name == column.Name }) {
			return false
		}
	}
	return true
}
