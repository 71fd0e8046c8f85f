package structure

import (
	"fmt"
	"strings"
	"testing"
)

func sourceOf(module, source string) string {
	return fmt.Sprintf(`{"module":%q,"config":{"topic":"t","source":%q}}`, module, source)
}

func TestConflictingStreamGoesToASubgroup(t *testing.T) {
	for _, test := range []struct {
		nodes    []string
		expected string
	}{
		{[]string{sourceOf("f144", "a"), sourceOf("f144", "b")}, "/g a; /g/b b"},
		{[]string{sourceOf("ev44", "a"), sourceOf("ev44", "b"), sourceOf("f144", "c")}, "/g a; /g/b b; /g/c c"},
		{[]string{sourceOf("auto", "a"), sourceOf("auto", "x/y"), sourceOf("da00", "..")}, "/g a; /g/x_y x/y; /g/_.. .."},
		{[]string{sourceOf("f144", "a"), sourceOf("se00", "time"), sourceOf("se00", "time")}, "/g a; /g/time_2 time; /g/time_3 time"},
		{[]string{sourceOf("f144", "a"), sourceOf("f144", "b"), datasetOf("b", `"values":1`)}, "/g a; /g/b_2 b"},
	} {
		s := Parse([]byte(documentOf(groupOf("g", test.nodes...))))
		var placed []string
		for path, stream := range s.Streams() {
			if !stream.Companion {
				placed = append(placed, path+" "+stream.Source)
			}
		}
		assertEqual(t, strings.Join(placed, "; "), test.expected)
		for _, problem := range s.Problems {
			if problem.Severity > Warning {
				t.Error(problem)
			}
		}
		assertEqual(t, fmt.Sprint(s.DroppedStreams), "[]")
	}
}

func TestSubgroupHasTheAttributesAndCompanionsOfItsStream(t *testing.T) {
	document := documentOf(sourceOf("ev44", "a"), sourceOf("f144", "b"), linkOf("l", "b/value"))
	subgroup := parseExpecting(t, document, Warning, `source "b" is written to the subgroup "b"`).Root.Groups[0]
	assertEqual(t, formatAttributes(subgroup.Attributes), `NX_class=string[]["NXlog"]; writer_module=string[]["f144"]; topic=string[]["t"]; source=string[]["b"]`)
	assertEqual(t, formatEach(subgroup.Streams, formatStream), "f144:search; +ep01:search; +al00:search")
}

func TestDroppedStreamsAreListed(t *testing.T) {
	for node, expected := range map[string]string{
		`{"module":"f144"}`: `/g: children[0].children[1]: the stream of source "" is not written`,
		`{"module":"f144","config":{"topic":"a b","source":"x"}}`:              `source "x"`,
		`{"type":"stream","stream":{"topic":"t","source":"x"}}`:                `source "x"`,
		`{"modul":"f144","config":{"topic":"t","source":"x"}}`:                 `source "x"`,
		`{"type":"group","name":"h","children":` + sourceOf("f144", "x") + `}`: `source "x"`,
		groupOf("a/b", groupOf("c", sourceOf("f144", "x"))):                    `source "x"`,
		groupOf("value", sourceOf("f144", "x")):                                `/g/value: `,
		groupOf("h", streamOf("da00", `,"variables":[{"name":"time"}]`)):       `/g/h: `,
	} {
		dropped := Parse([]byte(documentOf(groupOf("g", sourceOf("f144", "kept"), node, datasetOf("invalid", `"dtype":"i"`))))).DroppedStreams
		if len(dropped) != 1 || !strings.Contains(dropped[0], expected) {
			t.Errorf("%s: got %q; expected one message with %q", node, dropped, expected)
		}
	}
}

func TestLinkIntoAStreamGroupNeedsADatasetOfThatStream(t *testing.T) {
	for _, test := range []struct{ stream, valid, invalid string }{
		{streamOf("f144", ``), "value alarm_time value_text", "vaule"},
		{streamOf("ev44", ``), "event_id event_index", "event_ids"},
		{streamOf("ad00", ``), "frame_id frame_attribute_Exposure", "data"},
		{streamOf("da00", `,"variables":[{"name":"signal"}]`), "signal time", "singal"},
	} {
		for name := range strings.FieldsSeq(test.valid) {
			parseValid(t, groupOf("g", test.stream), linkOf("l", "g/"+name))
		}
		parseExpecting(t, documentOf(groupOf("g", test.stream), linkOf("l", "g/"+test.invalid)), Warning, `/l: children[1].config.source: the link's target`)
	}
	parseValid(t, groupOf("a", streamOf("arrow", ``)), groupOf("d", streamOf("da00", ``)), linkOf("l", "a/column/value"), linkOf("m", "d/any"))
}
