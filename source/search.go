package source

import (
	"slices"

	"nxwriter/internal/kafka"
	"nxwriter/internal/structure"
	"nxwriter/schemas"
	"nxwriter/writer"
)

// SearchTarget describes a stream to the search of the records before a job's first offsets. It is immutable.
type SearchTarget struct {
	Spec    *structure.Stream
	Schemas []*schemas.Schema // with which the stream decodes records
}

// SearchResult is what the search found for one SearchTarget.
type SearchResult struct {
	// Records hold the state at the start, in arrival order.
	Records []FoundRecord
	// UnsearchedUntilNs is 0 if the search is complete. Otherwise it ended early, and may have missed samples up to this time.
	UnsearchedUntilNs int64
	// CoveredLeadNs is 0 if the job's first offsets allow for the source's lead. Otherwise the search
	// could not measure that, and samples are missing if the source runs ahead by more than this.
	CoveredLeadNs int64
}

// FoundRecord is a record from before a job's first offsets.
type FoundRecord struct {
	kafka.Record
	Schema *schemas.Schema
}

// SearchTargets returns a target for each Source.
func (r *Router) SearchTargets() []SearchTarget {
	targets := make([]SearchTarget, len(r.sources))
	for i, s := range r.sources {
		targets[i] = SearchTarget{s.Spec(), r.listSchemas(s)}
	}
	return targets
}

// ApplySearch passes results, which are in the order of SearchTargets, to the Sources.
func (r *Router) ApplySearch(results []SearchResult, startNs int64) {
	var decodedRecord Decoded
	for i, result := range results {
		applySearchResult(r.sources[i], result, startNs, &decodedRecord)
	}
}

func applySearchResult(s *Source, result SearchResult, startNs int64, decodedRecord *Decoded) {
	s.state.SearchApplied, s.state.UnsearchedUntilNs, s.state.CoveredLeadNs = true, result.UnsearchedUntilNs, result.CoveredLeadNs
	// States need arrival order. Of other samples with one time, the first offered is kept.
	isInArrivalOrder := IsStateSchema(s.Spec().Schema) && s.state.StateChanges.Last.Digest == 0
	records := slices.Backward(result.Records)
	if isInArrivalOrder {
		records = slices.All(result.Records)
	}
	for _, foundRecord := range records {
		decodedRecord.record, decodedRecord.schema = foundRecord.Record, nil
		if selectSchema(s.Spec().Schema, foundRecord.Schema) == nil || decodedRecord.decode(foundRecord.Schema, s.declaredSpec.DecodeContext(foundRecord.Time)) != nil {
			continue
		}
		s.resolveSchema(foundRecord.Schema)
		if isInArrivalOrder {
			kafkaTimeNs := min(foundRecord.Time, startNs-1)
			delivery := Delivery{Window: writer.Window{Start: startNs, Stop: startNs}, KafkaTimeNs: kafkaTimeNs, ArrivalNs: kafkaTimeNs}
			s.state.MessageCount++
			s.recordWriteError(s.state.StateChanges.writeState(&s.main, &decodedRecord.message, decodedRecord.digest, &delivery, int64(s.options.LateDataWindow)))
			s.state.StateChanges.Last.KafkaTimeNs = 0 // it precedes the delivered records of every partition
		} else {
			offerInitialValues(s, decodedRecord, startNs)
		}
	}
	s.releaseStateChanges()
	if initialSample := &s.main.Initial; !initialSample.HasWrongTime {
		initialSample.IsProvisional = false
	}
}

func offerInitialValues(s *Source, decodedRecord *Decoded, startNs int64) {
	firstNs, _ := decodedRecord.message.Span()
	s.state.History.addOlder(firstNs, decodedRecord.digest, decodedRecord.record.Time)
	isAnyTaken := false
	s.recordWriteError(s.forEachSeries(&decodedRecord.message, func(target *series, samples *schemas.Message) error {
		isTaken, err := target.offerInitialValue(samples, decodedRecord.digest, startNs, decodedRecord.record.Time)
		isAnyTaken = isAnyTaken || isTaken
		return err
	}))
	if isAnyTaken {
		s.state.MessageCount++
	}
}
