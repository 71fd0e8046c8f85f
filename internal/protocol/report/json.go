package report

import (
	"encoding/json/jsontext"
	"encoding/json/v2"

	"nxwriter/internal/monitor/logging"
)

// jsonOptions accept the names and metadata that commands may contain. Invalid UTF-8 becomes U+FFFD.
var jsonOptions = json.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true), json.Deterministic(true))

// Marshal encodes a report, or a part of one, with its control characters escaped.
func Marshal(value any) []byte {
	data, _ := json.Marshal(value, jsonOptions) // every field of a report is encodable
	return logging.EscapeJSON(data)
}

// Unmarshal decodes a report, and ignores unknown keys.
func Unmarshal(data []byte, value any) error { return json.Unmarshal(data, value, jsonOptions) }
