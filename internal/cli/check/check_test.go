package check

import (
	"os"
	"slices"
	"strconv"
	"testing"

	"nxwriter/internal/cli/discover"
)

const document = `{"children": [
 {"type": "group", "name": "a", "children": [{"module": "ev44", "config": {"topic": "events", "source": "bank"}}]},
 {"type": "group", "name": "b", "children": [{"module": "ev44", "config": {"topic": "events",
   "source": "monitr"}}]},
 {"type": "group", "name": "c", "children": [{"module": "ev44", "config": {"topic": "events", "source": "monitor"}}]},
 {"type": "group", "name": "d", "children": [{"module": "ev44", "config": {"topic": "gone", "source": "bank"}}]}
]}`

var sampledTopics = []discover.Topic{
	{Name: "events", Whole: true, Sources: []discover.Source{{Name: "bank", Schema: "ev44"}, {Name: "monitor", Schema: "da00"}}},
	{Name: "gone", Error: "no such topic"},
}

func checkDocument(t *testing.T, text string) *Result {
	t.Chdir(t.TempDir())
	if err := os.WriteFile("s.json", []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	r, err := File("s.json")
	if err != nil || !r.OK || r.Streams != 4 {
		t.Fatalf("got %+v, %v", r, err)
	}
	return r
}

func TestBrokerFindingsHaveLineAndPath(t *testing.T) {
	r := checkDocument(t, "\ufeff"+document)
	r.compareTopics(sampledTopics)
	expected := []string{
		`s.json:4: warning: /b: children[1].children[0].config.source: topic "events" has no message from source "monitr"; did you mean "monitor"?`,
		`s.json:5: warning: /c: children[2].children[0].config.source: source "monitor" sends da00, not ev44`,
		`s.json:6: error: /d: children[3].children[0].config.topic: no such topic`,
	}
	if actual := append(r.FormatFindings(Warning), r.FormatFindings(Error)...); r.OK || !slices.Equal(actual, expected) {
		t.Errorf("got %q\nexpected %q", actual, expected)
	}
}

func TestWholeCommandWithAQuotedStructure(t *testing.T) {
	r := checkDocument(t, `{"cmd": "start", "start_time": 1, "nexus_structure": `+strconv.Quote(document)+`}`)
	r.compareTopics(sampledTopics)
	if actual := append(r.IgnoredKeys(), r.FormatFindings(Error)...); !slices.Equal(actual, []string{"start_time", "s.json:1: error: /d: no such topic"}) {
		t.Errorf("got %q", actual)
	}
}
