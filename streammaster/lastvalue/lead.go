package lastvalue

import (
	"iter"
	"math"

	"nxwriter/source"
)

// leadGoal examines each stream's latest records before the job's first offsets, to see whether they
// have samples of the window: the source's clock is then ahead of Kafka's, or its messages are long.
type leadGoal struct {
	targets []*leadTarget
	// limitNs is the Kafka time before which a stream that has not been found is not searched for.
	limitNs, marginNs int64

	firstOffsets map[int32]int64 // moved back to each early record
	maxLeadNs    int64           // up to --late-data-window
}

type leadTarget struct {
	*source.SearchTarget
	newestSeenNs int64 // the Kafka time of its latest record on any partition
	// isFollowed has the partitions on which the stream was seen. The value says whether earlier records may
	// have samples of the window too, with a lead so long that only reading back finds the first of them.
	isFollowed  map[int32]bool
	hasLongLead bool // and a sample that a run can reach
}

func newLeadGoal(targets []source.SearchTarget, firstOffsets map[int32]int64, options Options) *leadGoal {
	g := &leadGoal{
		firstOffsets: firstOffsets, limitNs: options.StartNs - int64(options.Settings.LateDataWindow), marginNs: int64(options.Settings.TimeBeforeStart),
	}
	for i := range targets {
		if !targets[i].Spec.Companion {
			g.targets = append(g.targets, &leadTarget{SearchTarget: &targets[i]})
		}
	}
	return g
}

func (g *leadGoal) listNeeds(c *cursor) iter.Seq2[*source.SearchTarget, int64] {
	return func(yield func(*source.SearchTarget, int64) bool) {
		for _, t := range g.targets {
			fromNs := max(g.limitNs, t.newestSeenNs-g.marginNs)
			if isFollowed, isSeen := t.isFollowed[c.partition.ID]; isFollowed {
				fromNs = math.MinInt64
			} else if isSeen {
				continue
			}
			if !yield(t.SearchTarget, fromNs) {
				return
			}
		}
	}
}

func (g *leadGoal) addStep(s *step) {
	partition := s.cursor.partition.ID
	for _, t := range g.targets {
		early := s.early[t.Spec.Source]
		isSeen := early != nil
		for key, e := range s.beforeStart.Sources[t.Spec.Source] {
			if e.Offset < s.endOffset && findSchema(t.SearchTarget, key) != nil {
				isSeen, t.newestSeenNs = true, max(t.newestSeenNs, e.KafkaTimeNs)
			}
		}
		if !isSeen {
			continue
		}
		if t.isFollowed == nil {
			t.isFollowed = map[int32]bool{}
		}
		t.isFollowed[partition] = early != nil && (early.hasLongLead || early.beginsStep && early.firstOffset < 0)
		if early != nil && early.firstOffset >= 0 {
			g.firstOffsets[partition] = min(g.firstOffsets[partition], early.firstOffset)
			g.maxLeadNs, t.hasLongLead = max(g.maxLeadNs, early.maxLeadNs), t.hasLongLead || early.hasLongLead
		}
	}
}
