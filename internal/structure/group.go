package structure

import (
	"cmp"
	"path"
	"slices"

	"nxwriter/internal/ndarray"
	"nxwriter/internal/structure/jsondoc"
)

// scope is a group that is being read, with the names that are claimed in it.
type scope struct {
	*Group
	parent     *scope
	pathLength int
	attributes attributeSet
	entries    map[string]*entry
}

// entry is the owner of a name in a group.
type entry struct {
	kind string // for error messages
	at   *node

	group      *scope
	link       *reference
	stream     *Stream
	dataset    *Dataset
	attributes attributeSet // of the dataset
}

func newScope(parent *scope, name string) *scope {
	s := &scope{Group: &Group{Name: name}, parent: parent, entries: map[string]*entry{}}
	if parent != nil {
		s.pathLength = parent.pathLength + 1 + len(name)
	}
	return s
}

// referenceBase is where a relative path in one of the group's attributes starts.
func (s *scope) referenceBase() *scope { return cmp.Or(s.parent, s) }

func (s *scope) path() string {
	var names []string
	for ; s.parent != nil; s = s.parent {
		names = append(names, s.Name)
	}
	slices.Reverse(names)
	return "/" + path.Join(names...)
}

// claimNames assigns all the names to e, or none of them if one is already claimed.
func (p *parser) claimNames(s *scope, e *entry, names ...string) (ok bool) {
	for i, name := range names {
		owner := s.entries[name]
		if owner == nil {
			s.entries[name] = e
			continue
		}
		if p.report(Fault, e.at, "this %s needs the name %s", e.kind, quote(name)) {
			if owner == e {
				p.lastProblem().Message += " twice"
			} else {
				p.lastProblem().Message += ", which the " + owner.kind + " at " + owner.at.Path() + " has"
			}
		}
		for _, claimedName := range names[:i] {
			delete(s.entries, claimedName)
		}
		return false
	}
	return true
}

// children are the nodes of a group, by kind.
type children struct {
	streams, groups, datasets, resamples, runTimes, links []*node
}

// readGroup reads a group from all the nodes that declare it. Where names collide,
// the order here decides: streamed data takes precedence over static nodes.
func (p *parser) readGroup(s *scope, declarations []*node) {
	var c children
	for _, declaration := range declarations {
		attributeReader{parser: p, destination: &s.attributes, base: s.referenceBase()}.read(declaration.Get("attributes"))
		for _, child := range p.readList(declaration.Get("children")) {
			p.classifyChild(&c, child)
		}
	}
	conflicting := p.addStreams(s, p.readStreams(s, c.streams))
	p.addGroups(s, c.groups)
	for _, n := range c.datasets {
		p.addDataset(s, n)
	}
	for _, n := range c.resamples {
		p.addResample(s, n)
	}
	for _, n := range c.runTimes {
		p.addRunTimes(s, n)
	}
	for _, n := range c.links {
		p.addLink(s, n)
	}
	p.addStreamSubgroups(s, conflicting)
	s.Attributes = s.attributes.list
}

func (p *parser) classifyChild(c *children, n *node) {
	if p.warnAboutPlaceholder(n, n.Text(), " and is omitted") || !p.checkKind(n, jsondoc.Object) {
		return
	}
	module := n.Get("module")
	kind := n.Get("type").Text()
	switch {
	case kind == "group":
		c.groups = append(c.groups, n)
		return
	case module != nil:
		p.checkKeys(n, moduleKeys)
		if !p.checkKind(module, jsondoc.Text) || !p.checkKind(p.requireKey(n, "config"), jsondoc.Object) {
			return
		}
		kind = module.Text()
	case p.readChoice(p.requireKey(n, "type"), "group", "dataset", "stream", "link") == "":
		return
	}
	switch kind {
	case "dataset":
		c.datasets = append(c.datasets, n)
	case "link":
		c.links = append(c.links, n)
	case "resample":
		c.resamples = append(c.resamples, n)
	case "mdat":
		c.runTimes = append(c.runTimes, n)
	default:
		c.streams = append(c.streams, n)
	}
}

// isLegacyNode reports whether a dataset, link or stream is in the dialect without modules.
func isLegacyNode(n *node) bool { return n.Get("module") == nil }

func (p *parser) addGroups(s *scope, nodes []*node) {
	var names []string
	declarations := map[string][]*node{}
	for _, n := range nodes {
		p.checkKeys(n, groupKeys)
		name := p.readName(p.requireKey(n, "name"))
		if name != "" && declarations[name] == nil {
			names = append(names, name)
		}
		declarations[name] = append(declarations[name], n)
	}
	for _, name := range names {
		if child := p.addSubgroup(s, name, declarations[name][0]); child != nil {
			p.readGroup(child, declarations[name])
		}
	}
}

// addSubgroup adds an empty group to s. It returns nil if the name is taken or a limit is exceeded.
func (p *parser) addSubgroup(s *scope, name string, at *node) *scope {
	child := newScope(s, name)
	if child.pathLength > maxPathBytes {
		p.reportLimit(at, "the group's path is longer than the limit of %d bytes", maxPathBytes)
	}
	if p.limitExceeded || !p.claimNames(s, &entry{kind: "group", at: at, group: child}, name) {
		return nil
	}
	s.Groups = append(s.Groups, child.Group)
	return child
}

func (p *parser) addDataset(s *scope, n *node) {
	config, read := n.Get("config"), p.readDatasetValue
	if isLegacyNode(n) {
		config, read = n, p.readLegacyDatasetValue
	}
	name := p.readName(p.requireKey(config, "name"))
	value, ok := read(config)
	if name == "" || !ok {
		return
	}
	// A dataset that is declared again with the same value only adds attributes.
	e := s.entries[name]
	if e == nil || e.dataset == nil || !e.dataset.Value.Equal(value) {
		e = &entry{kind: "dataset", at: n, dataset: &Dataset{Name: name, Value: value}}
		if !p.claimNames(s, e, name) {
			return
		}
		s.Datasets = append(s.Datasets, e.dataset)
	}
	attributes := attributeReader{parser: p, destination: &e.attributes, base: s, legacy: isLegacyNode(n)}
	if config != n {
		attributes.read(config.Get("attributes"))
	}
	attributes.read(n.Get("attributes"))
	e.dataset.Attributes = e.attributes.list

	p.recordDependency(s, name, config.Get("values", "value"), value)
}

func (p *parser) readDatasetValue(config *node) (_ ndarray.Array, ok bool) {
	p.checkKeys(config, datasetKeys)
	values := p.requireKey(config, "values", "value")
	declaredType, ok := p.readDType(config.Get("type", "dtype"))
	if values == nil || !ok {
		return ndarray.Array{}, false
	}
	value, ok := p.readArray(values, declaredType)
	if values.Kind() == jsondoc.Boolean && declaredType.Size() > 0 {
		value.Shape = []int{1} // as kafka-to-nexus writes it
	}
	return value, ok
}

func (p *parser) readLegacyDatasetValue(n *node) (_ ndarray.Array, ok bool) {
	p.checkKeys(n, legacyDatasetKeys)
	values, layout := p.requireKey(n, "values", "value"), n.Get("dataset")
	if p.checkKind(layout, jsondoc.Object) {
		p.checkKeys(layout, legacyLayoutKeys)
	}
	declaredType, ok := p.readDType(layout.Get("type", "dtype"))
	if values == nil || !ok {
		return ndarray.Array{}, false
	}
	if declaredType == ndarray.Float32 && values.Kind() == jsondoc.Number && measureExtent(values.Raw).has(fractional) {
		declaredType = ndarray.Float64 // this dialect keeps every digit of a scalar
	}
	value, ok := p.readArray(values, declaredType)
	if size := layout.Get("size"); ok && size != nil {
		shape := p.readShape(size, "unlimited")
		ok = shape != nil && p.reshape(size, &value, shape)
	}
	return value, ok && p.setFixedWidth(layout.Get("string_size"), &value)
}

func (p *parser) addRunTimes(s *scope, n *node) {
	config := n.Get("config")
	p.checkKeys(config, runTimeKeys)
	items := p.requireKey(config, "items", "name")
	for _, name := range p.readTextList(items) {
		switch {
		case name != "start_time" && name != "end_time":
			p.report(Warning, items, "%s is omitted; mdat writes start_time and end_time", quote(name))
		case !slices.Contains(s.RunTimes, name) && p.claimNames(s, &entry{kind: "mdat item", at: n}, name):
			s.RunTimes = append(s.RunTimes, name)
		}
	}
}
