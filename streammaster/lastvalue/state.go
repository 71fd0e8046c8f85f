package lastvalue

import (
	"cmp"
	"iter"
	"maps"
	"math"
	"slices"

	"nxwriter/internal/structure"
	"nxwriter/schemas"
	"nxwriter/source"
)

// copyPartition stands for a compacted copy of the topic in a candidate.
const copyPartition = -1

// candidate is the best record so far for one item.
type candidate struct {
	entry
	partition int32
	schema    *schemas.Schema
}

// compareArrivals orders two records as they reached Kafka.
func compareArrivals(a, b candidate) int {
	if a.partition == b.partition && a.partition != copyPartition {
		return cmp.Compare(a.Offset, b.Offset)
	}
	return cmp.Compare(a.KafkaTimeNs, b.KafkaTimeNs)
}

// findSchema returns the schema of an item, or nil if target does not read it.
func findSchema(target *source.SearchTarget, key entryKey) *schemas.Schema {
	for _, schema := range target.Schemas {
		if schema.Name == key.Schema {
			return schema
		}
	}
	return nil
}

// stateTarget collects the state at the start of one stream.
type stateTarget struct {
	source.SearchTarget
	// constants are the items that a data array or a histogram needs, whatever its last_value. Keys have no Schema.
	constants  []entryKey
	candidates map[entryKey]candidate
	// copiedUntilNs is the Kafka time up to which a compacted copy has supplied the stream's value, or 0.
	copiedUntilNs int64
}

func newStateTarget(target source.SearchTarget) *stateTarget {
	t := &stateTarget{SearchTarget: target}
	switch spec := target.Spec; {
	case spec.Schema == nil:
	case spec.Schema.Layout == schemas.Histogram:
		t.constants = []entryKey{{Kind: newestEdges, Name: "0"}}
	case spec.Schema.Layout == schemas.DataArray:
		for _, column := range slices.Concat(spec.Constants, spec.Fixed) {
			t.constants = append(t.constants, entryKey{Kind: newestVariable, Name: column.Name})
		}
	}
	return t
}

// needsValue reports whether the stream begins with a sample from before the start, as far as is known.
func (t *stateTarget) needsValue() bool {
	if newestCandidate, isFound := t.candidates[entryKey{Kind: newestMessage}]; isFound && t.Spec.LastValue == structure.ByDefault {
		return newestCandidate.schema.LastValue
	}
	return t.Spec.LastValue != structure.None
}

// needsPredecessor reports whether the stream has no initial value, but needs its previous sample to
// recognise a forwarder's repeats or a frozen clock. The messages of events and bundles may share a time in any case.
func (t *stateTarget) needsPredecessor() bool {
	schema := t.Spec.Schema
	return t.Spec.LastValue == structure.None && !t.Spec.Companion && schema != nil && schema.Layout != schemas.Events && schema.Layout != schemas.Bundle
}

// thresholdNs returns the time before which no record can improve the state, or math.MaxInt64 if none is needed.
func (t *stateTarget) thresholdNs() int64 {
	requiredKeys := t.constants
	if t.needsValue() {
		// A bundle has no such item, so it is searched to the end: further back it may have more parts.
		requiredKeys = append(slices.Clip(requiredKeys), entryKey{Kind: newestMessage})
		if source.IsStateSchema(t.Spec.Schema) {
			requiredKeys = append(requiredKeys, entryKey{Kind: lastState})
		}
	}
	thresholdNs := int64(math.MaxInt64)
	for _, key := range requiredKeys {
		foundCandidate, isFound := t.candidates[key]
		if !isFound {
			foundCandidate.SampleNs = math.MinInt64
		} else if key.Kind == lastState {
			foundCandidate.SampleNs = min(foundCandidate.SampleNs, foundCandidate.KafkaTimeNs)
		}
		thresholdNs = min(thresholdNs, foundCandidate.SampleNs)
	}
	if t.copiedUntilNs != 0 && len(t.constants) == 0 {
		return max(thresholdNs, t.copiedUntilNs)
	}
	return thresholdNs
}

// addEntries merges in the source's entries of a range that precedes the earlier ones of its partition.
func (t *stateTarget) addEntries(entries map[entryKey]entry, partition int32, endOffset, startNs int64) {
	for key, e := range entries {
		schema := findSchema(&t.SearchTarget, key)
		if schema == nil || e.Offset >= endOffset || e.SampleNs >= startNs {
			continue
		}
		key.Schema = ""
		if key.Kind == newestVariable && !slices.Contains(t.constants, key) {
			continue
		}
		newCandidate := candidate{e, partition, schema}
		switch bestCandidate, exists := t.candidates[key]; {
		case !exists:
		case partition == bestCandidate.partition && partition != copyPartition:
			newCandidate.entry = mergeEntries(key.Kind, e, bestCandidate.entry)
			if newCandidate.Offset == bestCandidate.Offset {
				newCandidate.schema = bestCandidate.schema
			}
		case key.Kind == lastState && compareArrivals(newCandidate, bestCandidate) < 0:
			continue
		case key.Kind != lastState && cmp.Or(cmp.Compare(e.SampleNs, bestCandidate.SampleNs), compareArrivals(newCandidate, bestCandidate)) < 0:
			continue
		}
		if t.candidates == nil {
			t.candidates = map[entryKey]candidate{}
		}
		t.candidates[key] = newCandidate
	}
}

// listRecords returns the distinct records that the stream needs, in arrival order.
func (t *stateTarget) listRecords() []candidate {
	candidates := maps.Clone(t.candidates)
	if !t.needsValue() && !t.needsPredecessor() {
		maps.DeleteFunc(candidates, func(key entryKey, _ candidate) bool { return key.Kind != newestEdges && key.Kind != newestVariable })
	}
	// The newest state may be a repeat, or lie on another partition: the last state is applied after it in any case.
	last, hasState := candidates[entryKey{Kind: lastState}]
	delete(candidates, entryKey{Kind: lastState})
	records := slices.SortedFunc(maps.Values(candidates), compareArrivals)
	if hasState {
		records = append(records, last)
	}
	return slices.CompactFunc(records, func(a, b candidate) bool {
		return a.partition == b.partition && a.Offset == b.Offset && a.KafkaTimeNs == b.KafkaTimeNs
	})
}

// stateGoal searches for the state at the start of a topic's streams.
type stateGoal struct {
	targets  []*stateTarget
	bySource map[string][]*stateTarget
	options  Options
}

func newStateGoal(targets []source.SearchTarget, options Options) *stateGoal {
	g := &stateGoal{bySource: map[string][]*stateTarget{}, options: options}
	for _, target := range targets {
		t := newStateTarget(target)
		g.targets, g.bySource[t.Spec.Source] = append(g.targets, t), append(g.bySource[t.Spec.Source], t)
	}
	return g
}

// unsearchedUntilNs returns the newest sample time that the records before c can have. They may
// be out of order by as much as the job reads before the start.
func (g *stateGoal) unsearchedUntilNs(c *cursor) int64 {
	marginNs := int64(g.options.Settings.TimeBeforeStart)
	return min(c.timeNs, g.options.StartNs-marginNs) + marginNs
}

func (g *stateGoal) listNeeds(*cursor) iter.Seq2[*source.SearchTarget, int64] {
	settings, startNs := &g.options.Settings, g.options.StartNs
	return func(yield func(*source.SearchTarget, int64) bool) {
		for _, t := range g.targets {
			fromNs := int64(noTime)
			if thresholdNs := t.thresholdNs(); thresholdNs <= startNs {
				marginNs := int64(settings.TimeBeforeStart) // as in unsearchedUntilNs
				fromNs = max(thresholdNs, math.MinInt64+marginNs) - marginNs
			}
			if len(t.candidates) == 0 && t.needsPredecessor() {
				fromNs = min(fromNs, startNs-int64(settings.LateDataWindow))
			}
			if fromNs != noTime && !yield(&t.SearchTarget, fromNs) {
				return
			}
		}
	}
}

func (g *stateGoal) addStep(s *step) {
	for name, entries := range s.beforeStart.Sources {
		for _, t := range g.bySource[name] {
			t.addEntries(entries, s.cursor.partition.ID, s.endOffset, g.options.StartNs)
		}
	}
}
