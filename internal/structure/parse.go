package structure

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"

	"nxwriter/internal/structure/jsondoc"
)

type node = jsondoc.Value

// parser holds the state that spans a whole document.
type parser struct {
	problems       []Problem
	reportedCounts [Fatal + 1]int
	limitExceeded  bool // parsing stops once it is set

	streamCount                   int
	generatedBytes, reservedBytes int // bytes, against maxGeneratedBytes and maxReservedBytes

	root         *scope
	links        []*reference
	dependencies []*reference
	resamples    []resampleNode
	addedStreams map[*node]bool
	nexusPaths   map[*node]string // cache of nexusPath
}

// Parse reads a nexus_structure in either dialect, or a command that holds
// one. The result is never nil and keeps no part of the document.
func Parse(document []byte) *Structure { return parse(document, parseOptions{}) }

// Check is like Parse, and also lists violations of the NeXus conventions as Advice.
func Check(document []byte) *Structure { return parse(document, parseOptions{checkConventions: true}) }

type parseOptions struct {
	checkConventions bool
	isUnquoted       bool // the document was a JSON string, so it cannot be one again
}

func parse(document []byte, options parseOptions) *Structure {
	document = jsondoc.UTF8(document)
	top, err := jsondoc.Outline(document, containsNodes)
	if err != nil {
		return newFatalStructure(err.Line, err.Cause)
	}
	top = cmp.Or(top.Get("nexus_structure"), top)
	line := 1 + bytes.Count(document[:top.Offset], newline)
	switch {
	case top.Kind() == jsondoc.Object:
		return parseRoot(top, document, options)
	case top.Kind() == jsondoc.Text && !options.isUnquoted:
		options.isUnquoted = true
		s := parse(jsondoc.Unquote(top.Raw), options)
		for i := range s.Problems {
			s.Problems[i].Line = line
		}
		return s
	default:
		return newFatalStructure(line, fmt.Sprintf(`a structure is an object with "children", not %s`, top.Kind()))
	}
}

var newline = []byte("\n")

// containsNodes selects the values to outline. Lists of numbers can be very large and stay raw.
func containsNodes(key string, kind jsondoc.Kind) bool {
	switch key {
	case "children", "attributes", "variables", "constants", "shape":
		return true
	default:
		return kind == jsondoc.Object
	}
}

func newFatalStructure(line int, cause string) *Structure {
	return &Structure{Root: &Group{}, Problems: []Problem{{Severity: Fatal, Line: line, Message: cause}}}
}

func parseRoot(top *node, document []byte, options parseOptions) *Structure {
	p := &parser{root: newScope(nil, ""), addedStreams: map[*node]bool{}, nexusPaths: map[*node]string{}}
	p.checkKeys(top, rootKeys)
	if top.Get("children") == nil {
		p.report(Warning, top, `the structure has no "children", so the file will be empty`)
	}
	if name := top.Get("name"); name != nil {
		p.report(Warning, name, `the outermost object is the file's root, which has no name; a group belongs in its "children"`)
	}
	p.readGroup(p.root, []*node{top})
	p.resolveResamples()
	p.checkLinks()
	if options.checkConventions && !p.limitExceeded {
		p.checkConventions(p.root, top)
		for _, dependency := range p.dependencies {
			p.checkDependency(dependency)
		}
	}
	s := &Structure{
		Root:            p.root.Group,
		TemplateVersion: p.readText(top.Get("template_version")),
		DynamicVersion:  p.readText(top.Get("dynamic_version")),
	}
	if !p.limitExceeded {
		s.DroppedStreams = p.listDroppedStreams(nil, top)
	}
	s.Problems = p.listProblems(document)
	return s
}

// report records a problem. Beyond maxProblems it is only counted.
func (p *parser) report(severity Severity, at *node, format string, args ...any) (listed bool) {
	if p.limitExceeded {
		return false
	}
	if p.reportedCounts[severity]++; p.reportedCounts[severity] > maxProblems {
		return false
	}
	p.problems = append(p.problems, Problem{Severity: severity, NeXusPath: p.nexusPath(at), JSONPath: at.Path(), Message: fmt.Sprintf(format, args...), offset: at.Offset})
	return true
}

// nexusPath returns the path in the file of the innermost named node that contains v.
// Names that cannot be part of a path are omitted.
func (p *parser) nexusPath(v *node) string {
	parent := v.Parent()
	if parent == nil {
		return ""
	}
	result, cached := p.nexusPaths[v]
	if cached {
		return result
	}
	result = p.nexusPath(parent)
	if parent.Key == "children" {
		name := cmp.Or(v.Get("name"), v.Get("config").Get("name")).Text()
		if name != "" && len(name) <= maxNameBytes && len(result) <= maxPathBytes && !strings.ContainsAny(name, "/\x00") {
			result += "/" + name
		}
	}
	p.nexusPaths[v] = result
	return result
}

// lastProblem returns the last recorded problem, to add details that are too costly for unlisted ones.
func (p *parser) lastProblem() *Problem { return &p.problems[len(p.problems)-1] }

// listProblems puts the problems in document order and gives them their lines.
func (p *parser) listProblems(document []byte) []Problem {
	for severity, count := range p.reportedCounts {
		if count > maxProblems {
			description := fmt.Sprintf("%d more problems of this severity are not listed", count-maxProblems)
			p.problems = append(p.problems, Problem{Severity: Severity(severity), Message: description, offset: len(document)})
		}
	}
	slices.SortStableFunc(p.problems, func(a, b Problem) int { return a.offset - b.offset })
	line, counted := 1, 0
	for i := range p.problems {
		problem := &p.problems[i]
		line += bytes.Count(document[counted:problem.offset], newline)
		problem.Line, counted = line, problem.offset
	}
	return p.problems
}
