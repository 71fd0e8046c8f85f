package commandlistener

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"nxwriter/internal/job"
	"nxwriter/internal/job/jobstore"
	"nxwriter/internal/kafka"
	"nxwriter/internal/protocol/command"
	"nxwriter/internal/protocol/ess"
)

const metadataInterval = 2 * time.Second

var commandConsumerOptions = kafka.ConsumerOptions{MaxBatchBytes: kafka.MaxRecordBytes, SkipHeader: ess.EchoHeader}

// topicReader is the process's one reader of the command, pool and control topics. It
// decodes each command and appends it to the commandLog. It is safe for concurrent use.
type topicReader struct {
	cluster      *kafka.Cluster
	consumer     *kafka.Consumer
	commands     *commandLog
	commandTopic string
	log          zerolog.Logger

	mutex      sync.Mutex
	topics     map[string]*followedTopic
	clusterErr error
}

type followedTopic struct {
	userCount          int
	unusedFrom         time.Time
	assignedPartitions []kafka.Partition // none while err is set
	err                error
}

func newTopicReader(cluster *kafka.Cluster, commandTopic string, log zerolog.Logger) *topicReader {
	return &topicReader{
		cluster: cluster, consumer: cluster.NewConsumer(commandConsumerOptions), commands: newCommandLog(),
		commandTopic: commandTopic, log: log, topics: map[string]*followedTopic{},
	}
}

// run reads the followed topics until ctx ends. It calls onRewind when Kafka is going to reuse a partition's offsets.
func (r *topicReader) run(ctx context.Context, onRewind func(offsetMap)) {
	defer r.consumer.Close()
	for ctx.Err() == nil {
		var requests []job.Request
		next := offsetMap{}
		for _, fetch := range r.consumer.Poll(ctx) {
			partition := fetch.Next.Partition
			if loss := fetch.Loss; loss != nil {
				r.log.Warn().Stringer("partition", partition).Stringer("reason", loss).Msg("skipped records of a command topic")
				if isRewind(loss) {
					r.commands.truncatePartition(partition, fetch.Next.Offset)
					onRewind(offsetMap{partition: fetch.Next.Offset})
				}
			}
			requests, next[partition] = append(requests, r.decodeRecords(partition, fetch.Records)...), fetch.Next.Offset
		}
		r.commands.appendRequests(sortByTime(requests), next)
	}
}

func isRewind(loss *kafka.Loss) bool {
	return loss != nil && (loss.Kind == kafka.LossTruncated || loss.Kind == kafka.LossTopicRecreated)
}

func (r *topicReader) decodeRecords(partition kafka.Partition, records []kafka.Record) (requests []job.Request) {
	for _, record := range records {
		request := job.Request{Payload: record.Value, ReceivedNs: time.Now().UnixNano()}
		request.SentNs = cmp.Or(record.Time, request.ReceivedNs)
		request.Ref = jobstore.CommandRef{Topic: partition.Topic, PartitionID: partition.ID, Offset: record.Offset, KafkaTimeNs: record.Time}
		var err error
		switch request.Command, err = ess.DecodeCommand(record.Value, time.Unix(0, request.SentNs)); {
		case errors.Is(err, command.ErrNotCommand):
			continue
		case err != nil: // Ref gets no CommandID, so that the corrected command is no duplicate
			request.Err = job.NewBadRequestError(err)
		case request.Kind == command.Stop && !request.StopIsNow:
			request.Ref.CommandID, request.Ref.StopNs = request.ID, request.Stop
		default:
			request.Ref.CommandID = request.ID
		}
		request.ESSTopic = ess.ReplyTopic(request.Command, partition.Topic, r.commandTopic)
		requests = append(requests, request)
	}
	return requests
}

// sortByTime interleaves the partitions of requests by time, and keeps the order within each partition.
func sortByTime(requests []job.Request) []job.Request {
	latestNs, sortKeys := offsetMap{}, map[jobstore.CommandRef]int64{}
	for i := range requests {
		ref := requests[i].Ref
		latestNs[ref.Partition()] = max(latestNs[ref.Partition()], requests[i].SentNs)
		sortKeys[ref] = latestNs[ref.Partition()]
	}
	slices.SortStableFunc(requests, func(a, b job.Request) int { return cmp.Compare(sortKeys[a.Ref], sortKeys[b.Ref]) })
	return requests
}

// followTopics reads the topics of from at least until ctx ends. Partitions that are not being read begin at their offsets.
func (r *topicReader) followTopics(ctx context.Context, topics []string, from offsetMap) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for _, name := range topics {
		topic := cmp.Or(r.topics[name], new(followedTopic))
		r.topics[name] = topic
		topic.userCount++
		context.AfterFunc(ctx, func() {
			r.mutex.Lock()
			defer r.mutex.Unlock()
			topic.userCount, topic.unusedFrom = topic.userCount-1, time.Now()
		})
	}
	for partition, offset := range from {
		r.assignLocked(partition, offset)
	}
}

func (r *topicReader) assignLocked(partition kafka.Partition, offset int64) {
	if topic := r.topics[partition.Topic]; topic != nil && topic.err == nil && !slices.Contains(topic.assignedPartitions, partition) {
		topic.assignedPartitions = append(topic.assignedPartitions, partition)
		r.consumer.Assign(partition.At(r.commands.addPartition(partition, offset)))
	}
}

// refreshMetadata finds new partitions and unreadable topics, and drops unused topics.
func (r *topicReader) refreshMetadata(ctx context.Context) {
	r.mutex.Lock()
	names := slices.Collect(maps.Keys(r.topics))
	r.mutex.Unlock()
	accessByTopic, err := r.cluster.DescribeAccess(ctx, names...)

	var failures []error
	r.mutex.Lock()
	r.clusterErr = err
	for name, access := range accessByTopic {
		topic := r.topics[name]
		if topic == nil {
			continue
		}
		if topic.err == nil && access.ReadErr != nil && topic.userCount > 0 {
			failures = append(failures, access.ReadErr)
		}
		topic.err = access.ReadErr
		isExpired := topic.userCount == 0 && (topic.err != nil || time.Since(topic.unusedFrom) > logRetention)
		if topic.err != nil || isExpired {
			for _, partition := range topic.assignedPartitions {
				r.consumer.Unassign(partition)
			}
			topic.assignedPartitions = nil
		}
		if isExpired {
			delete(r.topics, name)
			r.commands.removeTopic(name)
		}
		for _, partition := range access.Partitions {
			r.assignLocked(partition, 0)
		}
	}
	r.mutex.Unlock()
	for _, err := range failures {
		r.log.Error().Err(err).Msg("cannot read commands")
	}
}

// getError returns why a topic that is in use cannot be read, or nil.
func (r *topicReader) getError() error {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for _, topic := range r.topics {
		if topic.err != nil && topic.userCount > 0 {
			return topic.err
		}
	}
	return r.clusterErr
}

// catchUp waits until the log has all commands that the readable ones of topics hold now.
func (r *topicReader) catchUp(ctx context.Context, topics []string) error {
	var partitions []kafka.Partition
	r.mutex.Lock()
	for _, name := range topics {
		if topic := r.topics[name]; topic != nil {
			partitions = append(partitions, topic.assignedPartitions...)
		}
	}
	r.mutex.Unlock()
	endOffsets, err := r.cluster.ListStableOffsets(ctx, partitions)
	if err != nil {
		return err
	}
	r.consumer.ExpectOffsets(endOffsets)
	return r.commands.waitForOffsets(ctx, endOffsets)
}

// subscribe passes the commands from the given offsets on to deliver, which must not
// block, until ctx ends. It returns once those that the reader has passed are delivered.
func (r *topicReader) subscribe(ctx context.Context, from offsetMap, deliver func(job.Request)) error {
	var olderRequests []job.Request
	for s, olderEnd := (&subscription{maps.Clone(from), deliver}), maps.Clone(from); ; {
		missingEnd := r.commands.subscribe(ctx, s, olderRequests, olderEnd)
		if missingEnd == nil {
			return nil
		}
		err := r.readRanges(ctx, olderEnd, missingEnd, func(request job.Request) {
			olderRequests = append(olderRequests, unloadLarge(request, maxLoggedPayload))
		})
		if err != nil {
			return err
		}
		maps.Copy(olderEnd, missingEnd)
	}
}

// loadRequest reads an unloaded request from Kafka again.
func (r *topicReader) loadRequest(ctx context.Context, request *job.Request) error {
	if !request.Unloaded {
		return nil
	}
	partition, offset := request.Ref.Partition(), request.Ref.Offset
	err := r.readRanges(ctx, offsetMap{partition: offset}, offsetMap{partition: offset + 1}, func(loadedRequest job.Request) {
		request.Payload, request.Structure, request.Metadata, request.Unloaded = loadedRequest.Payload, loadedRequest.Structure, loadedRequest.Metadata, false
	})
	if err == nil && request.Unloaded {
		err = fmt.Errorf("%v: the command at offset %d is no longer in Kafka", partition, offset)
	}
	return err
}

// readRanges reads commands that are not in the log, from the offsets in from up to those in end. It skips unreadable partitions.
func (r *topicReader) readRanges(ctx context.Context, from, end offsetMap, handle func(job.Request)) error {
	consumer := r.cluster.NewConsumer(commandConsumerOptions)
	defer consumer.Close()
	for partition := range end {
		consumer.Assign(partition.At(from[partition]))
	}
	consumer.ExpectOffsets(end)
	for remainingEnds := maps.Clone(end); len(remainingEnds) > 0 && ctx.Err() == nil; {
		for _, fetch := range consumer.Poll(ctx) {
			partition := fetch.Next.Partition
			records := slices.DeleteFunc(fetch.Records, func(record kafka.Record) bool { return record.Offset >= remainingEnds[partition] })
			for _, request := range r.decodeRecords(partition, records) {
				handle(request)
			}
			if fetch.Next.Offset >= end[partition] || isRewind(fetch.Loss) || kafka.IsNonRetriable(fetch.Err) {
				delete(remainingEnds, partition)
				consumer.SetPaused(partition, true)
			}
		}
	}
	return ctx.Err()
}

// retryRequest calls request until it succeeds, fails with a non-retriable error, or ctx ends.
func retryRequest[T any](ctx context.Context, request func() (T, error)) (T, error) {
	for {
		result, err := request()
		if err == nil || kafka.IsNonRetriable(err) {
			return result, err
		}
		if !kafka.SleepContext(ctx, kafka.RetryBackoff) {
			return result, ctx.Err()
		}
	}
}
