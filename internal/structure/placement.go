package structure

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"nxwriter/internal/structure/jsondoc"
)

// addStreams adds streams to a group, each followed by those of its companions that no
// node replaces. It returns the streams that need a name which an earlier stream has, and all if s is a geometry.
func (p *parser) addStreams(s *scope, nodes []*streamNode) (conflicting []*streamNode) {
	var added []*streamNode
	for _, n := range nodes {
		names := n.stream.Names()
		for _, dataset := range n.datasets {
			names = append(names, dataset.Name)
		}
		if s.isGeometry() || slices.ContainsFunc(names, func(name string) bool { return s.entries[name] != nil }) {
			conflicting = append(conflicting, n)
			continue
		}
		if !p.claimNames(s, &entry{kind: "stream", at: n.at, stream: n.stream}, names...) {
			continue
		}
		added, p.addedStreams[n.at] = append(added, n), true
		s.Datasets = append(s.Datasets, n.datasets...)
		for _, attribute := range n.attributes.list {
			s.attributes.setIfAbsent(attribute.Name, attribute.Value)
		}
	}
	for _, n := range added {
		s.Streams = append(s.Streams, n.stream)
		for _, companion := range n.newCompanions(n.schema) {
			owner := s.entries[companion.Schema.TimeName]
			replaced := owner != nil && owner.stream != nil && !owner.stream.Companion
			if !replaced && p.claimNames(s, &entry{kind: "stream", at: n.at, stream: companion}, companion.Names()...) {
				s.Streams = append(s.Streams, companion)
			}
		}
	}
	return conflicting
}

// isGeometry reports whether the group's class has a fixed set of datasets: scippnexus fails on any other.
func (s *scope) isGeometry() bool {
	class := s.attributes.getText("NX_class")
	return class == "NXcylindrical_geometry" || class == "NXoff_geometry"
}

// addStreamSubgroups gives each stream a subgroup of s that is named after its source.
// It runs after all other names of s are claimed, so that it displaces nothing.
func (p *parser) addStreamSubgroups(s *scope, nodes []*streamNode) {
	suffixes := map[string]int{} // the last one used for each base name
	for _, n := range nodes {
		baseName := strings.ReplaceAll(n.base.Source, "/", "_")
		if baseName == "." || baseName == ".." {
			baseName = "_" + baseName
		}
		name := baseName
		for s.entries[name] != nil {
			suffixes[baseName] = max(suffixes[baseName], 1) + 1
			name = baseName + "_" + strconv.Itoa(suffixes[baseName])
		}
		subgroup := p.addSubgroup(s, name, n.at)
		if subgroup == nil {
			return
		}
		cause := "another stream in this group has the same dataset names"
		if s.isGeometry() {
			cause = "a geometry group cannot hold a stream's datasets"
		}
		p.report(Warning, n.at, "%s, so source %s is written to the subgroup %s", cause, quote(n.base.Source), quote(name))
		p.addStreams(subgroup, []*streamNode{n})
		subgroup.Attributes = subgroup.attributes.list
	}
}

// listDroppedStreams appends a message for each stream node below parent that was not added,
// whether its own settings or those of an enclosing group are invalid.
func (p *parser) listDroppedStreams(messages []string, parent *node) []string {
	children := parent.Get("children")
	if children == nil {
		return messages
	}
	nodes := children.Members
	if children.Kind() == jsondoc.Object { // a single node without the enclosing list
		nodes = []*node{children}
	}
	for _, n := range nodes {
		if isStreamNode(n) && !p.addedStreams[n] && len(messages) < maxProblems {
			source := n.Get("config", "stream").Get("source").Text()
			cause := fmt.Sprintf("the stream of source %s is not written, because its node or an enclosing group is invalid", quote(source))
			messages = append(messages, Problem{NeXusPath: p.nexusPath(n), JSONPath: n.Path(), Message: cause}.Error())
		}
		messages = p.listDroppedStreams(messages, n)
	}
	return messages
}

// isStreamNode reports whether a node, valid or not, is meant to declare a stream.
func isStreamNode(n *node) bool {
	if module := n.Get("module"); module.Kind() == jsondoc.Text && n.Get("type").Text() != "group" {
		return !slices.Contains(staticModules, module.Text())
	}
	return n.Get("type").Text() == "stream" || n.Get("config", "stream").Get("topic") != nil
}
