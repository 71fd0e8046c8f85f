package streammaster

import "nxwriter/source"

// rereads lets a stop move later. Samples after the stop are not buffered;
// instead the partition is consumed again from the first record that had one.
type rereads struct {
	// FirstAfterStop is the offset of that record, or nil.
	FirstAfterStop *int64     `json:"first_after_stop,omitzero"`
	Passes         []readPass `json:"passes,omitempty"`
}

// readPass records that the samples up to StopNs of the records before EndOffset have been filtered.
type readPass struct {
	EndOffset int64 `json:"end_offset"`
	StopNs    int64 `json:"stop_ns"`
}

func (r *rereads) observeAfterStop(offset int64) {
	if r.FirstAfterStop == nil {
		r.FirstAfterStop = new(offset)
	}
}

// moveStop returns the offset to continue from in place of nextOffset.
func (r *rereads) moveStop(nextOffset, oldStopNs, newStopNs int64) int64 {
	r.Passes = append(r.Passes, readPass{nextOffset, oldStopNs})
	if newStopNs > oldStopNs && r.FirstAfterStop != nil {
		nextOffset, r.FirstAfterStop = min(nextOffset, *r.FirstAfterStop), nil
	}
	return nextOffset
}

// findFilteredUntil returns the time up to which a record's samples have been filtered, or source.FirstRead.
func (r *rereads) findFilteredUntil(offset int64) int64 {
	filteredUntilNs := int64(source.FirstRead)
	for _, pass := range r.Passes {
		if offset < pass.EndOffset {
			filteredUntilNs = max(filteredUntilNs, pass.StopNs)
		}
	}
	return filteredUntilNs
}
