package check

import (
	"bytes"
	"slices"

	"nxwriter/internal/structure"
	"nxwriter/internal/structure/jsondoc"
)

// locations indexes the stream nodes of a document and its line ends.
type locations struct {
	configs  map[[2]string][]*jsondoc.Value // by topic and source
	lineEnds []int
}

func locateStreams(document []byte) locations {
	p := locations{configs: map[[2]string][]*jsondoc.Value{}}
	top, _ := jsondoc.Outline(document, func(key string, kind jsondoc.Kind) bool { return key == "children" || kind == jsondoc.Object })
	p.collectConfigs(top)
	end := 0
	for line := range bytes.Lines(document) {
		end += len(line)
		p.lineEnds = append(p.lineEnds, end)
	}
	return p
}

func (p locations) collectConfigs(v *jsondoc.Value) {
	if v == nil {
		return
	}
	if topic, source := v.Get("topic"), v.Get("source"); topic != nil && source != nil {
		key := [2]string{topic.Text(), source.Text()}
		p.configs[key] = append(p.configs[key], v)
	}
	for _, member := range v.Members {
		p.collectConfigs(member)
	}
}

// newFinding locates a message at a key of the stream's next node. A structure that
// is given as a JSON string has no line numbers, so its findings have only the group's path.
func (p locations) newFinding(severity, group string, stream *structure.Stream, key, message string) Finding {
	name := [2]string{stream.Topic, stream.Source}
	if len(p.configs[name]) == 0 {
		return Finding{severity, 1, "", group, message}
	}
	at := p.configs[name][0].Get(key)
	p.configs[name] = p.configs[name][1:]
	before, _ := slices.BinarySearch(p.lineEnds, at.Offset+1)
	return Finding{severity, before + 1, at.Path(), group, message}
}
