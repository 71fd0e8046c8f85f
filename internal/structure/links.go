package structure

import (
	"path"
	"slices"
	"strings"

	"nxwriter/internal/ndarray"
)

// reference is a path that must resolve to a node: a link's target, or a depends_on.
type reference struct {
	at     *node
	in     *scope
	name   string // of the link
	target string // clean and absolute

	resolved      bool
	resolvedEntry *entry // nil if it dangles
}

// newReference returns nil for a target that exceeds a limit.
func (p *parser) newReference(s *scope, at *node, target string) *reference {
	if len(target) > maxPathBytes {
		p.reportLimit(at, "the path is longer than the limit of %d bytes", maxPathBytes)
		return nil
	}
	if !path.IsAbs(target) {
		if !p.addGeneratedBytes(at, s.pathLength) {
			return nil
		}
		target = s.path() + "/" + target
	}
	return &reference{at: at, in: s, target: path.Clean(target)}
}

// readReference reads the required path at a key of config. It returns nil if the path is invalid.
func (p *parser) readReference(s *scope, config *node, key string) *reference {
	target := p.readNonEmptyText(p.requireKey(config, key))
	if target == "" {
		return nil
	}
	return p.newReference(s, config.Get(key), target)
}

func (p *parser) addLink(s *scope, n *node) {
	config, keys, targetKey := n.Get("config"), linkKeys, "source"
	if isLegacyNode(n) {
		config, keys, targetKey = n, legacyLinkKeys, "target"
	}
	p.checkKeys(config, keys)
	name, link := p.readName(p.requireKey(config, "name")), p.readReference(s, config, targetKey)
	if name == "" || link == nil {
		return
	}
	if earlier := s.entries[name]; earlier != nil && earlier.link != nil && earlier.link.target == link.target {
		return
	}
	if link.name = name; p.claimNames(s, &entry{kind: "link", at: n, link: link}, name) {
		s.Links = append(s.Links, Link{Name: name, Target: link.target})
		p.links = append(p.links, link)
	}
}

// recordDependency stores a dataset or attribute for checking, if it is a depends_on.
func (p *parser) recordDependency(s *scope, name string, at *node, value ndarray.Array) {
	if name != "depends_on" || len(value.Text) == 1 && value.Text[0] == "." {
		return
	}
	if len(value.Text) != 1 {
		p.report(Advice, at, "depends_on should be a single path")
		return
	}
	if dependency := p.newReference(s, at, value.Text[0]); dependency != nil {
		p.dependencies = append(p.dependencies, dependency)
	}
}

func (p *parser) checkLinks() {
	for _, link := range p.links {
		if p.resolveReference(link) != nil {
			continue
		}
		if p.report(Warning, link.at, "the link's target %s is not declared", quote(link.target)) {
			p.lastProblem().Link = path.Join(link.in.path(), link.name)
		}
	}
}

// dynamicEntry represents any dataset or group that a stream's messages may create.
var dynamicEntry = &entry{}

// resolveReference returns the target of r, or nil. Each is resolved once, so a cycle of links yields nil.
func (p *parser) resolveReference(r *reference) *entry {
	if r.resolved {
		return r.resolvedEntry
	}
	r.resolved = true
	e := &entry{group: p.root}
	for name := range strings.FieldsFuncSeq(r.target, func(c rune) bool { return c == '/' }) {
		if e == dynamicEntry {
			break
		}
		s := e.group
		if s == nil {
			return nil
		}
		switch e = s.entries[name]; {
		case e == nil && slices.ContainsFunc(s.Streams, func(stream *Stream) bool { return stream.mayCreate(name) }):
			e = dynamicEntry
		case e != nil && e.link != nil:
			e = p.resolveReference(e.link)
		}
		if e == nil {
			return nil
		}
	}
	r.resolvedEntry = e
	return e
}
