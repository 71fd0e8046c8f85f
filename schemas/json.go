package schemas

import (
	"embed"
	"io"
	"io/fs"
	"strings"
	"sync"

	"github.com/santhosh-tekuri/jsonschema/v5"
)

//go:embed json/*.schema.json
var jsonFiles embed.FS

const jsonScheme = "embedded:///"

var compiledJSON = sync.OnceValue(func() map[string]*jsonschema.Schema {
	compiler := jsonschema.NewCompiler()
	compiler.LoadURL = func(url string) (io.ReadCloser, error) {
		return jsonFiles.Open(strings.TrimPrefix(url, jsonScheme))
	}
	compiledSchemas := map[string]*jsonschema.Schema{}
	files, _ := fs.ReadDir(jsonFiles, "json") // it is embedded
	for _, file := range files {
		compiledSchemas[strings.TrimSuffix(file.Name(), ".schema.json")] = compiler.MustCompile(jsonScheme + "json/" + file.Name())
	}
	return compiledSchemas
})

// JSON returns the JSON Schema of a command (start, stop, switch) or a report
// (answer, status, finished), and nil for any other name.
func JSON(name string) *jsonschema.Schema { return compiledJSON()[name] }
