package structure

import (
	"fmt"
	"testing"
)

func resampleDocumentOf(config string) string {
	return documentOf(
		groupOf("data", `{"module":"resample","config":{"name":"angle",`+config+`},"attributes":{"units":"deg"}}`),
		groupOf("motor", streamOf("f144", ``)), groupOf("camera", streamOf("ad00", ``)), groupOf("events", streamOf("ev44", ``)),
		groupOf("table", streamOf("arrow", ``)), linkOf("alias", "motor"))
}

func TestResamplePathsAreResolved(t *testing.T) {
	for config, expected := range map[string]string{
		`"log":"/motor","at":"/camera"`:                      "angle /motor /camera previous",
		`"log":"../alias","at":"/events/","method":"linear"`: "angle /motor /events linear",
		`"log":"/table/x","at":"/table/y"`:                   "angle /table/x /table/y previous",
	} {
		r := parseExpecting(t, resampleDocumentOf(config), Advice, "").Root.Groups[0].Resamples[0]
		assertEqual(t, fmt.Sprintf("%s %s %s %s", r.Name, r.Log, r.At, r.Method), expected)
		assertEqual(t, formatAttributes(r.Attributes), `units=string[]["deg"]`)
	}
}

func TestInvalidResampleIsOmitted(t *testing.T) {
	for config, expected := range map[string]string{
		`"log":"/motor"`:                                 `"at" is missing`,
		`"log":"/motor/value","at":"/camera"`:            `config.log: "/motor/value" is not the group of a log`,
		`"log":"/events","at":"/camera"`:                 `"/events" is not the group of a log`,
		`"log":"/motor","at":"/camrea"`:                  `config.at: "/camrea" is not the group of a stream`,
		`"log":"/motor","at":"/table"`:                   `"/table" is not the group of a stream`,
		`"log":"/motor","at":"/camera","method":"cubic"`: `unknown value "cubic"`,
	} {
		assertEqual(t, fmt.Sprint(parseExpecting(t, resampleDocumentOf(config), Fault, expected).Root.Groups[0].Resamples), "[]")
	}
}
