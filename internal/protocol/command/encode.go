package command

import (
	"encoding/json/jsontext"
	"strconv"

	"nxwriter/internal/structure/jsondoc"
)

// EncodeJSON makes the record of a JSON command. A zero Start, a Stop that is
// zero or "now", and the Open stop of a start or switch are left to their defaults.
func (c Command) EncodeJSON() []byte {
	record := appendText([]byte(`{"cmd":`), string(c.Kind))
	key := func(name string) []byte { return append(appendText(append(record, ','), name), ':') }
	for _, field := range [][2]string{
		{"job_id", c.JobID}, {"new_job_id", c.NewJobID}, {"command_id", c.ID}, {"service_id", c.ServiceID},
		{"file_name", c.FileName}, {"instrument_name", c.Instrument},
	} {
		if field[1] != "" {
			record = appendText(key(field[0]), field[1])
		}
	}
	if c.Start != 0 && c.Kind != Stop {
		record = appendText(key(c.startKey()), FormatTime(c.Start))
	}
	if c.Stop != 0 && !c.StopIsNow && (c.Stop != Open || c.Kind == Stop) {
		record = appendText(key(stopTimeKey), FormatTime(c.Stop))
	}
	if c.MaxDataFileBytes != nil {
		record = strconv.AppendInt(key(maxDataFileSizeKey), *c.MaxDataFileBytes, 10)
	}
	if c.ShardCount != 0 {
		record = strconv.AppendInt(key("shards"), int64(c.ShardCount), 10)
	}
	if c.Abort {
		record = append(key("abort"), "true"...)
	}
	if c.Metadata != "" {
		record = append(key("metadata"), ToJSON(c.Metadata)...)
	}
	// An invalid structure is sent as a string, so that the service reports its syntax error.
	if structure := jsontext.Value(jsondoc.UTF8(c.Structure)); structure.Kind() == '{' && isJSON(structure) {
		record = append(key("nexus_structure"), structure...)
	} else if c.Structure != nil {
		record = appendText(key("nexus_structure"), string(structure))
	}
	return append(record, '}')
}

func isJSON(text jsontext.Value) bool { return text.IsValid(jsontext.AllowDuplicateNames(true)) }

func appendText(record []byte, text string) []byte {
	record, _ = jsontext.AppendQuote(record, text) // bytes that are not UTF-8 become U+FFFD
	return record
}

// ToJSON returns JSON text unchanged, and any other non-empty text as a JSON string.
func ToJSON(text string) string {
	if text == "" || isJSON([]byte(text)) {
		return text
	}
	return string(appendText(nil, text))
}
