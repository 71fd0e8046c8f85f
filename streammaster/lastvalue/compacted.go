package lastvalue

import (
	"context"
	"math"
	"slices"

	"nxwriter/demux"
	"nxwriter/internal/kafka"
	"nxwriter/schemas"
)

// readCompactedCopy gives targets the values of their last_value_topic, and the time up to which it has copied their topic.
func readCompactedCopy(ctx context.Context, topic string, targets []*stateTarget, options Options) error {
	cluster, err := options.Settings.LastValueKafka.Connect(options.Settings.MetadataTimeout)
	if err != nil {
		return err
	}
	defer cluster.Close()
	ctx, cancel := context.WithTimeout(ctx, options.Settings.SearchTime)
	defer cancel()

	bySource := map[string][]*stateTarget{}
	for _, t := range targets {
		bySource[t.Spec.Source] = append(bySource[t.Spec.Source], t)
	}
	copiedUntilNs := map[kafka.Partition]int64{}
	partitionOf := map[*stateTarget]kafka.Partition{}
	var message schemas.Message
	err = cluster.ScanTopics(ctx, 0, []string{topic}, func(p kafka.Partition, record kafka.Record) bool {
		recordSchema, sourceName, err := demux.Identify(record.Value)
		if err != nil {
			return true
		}
		if recordSchema.Decode(record.Value, &message, schemas.Context{KafkaTime: record.Time}) == nil {
			// The copy may have its own Kafka times, and a producer may have a fast clock.
			firstNs, _ := message.Span()
			copiedUntilNs[p] = max(copiedUntilNs[p], min(record.Time, firstNs))
		}
		for _, t := range bySource[string(sourceName)] {
			for _, schema := range t.Schemas {
				if schema.ID == recordSchema.ID && schema.Decode(record.Value, &message, t.Spec.DecodeContext(record.Time)) == nil {
					var summary segment
					summary.addRecord(kafka.Record{Value: slices.Clone(record.Value), Offset: record.Offset, Time: record.Time}, sourceName, schema, &message, options.StartNs)
					t.addEntries(summary.Sources[t.Spec.Source], copyPartition, math.MaxInt64, options.StartNs)
					partitionOf[t] = p
				}
			}
		}
		return true
	})
	for t, p := range partitionOf {
		if err == nil && len(t.candidates) > 0 { // without a value from before the start, the copy cannot replace the search
			t.copiedUntilNs = copiedUntilNs[p]
		}
	}
	return err
}
