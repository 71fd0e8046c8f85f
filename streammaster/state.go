package streammaster

import (
	"slices"

	"github.com/rs/zerolog"

	"nxwriter/internal/config"
	"nxwriter/source"
	"nxwriter/writer"
)

// jobState is a job's window, streams and positions: what its checkpoints and reports describe.
type jobState struct {
	window       writer.Window
	stop         StopCondition
	sources      []*source.Source // in the order of the file's streams
	topics       []*topicReader   // without the remote ones
	topicsByName map[string]*topicReader
	diagnostics  diagnostics
	isComplete   bool    // as of the latest step
	shards       []Shard // as of the latest mergeShards
}

func newJobState(task *FileWriterTask, settings config.Job, log zerolog.Logger) *jobState {
	s := &jobState{
		window: task.Window, stop: newStopCondition(settings, task.Window.Stop),
		topicsByName: map[string]*topicReader{}, diagnostics: diagnostics{log: log},
	}
	options := source.Options{LateDataWindow: settings.LateDataWindow, TimeAfterStop: settings.TimeAfterStop}
	for i, stream := range task.File.Streams() {
		name := stream.Spec().Topic
		t := s.topicsByName[name]
		if t == nil {
			t = &topicReader{name: name, isRemote: true, diagnostics: &s.diagnostics}
			s.topics, s.topicsByName[name] = append(s.topics, t), t
		}
		streamSource := source.New(source.NewWriterSink(stream), options)
		if len(task.IsRemote) > 0 && task.IsRemote[i] {
			streamSource.MarkRemote()
		} else {
			t.isRemote = false
		}
		s.sources, t.sources = append(s.sources, streamSource), append(t.sources, streamSource)
	}
	for _, t := range s.topics {
		t.router = source.NewRouter(t.sources)
	}
	s.topics = slices.DeleteFunc(s.topics, func(t *topicReader) bool { return t.isRemote })
	return s
}

// allPartitions is an iter.Seq over the partitions of all topics.
func (s *jobState) allPartitions(yield func(*partitionReader) bool) {
	for _, t := range s.topics {
		for _, p := range t.partitions {
			if !yield(p) {
				return
			}
		}
	}
}

func (s *jobState) countQueuedBytes() (queuedBytes int) {
	for p := range s.allPartitions {
		queuedBytes += p.queuedBytes
	}
	return queuedBytes
}

func (s *jobState) newDeliveryContext(nowNs int64) deliveryContext {
	return deliveryContext{window: s.window, nowNs: nowNs, deadlineNs: s.stop.DeadlineNs(), lateDataEndNs: s.stop.LateDataEndNs()}
}

// applyStopRequest moves the window's stop, and reports whether it changed.
func (s *jobState) applyStopRequest(request stopRequest, nowNs int64) (hasMoved bool) {
	stopNs := request.stopNs
	if request.isAborted {
		stopNs = min(stopNs, nowNs)
	}
	if s.stop.SetStop(stopNs, request.grace); stopNs == s.window.Stop {
		return false
	}
	for _, t := range s.topics {
		for _, p := range t.partitions {
			p.moveStop(s.window.Stop, stopNs, nowNs)
		}
		t.mergeAtNs = 0
	}
	s.window.Stop = stopNs
	return true
}

// refreshStreamState updates the values that take a pass over all streams.
func (s *jobState) refreshStreamState(settings config.Job) {
	var inFlightUntilNs int64
	for _, t := range s.topics {
		inFlightUntilNs = max(inFlightUntilNs, t.refreshStreamState(s.window.Stop, int64(settings.TimeAfterStop)))
	}
	s.stop.SetInFlightUntil(inFlightUntilNs)
}

// writeInitialValues writes them for the topics on which a newer one is unlikely to follow.
func (s *jobState) writeInitialValues(nowNs int64) {
	for _, t := range s.topics {
		if t.IsSearched && nowNs >= s.window.Start && !slices.ContainsFunc(t.partitions, (*partitionReader).hasBacklog) {
			t.router.WriteInitialValues()
		}
	}
}

// hasBacklog reports whether some topic is still being positioned or searched, or has records to fetch.
func (s *jobState) hasBacklog() bool {
	return slices.ContainsFunc(s.topics, func(t *topicReader) bool {
		return t.isSeeking || t.isSearching || slices.ContainsFunc(t.partitions, (*partitionReader).hasBacklog)
	})
}

// isIdle reports whether the job has consumed the records up to its stop, and only waits for late ones.
func (s *jobState) isIdle(nowNs int64) bool {
	return nowNs > s.window.Stop && !slices.ContainsFunc(s.topics, func(t *topicReader) bool {
		return t.err == nil && (!t.isPositioned || t.isSearching || slices.ContainsFunc(t.partitions, func(p *partitionReader) bool {
			return p.hasBacklog() && !p.isAfterStop && p.last.arrivalNs <= s.window.Stop
		}))
	})
}
