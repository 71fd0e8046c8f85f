package structure

import (
	"cmp"
	"path"
	"slices"

	"nxwriter/internal/ndarray"
	"nxwriter/schemas"
)

// ResampleMethod says how a log is evaluated between its samples.
type ResampleMethod string

// The values of the key "method".
const (
	ResamplePrevious ResampleMethod = "previous"
	ResampleLinear   ResampleMethod = "linear"
)

// Resample is a dataset that holds one value of a log for each sample of another stream.
type Resample struct {
	Name string
	// Log and At are the absolute paths, free of links, of the groups of the log and of the
	// stream that gives the times. Either may be the subgroup of a column of an Arrow stream.
	Log, At    string
	Method     ResampleMethod
	Attributes []ndarray.Attribute
}

// resampleNode is a Resample whose paths are not yet resolved.
type resampleNode struct {
	Resample
	group           *scope
	logPath, atPath *reference
}

func (p *parser) addResample(s *scope, n *node) {
	config := n.Get("config")
	p.checkKeys(config, resampleKeys)
	name := p.readName(p.requireKey(config, "name"))
	logPath, atPath := p.readReference(s, config, "log"), p.readReference(s, config, "at")
	method := ResampleMethod(p.readChoice(config.Get("method"), string(ResamplePrevious), string(ResampleLinear)))
	if name == "" || logPath == nil || atPath == nil || method == "" && config.Get("method") != nil {
		return
	}
	var attributes attributeSet
	reader := attributeReader{parser: p, destination: &attributes, base: s}
	reader.read(config.Get("attributes"))
	reader.read(n.Get("attributes"))
	if p.claimNames(s, &entry{kind: "resample", at: n}, name) {
		resample := Resample{Name: name, Method: cmp.Or(method, ResamplePrevious), Attributes: attributes.list}
		p.resamples = append(p.resamples, resampleNode{resample, s, logPath, atPath})
	}
}

// resolveResamples adds to their groups the resamples whose paths lead to suitable streams.
func (p *parser) resolveResamples() {
	for _, n := range p.resamples {
		n.Log = p.resolveStreamGroup(n.logPath, "a log with values", hasLogValues)
		n.At = p.resolveStreamGroup(n.atPath, "a stream", func(s *Stream) bool { return s.Schema == nil || s.Schema.Layout != schemas.Bundle })
		if n.Log != "" && n.At != "" {
			n.group.Resamples = append(n.group.Resamples, n.Resample)
		}
	}
}

func hasLogValues(s *Stream) bool {
	return s.Schema == nil || s.Schema.Layout == schemas.Log && slices.Contains(s.Names(), "value")
}

// resolveStreamGroup returns the path of the group that r refers to. If that group
// has no stream for which isSuitable is true, it reports a Fault and returns "".
func (p *parser) resolveStreamGroup(r *reference, description string, isSuitable func(*Stream) bool) string {
	target := p.resolveReference(r)
	if target != nil && target.group != nil && slices.ContainsFunc(target.group.Streams, isSuitable) {
		return target.group.path()
	}
	parent := p.resolveReference(&reference{target: path.Dir(r.target)})
	mayBeBundle := func(s *Stream) bool { return s.Schema == nil || s.Schema.Layout == schemas.Bundle }
	if target == dynamicEntry && parent.group != nil && slices.ContainsFunc(parent.group.Streams, mayBeBundle) {
		return path.Join(parent.group.path(), path.Base(r.target))
	}
	p.report(Fault, r.at, "%s is not the group of %s", quote(r.target), description)
	return ""
}
