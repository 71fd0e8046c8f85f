package jsondoc

import (
	"strings"
	"testing"
)

func TestOutlineRecordsPathsAndOffsets(t *testing.T) {
	const document = ` {"a": [0, {"odd key": "x\n", "raw": [1, 2]}], "b": 1, "b": 2, "c": null}`
	root, err := Outline([]byte(document), func(key string, _ Kind) bool { return key != "raw" })
	if err != nil {
		t.Fatal(err)
	}
	inner := root.Get("a").Members[1]
	if v := inner.Get("odd key"); v.Path() != `a[1]["odd key"]` || v.Text() != "x\n" {
		t.Errorf("got %s = %q", v.Path(), v.Text())
	}
	if v := inner.Get("raw"); v.Members != nil || string(v.Raw) != "[1, 2]" || v.Offset != strings.Index(document, "[1") {
		t.Errorf("got %+v", v)
	}
	if v := root.Get("c", "b"); string(v.Raw) != "2" {
		t.Errorf("got %s, expected the last b", v.Raw)
	}
}

func TestSuggest(t *testing.T) {
	knownKeys := []string{"type", "dtype", "value_units"}
	for word, expected := range map[string]string{
		"tpye":       `; did you mean "type"?`,
		"valueUnits": `; did you mean "value_units"?`,
		"colour":     "",
	} {
		if actual := Suggest(word, knownKeys); actual != expected {
			t.Errorf("%s: got %q", word, actual)
		}
	}
}

func TestQuoteTruncatesAndEscapes(t *testing.T) {
	if actual := Quote("\x1b[2J" + strings.Repeat("é", 1000)); len(actual) > 2*maxQuoteBytes || strings.Contains(actual, "\x1b") {
		t.Errorf("got %s", actual)
	}
}
