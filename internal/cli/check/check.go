// Package check validates a structure file, on its own and against
// the topics and sources on the brokers.
package check

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"nxwriter/internal/cli/discover"
	"nxwriter/internal/kafka"
	"nxwriter/internal/structure"
	"nxwriter/internal/structure/jsondoc"
	"nxwriter/schemas"
)

// The values of Finding.Severity.
const (
	Error   = "error"
	Warning = "warning"
	Advice  = "advice"
)

var severities = map[structure.Severity]string{structure.Fatal: Error, structure.Fault: Error, structure.Warning: Warning, structure.Advice: Advice}

// Finding is one problem in a structure file.
type Finding struct {
	Severity  string `json:"severity"`
	Line      int    `json:"line"`
	Path      string `json:"path"`       // in the JSON
	NeXusPath string `json:"nexus_path"` // in the file; empty for the root
	Message   string `json:"message"`
}

// Result is a structure file with its findings.
type Result struct {
	File     string    `json:"file"`
	OK       bool      `json:"ok"` // there are no errors
	Streams  int       `json:"streams"`
	Findings []Finding `json:"findings"` // in the order of their lines

	Document  []byte               `json:"-"`
	Structure *structure.Structure `json:"-"`
}

// File reads and checks a structure. The name "-" is standard input.
func File(name string) (*Result, error) {
	in := os.Stdin
	if name != "-" {
		var err error
		if in, err = os.Open(name); err != nil {
			return nil, err
		}
		defer in.Close()
	}
	document, err := io.ReadAll(io.LimitReader(in, jsondoc.MaxBytes+1)) // the parser rejects a longer document
	if err != nil {
		return nil, err
	}
	r := &Result{File: name, OK: true, Findings: []Finding{}, Document: jsondoc.UTF8(document)}
	r.Structure = structure.Check(r.Document)
	for _, p := range r.Structure.Problems {
		r.addFinding(Finding{severities[p.Severity], p.Line, p.JSONPath, p.NeXusPath, p.Message})
	}
	for _, stream := range r.Structure.Streams() {
		if !stream.Companion {
			r.Streams++
		}
	}
	return r, nil
}

func (r *Result) addFinding(f Finding) {
	r.Findings, r.OK = append(r.Findings, f), r.OK && f.Severity != Error
}

// FormatFinding formats f as FILE:LINE: SEVERITY: MESSAGE, which editors parse.
func (r *Result) FormatFinding(f Finding) string {
	parts := []string{fmt.Sprintf("%s:%d", r.File, f.Line), f.Severity, f.NeXusPath, f.Path, f.Message}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ": ")
}

// FormatFindings formats the findings of one severity.
func (r *Result) FormatFindings(severity string) (texts []string) {
	for _, f := range r.Findings {
		if f.Severity == severity {
			texts = append(texts, r.FormatFinding(f))
		}
	}
	return texts
}

// IgnoredKeys lists the keys other than nexus_structure, if the document is a whole command.
func (r *Result) IgnoredKeys() (keys []string) {
	top, _ := jsondoc.Outline(r.Document, func(string, jsondoc.Kind) bool { return false })
	if top.Get("nexus_structure") == nil {
		return nil
	}
	for _, member := range top.Members {
		if member.Key != "nexus_structure" && member.Key != "cmd" {
			keys = append(keys, member.Key)
		}
	}
	return keys
}

// CheckBrokers adds a finding for each topic that the brokers lack, which would
// fail a job, and for each source that is absent from its topic's sample.
func (r *Result) CheckBrokers(ctx context.Context, cluster kafka.Config, limits discover.Limits) error {
	var names []string
	for _, stream := range r.Structure.Streams() {
		names = append(names, stream.Topic)
	}
	if len(names) == 0 {
		return nil
	}
	topics, err := discover.SampleTopics(ctx, cluster, limits, names...)
	if err == nil {
		r.compareTopics(topics)
	}
	return err
}

func (r *Result) compareTopics(topics []discover.Topic) {
	locations := locateStreams(r.Document)
	for _, topic := range topics {
		schemasBySource := map[string][]string{} // the schemas of each source
		var sources []string
		for _, s := range topic.Sources {
			schemasBySource[s.Name], sources = append(schemasBySource[s.Name], s.Schema), append(sources, s.Name)
		}
		unknownSchemas := topic.DescribeUnknownSchemas()
		if unknownSchemas != "" {
			unknownSchemas = "; " + unknownSchemas
		}
		for at, stream := range r.Structure.Streams() {
			if stream.Topic != topic.Name || stream.Companion {
				continue
			}
			if topic.Error != "" {
				r.addFinding(locations.newFinding(Error, at, stream, "topic", topic.Error))
				break
			}
			switch sentSchemas := schemasBySource[stream.Source]; {
			case len(sentSchemas) == 0:
				r.addFinding(locations.newFinding(Warning, at, stream, "source", describeMissingSource(topic, stream.Source)+cmp.Or(jsondoc.Suggest(stream.Source, sources), unknownSchemas)))
			case stream.Schema != nil && !slices.Contains(sentSchemas, schemas.ByID(stream.Schema.ID).Name):
				r.addFinding(locations.newFinding(Warning, at, stream, "source", fmt.Sprintf("source %s sends %s, not %s", jsondoc.Quote(stream.Source), strings.Join(sentSchemas, " and "), stream.Schema.Name)))
			}
		}
	}
	slices.SortStableFunc(r.Findings, func(a, b Finding) int { return a.Line - b.Line })
}

func describeMissingSource(topic discover.Topic, source string) string {
	if topic.Whole {
		return fmt.Sprintf("topic %q has no message from source %s", topic.Name, jsondoc.Quote(source))
	}
	return fmt.Sprintf("the newest %d messages of topic %q have none from source %s", topic.Sampled, topic.Name, jsondoc.Quote(source))
}
