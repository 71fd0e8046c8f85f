package schemas_test

import (
	"encoding/json/jsontext"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v5"

	"nxwriter/internal/protocol/report"
	"nxwriter/schemas"
)

func TestReportSchemasAgreeWithTheGoTypes(t *testing.T) {
	for name, goType := range map[string]reflect.Type{
		report.TypeAnswer:   reflect.TypeFor[report.Answer](),
		report.TypeStatus:   reflect.TypeFor[report.Status](),
		report.TypeFinished: reflect.TypeFor[report.Finished](),
	} {
		compareJSONSchema(t, name, schemas.JSON(name), goType)
	}
}

var jsonTypes = map[reflect.Kind][]string{
	reflect.String: {"string"}, reflect.Bool: {"boolean"}, reflect.Float64: {"number"},
	reflect.Int: {"integer"}, reflect.Int32: {"integer"}, reflect.Int64: {"integer"},
	reflect.Pointer: {"integer", "null"}, reflect.Slice: {"array", "null"}, reflect.Struct: {"object"}, reflect.Map: {"object"},
	reflect.Array: {"string"}, // a UUID
}

func compareJSONSchema(t *testing.T, path string, schema *jsonschema.Schema, goType reflect.Type) {
	t.Helper()
	if schema.Ref != nil {
		schema = schema.Ref
	}
	switch {
	case goType == reflect.TypeFor[jsontext.Value]():
	case schema.Constant != nil:
		if path != schema.Constant[0].(string)+".type" {
			t.Errorf("%s is fixed at %v", path, schema.Constant)
		}
	case !slices.Equal(schema.Types, jsonTypes[goType.Kind()]):
		t.Errorf("%s is %v in the schema and %v in Go", path, schema.Types, goType)
	case goType.Kind() == reflect.Slice:
		compareJSONSchema(t, path+"[]", schema.Items2020, goType.Elem())
	case goType.Kind() == reflect.Struct:
		unmatched := maps.Clone(schema.Properties)
		for _, field := range reflect.VisibleFields(goType) {
			key, options, _ := strings.Cut(field.Tag.Get("json"), ",")
			switch {
			case key == "" || key == "-":
			case unmatched[key] == nil:
				t.Errorf("%s.%s is not in the schema", path, key)
			case slices.Contains(schema.Required, key) != (options == ""):
				t.Errorf("%s.%s must be required unless Go can omit it", path, key)
			default:
				compareJSONSchema(t, path+"."+key, unmatched[key], field.Type)
			}
			delete(unmatched, key)
		}
		for key := range unmatched {
			t.Errorf("%s.%s is not in the Go type", path, key)
		}
	}
}
