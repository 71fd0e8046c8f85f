package structure

import (
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"nxwriter/internal/ndarray"
)

var invalidNodes = map[string]string{
	`7`:                                      "children[0]: expected an object, not a number",
	`{"name":"g"}`:                           `"type" is missing`,
	`{"type":"gruop"}`:                       `children[0].type: unknown value "gruop"`,
	`{"module":"f144"}`:                      `"config" is missing`,
	groupOf(""):                              "name: must not be empty",
	groupOf("a/b"):                           `"a/b" cannot be a name`,
	linkOf(".", "/"):                         `"." cannot be a name`,
	datasetOf("d", `"dtype":"int"`):          `"values" is missing`,
	datasetOf("d", `"values":1,"dtype":"i"`): `children[0].config.dtype: unknown type "i"`,
	datasetOf("d", `"values":"a\u0000b"`):    "holds a NUL",
	datasetOf("d", `"values":[1,[2]]`):       "lists and single values",
	datasetOf("d", `"values":[{}]`):          "not an object",

	`{"module":"f144","config":{"topic":"t"}}`:                          `"source" is missing`,
	`{"module":"f144","config":{"topic":"a b","source":"s"}}`:           `"a b" cannot be a Kafka topic`,
	`{"type":"dataset","name":"d","values":[1],"dataset":{"size":[2]}}`: "does not match the 1 values",
	streamOf("da00", `,"variables":[{"name":"time"}]`):                  `needs the name "time" twice`,
}

func TestInvalidNodeIsOmitted(t *testing.T) {
	for node, expected := range invalidNodes {
		root := parseExpecting(t, documentOf(node, groupOf("good")), Fault, expected).Root
		if len(root.Groups) != 1 || len(root.Datasets)+len(root.Streams)+len(root.Links) > 0 {
			t.Errorf("%s: got %+v", node, root)
		}
	}
}

func TestNameCollisions(t *testing.T) {
	log, one := streamOf("f144", ``), `"values":1`
	for _, test := range []struct{ first, second, expected string }{
		{datasetOf("average_value", one), log, `children[0]: this dataset needs the name "average_value"`},
		{streamOf("ev44", ``), groupOf("event_index"), "this group"},
		{log, linkOf("alarm_time", "/"), "this link"},
		{datasetOf("x", one), groupOf("x"), "which the group at children[1] has"},
		{datasetOf("x", one), datasetOf("x", `"values":2`), "which the dataset at children[0] has"},
		{datasetOf("end_time", one), `{"module":"mdat","config":{"name":"end_time"}}`, "this mdat item"},
	} {
		parseExpecting(t, documentOf(test.first, test.second), Fault, test.expected)
	}
}

func TestDuplicateNodesAreMerged(t *testing.T) {
	runTimes := `{"module":"mdat","config":{"items":["start_time","end_time"]}}`
	root := parseValid(t,
		groupOf("g", datasetOf("a", `"values":1`), linkOf("l", "a"), runTimes),
		groupOf("g", datasetOf("a", `"values":1,"attributes":{"units":"m"}`), datasetOf("b", `"values":2`), linkOf("l", "/g/a"), runTimes))
	g := root.Groups[0]
	assertEqual(t, fmt.Sprint(len(root.Groups), g.Links, g.RunTimes), "1 [{l /g/a}] [start_time end_time]")
	assertEqual(t, formatDatasets(g.Datasets), `a int64[][1] units=string[]["m"]; b int64[][2]`)
}

func TestDanglingLinks(t *testing.T) {
	s := Parse([]byte(documentOf(
		groupOf("log", streamOf("auto", ``)),
		groupOf("g", datasetOf("d", `"values":1`),
			linkOf("forward", "alias/d"), linkOf("alias", "/g/"), `{"type":"link","name":"streamed","target":"../log/event_id"}`,
			linkOf("absent", "../nothing"), linkOf("within", "d/x"), linkOf("ping", "pong"), linkOf("pong", "ping")))))
	dangling := slices.DeleteFunc(s.Problems, func(p Problem) bool { return p.Severity != Warning })
	assertEqual(t, formatEach(dangling, func(p Problem) string { return p.Link }), "/g/absent; /g/within; /g/ping; /g/pong")
	assertEqual(t, formatEach(s.Root.Groups[1].Links, func(l Link) string { return l.Target }),
		"/g/alias/d; /g; /log/event_id; /nothing; /g/d/x; /g/pong; /g/ping")
}

func TestProblemsHavePathAndLine(t *testing.T) {
	s := Check([]byte(`{"children":[
		{"type":"group","name":"g","required_devices":[],"atributes":[]},
		{"module":"dataset","config":{"name":"d","values":1,"values":1.5},
			"attributes":{"depends_on":"g/x"}},
		"$USERS$",
		{"module":"f145","config":{}}]}`))
	expected := []string{
		`0 2 /g: children[0]: the group "g" has no NX_class`,
		`0 2 /g: children[0].atributes: unknown key; did you mean "attributes"?`,
		`0 3 /d: children[1]: the dataset "d" has no units`,
		`1 3 /d: children[1].config.values: the key is repeated; only the last counts`,
		`0 4 /d: children[1].attributes.depends_on: depends_on names "/g/x", which is not declared`,
		`1 5 children[2]: the placeholder "$USERS$" was not replaced and is omitted`,
		`3 6 children[3].module: unknown module "f145"; expected one of ` + listModuleNames(),
	}
	assertEqual(t, formatEach(s.Problems, func(p Problem) string { return fmt.Sprintf("%d %d %v", p.Severity, p.Line, p) }), strings.Join(expected, "; "))
}

func TestManyWarningsDoNotHideAFault(t *testing.T) {
	problems := Parse([]byte(documentOf(strings.Repeat(`"$USERS$",`, maxProblems+5) + "7"))).Problems
	assertEqual(t, formatEach(problems[maxProblems:], Problem.Error),
		"children[1005]: expected an object, not a number; 5 more problems of this severity are not listed")
}

func TestDocumentEncodingsAndWrappers(t *testing.T) {
	clean := documentOf("\n" + datasetOf("größe", `"values":"Å 温度"`) + "\n")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	for _, document := range []string{
		clean, "\ufeff" + clean, utf16, strings.ReplaceAll(clean, "\n", "\r\n"), strconv.Quote(clean),
		`{"cmd":"start","nexus_structure":` + clean + `}`,
		`{"nexus_structure":` + strconv.Quote(clean) + `}`,
	} {
		assertEqual(t, formatDatasets(parseExpecting(t, document, Advice, "").Root.Datasets), `größe string[]["Å 温度"]`)
	}
}

func TestUnreadableDocuments(t *testing.T) {
	for _, test := range []struct {
		document, expected string
		line               int
	}{
		{"", "it is empty", 1},
		{"\n[]", "not a list", 2},
		{"{\n\"children\":[{},\n]}", "invalid character ','", 2},
		{"{\n\"children\":[\n", "it ends before", 3},
		{"{}\n}", "more text follows", 2},
		{"{\n\n\"a\":\"\xe9\"}", "invalid UTF-8", 3},
	} {
		if actual := parseExpecting(t, test.document, Fatal, test.expected).Problems[0].Line; actual != test.line {
			t.Errorf("%q: line %d, expected %d", test.document, actual, test.line)
		}
	}
}

func numberedNodes(count int, node func(name string) string) string {
	nodes := make([]string, count)
	for i := range nodes {
		nodes[i] = node(strconv.Itoa(i))
	}
	return strings.Join(nodes, ",")
}

func nestedGroups(depth int, name string) (node string) {
	for range depth {
		node = groupOf(name, node)
	}
	return node
}

// measureAllocation returns the bytes that work allocates.
func measureAllocation(work func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

func TestLimitsAreCheckedBeforeAllocating(t *testing.T) {
	ragged := "[[" + strings.Repeat("0,", 9999) + "0]" + strings.Repeat(",[]", 9999) + "]"
	frames := func(name string) string {
		return groupOf(name, streamOf("ad00", `,"dtype":"uint16","array_size":[10000,10000]`))
	}
	for _, test := range []struct{ node, expected string }{
		{nestedGroups(200, "g"), "256 levels"},
		{nestedGroups(5, strings.Repeat("g", 1000)), "4096 bytes"},
		{groupOf(strings.Repeat("g", maxNameBytes+1)), "1024 for a name"},
		{datasetOf("d", `"values":`+strings.Repeat("[", 17)+strings.Repeat("]", 17)), "16 dimensions"},
		{datasetOf("d", `"values":`+ragged), "padding"},
		{`{"type":"dataset","name":"d","values":"","dataset":{"string_size":1e18}}`, "padding"},
		{streamOf("da00", `,"constants":[{"name":"x","data":{"first":0,"last":1,"size":1e9}}]`), "generated values"},
		{streamOf("da00", `,"variables":[{"name":"x","unit":1e6}]`), "bytes to reserve"},
		{streamOf("ad00", `,"array_size":[4294967296,4294967296,0]`), "elements"},
		{streamOf("ad00", `,"dtype":"double","array_size":[10000,10000]`), "256 MB"},
		{streamOf("ev44", `,"chunk_size":1e9`), "256 MB"},
		{streamOf("hs00", `,"shape":[{"size":1e12},{"size":1e12}]`), "256 MB"},
		{numberedNodes(6, frames), "all streams"},
	} {
		if bytes := measureAllocation(func() { parseExpecting(t, documentOf(test.node), Fatal, test.expected) }); bytes > 1<<20 {
			t.Errorf("%s: took %d bytes", test.expected, bytes)
		}
	}
}

func TestStreamLimit(t *testing.T) {
	alarm := func(name string) string { return groupOf(name, streamOf("al00", ``)) }
	s := parseExpecting(t, documentOf(numberedNodes(maxStreams+1, alarm)), Fatal, "children[100000].children[0]: more than the limit of 100000 streams")
	keptCount := 0
	for range s.Streams() {
		keptCount++
	}
	assertEqual(t, strconv.Itoa(keptCount), "100000")
}

func TestLargeArrayAllocatesOnlyItsValues(t *testing.T) {
	const count = 500_000
	document := []byte(documentOf(groupOf("g", datasetOf("d", `"dtype":"float","values":[`+strings.Repeat("0.125,", count-1)+"1]"))))
	var s *Structure
	bytes := measureAllocation(func() { s = Parse(document) })
	if value := s.Root.Groups[0].Datasets[0].Value; value.Len() != count || bytes > len(value.Data)+64<<10 {
		t.Errorf("%d values took %d bytes", value.Len(), bytes)
	}
}

func FuzzParse(f *testing.F) {
	for node := range invalidNodes {
		f.Add([]byte(documentOf(node)))
	}
	f.Add([]byte(documentOf(
		groupOf("a", streamOf("f144", `,"dtype":"int","array_size":[2],"chunk_size":8`), linkOf("l", "../b/x")),
		groupOf("b", streamOf("auto", `,"variables":[{"name":"v","data":[1],"unit":3,"axes":["x"]}],
			"constants":[{"name":"x","data":{"first":0,"last":1,"size":3}}],"shape":[{"size":1,"label":"e","edges":[0,1]}]`)),
		datasetOf("d", `"values":[[1,2.5],[null]],"attributes":[{"name":"vector","values":["1"],"dtype":"string"}]`))))
	f.Fuzz(func(t *testing.T, document []byte) {
		Check(document).Walk(func(path string, g *Group) {
			names := slices.Clone(g.RunTimes)
			for _, child := range g.Groups {
				names = append(names, child.Name)
			}
			for _, link := range g.Links {
				names = append(names, link.Name)
			}
			for _, stream := range g.Streams {
				names = append(names, stream.Names()...)
			}
			for _, dataset := range g.Datasets {
				names = append(names, dataset.Name)
				if v := dataset.Value; len(v.Data) != v.Len()*v.Type.Size() || v.Type == ndarray.Text && len(v.Text) != v.Len() {
					t.Errorf("%s: %+v does not fill its shape", path, dataset)
				}
			}
			slices.Sort(names)
			for i, name := range names {
				if name == "" || name == "." || strings.ContainsAny(name, "/\x00") || i > 0 && name == names[i-1] {
					t.Errorf("%s: the name %q is invalid or repeated", path, name)
				}
			}
		})
	})
}
