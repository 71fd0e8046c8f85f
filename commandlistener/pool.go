package commandlistener

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"nxwriter/internal/config"
	"nxwriter/internal/job"
	"nxwriter/internal/kafka"
	"nxwriter/internal/protocol/command"
)

// poolMember is this writer's membership of the consumer group that assigns the partitions of the command
// and pool topics. It fetches nothing: the topicReader does, and the member handles the commands of its partitions.
type poolMember struct {
	settings   config.Serve
	serviceID  string
	topics     []string
	reader     *topicReader
	offsets    *groupOffsets
	registry   *job.Registry
	dispatcher *dispatcher
	log        zerolog.Logger

	joinErr atomic.Pointer[error]
	// endSession and session are used by franz-go's callbacks, which never run concurrently.
	endSession context.CancelFunc
	session    sync.WaitGroup
}

// slotBalancer subscribes to no topic while the writer has no free slot. A full writer thus stays in the
// group. If it left, it would wait for group.initial.rebalance.delay.ms whenever it joined an empty group again.
type slotBalancer struct {
	kgo.GroupBalancer
	hasFreeSlot func() bool
	serviceID   string // sent as the subscription's user data, for listMembers
}

func (b slotBalancer) JoinGroupMetadata(topics []string, assignment map[string][]int32, generation int32) []byte {
	if !b.hasFreeSlot() {
		topics = nil
	}
	var metadata kmsg.ConsumerMemberMetadata
	_ = metadata.ReadFrom(b.GroupBalancer.JoinGroupMetadata(topics, assignment, generation)) // franz-go has just encoded it
	metadata.UserData = []byte(b.serviceID)
	return metadata.AppendTo(nil)
}

// listMembers implements job.Services.ListPoolMembers. It omits the members that run kafka-to-nexus, which send no user data.
func (p *poolMember) listMembers(ctx context.Context) (map[string]bool, error) {
	members, err := p.reader.cluster.ListGroupMembers(ctx, p.settings.PoolGroup)
	hasFreeSlot := map[string]bool{}
	for _, member := range members {
		if len(member.UserData) > 0 {
			hasFreeSlot[string(member.UserData)] = len(member.Topics) > 0
		}
	}
	return hasFreeSlot, err
}

// run is a member of the group until ctx ends.
func (p *poolMember) run(ctx context.Context) error {
	var isSubscribed atomic.Bool // as of the latest join, for all its balancers
	hasFreeSlot := func() bool {
		isSubscribed.Store(p.registry.HasFreeSlot())
		return isSubscribed.Load()
	}
	endSession := func(context.Context, *kgo.Client, map[string][]int32) {
		p.endSession()
		p.session.Wait()
	}
	p.endSession = func() {}
	client, err := p.settings.Kafka.Client(
		kgo.ConsumerGroup(p.settings.PoolGroup), kgo.ConsumeTopics(p.topics...), kgo.DisableAutoCommit(),
		kgo.Balancers(slotBalancer{kgo.RangeBalancer(), hasFreeSlot, p.serviceID}, slotBalancer{kgo.RoundRobinBalancer(), isSubscribed.Load, p.serviceID}), // those of kafka-to-nexus
		kgo.SessionTimeout(6*time.Second), kgo.HeartbeatInterval(500*time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return kafka.RetryBackoff }), kgo.WithHooks(p),
		kgo.OnPartitionsAssigned(func(_ context.Context, client *kgo.Client, assignment map[string][]int32) {
			p.joinErr.Store(nil)
			sessionCtx, cancel := context.WithCancel(ctx)
			p.endSession = cancel
			p.session.Go(func() { p.runSession(ctx, sessionCtx, client, assignment, isSubscribed.Load()) })
		}),
		kgo.OnPartitionsRevoked(endSession), kgo.OnPartitionsLost(endSession))
	if err != nil {
		return err
	}
	client.PauseFetchTopics(p.topics...)
	for ctx.Err() == nil {
		client.PollFetches(ctx) // it returns only the errors that OnGroupManageError has seen
	}
	leaveCtx, cancel := context.WithTimeout(context.Background(), shutdownFlushTimeout)
	defer cancel()
	_ = client.LeaveGroupContext(leaveCtx) // otherwise the session times out
	client.Close()
	return nil
}

// OnGroupManageError implements kgo.HookGroupManageError.
func (p *poolMember) OnGroupManageError(err error) {
	if !errors.Is(err, context.Canceled) {
		p.setError(err)
	}
}

func (p *poolMember) setError(err error) {
	err = fmt.Errorf("cannot join the pool's consumer group %q: %w", p.settings.PoolGroup, err)
	if p.joinErr.Swap(&err) == nil {
		p.log.Error().Err(err).Msg("the writer takes no starts from the pool")
	}
}

// getError returns why the writer is not in the group, or nil.
func (p *poolMember) getError() error { return *cmp.Or(p.joinErr.Load(), new(error)) }

// runSession handles the commands of the assigned partitions until sessionCtx ends. Jobs live as long as ctx.
func (p *poolMember) runSession(ctx, sessionCtx context.Context, client *kgo.Client, assignment map[string][]int32, isSubscribed bool) {
	go func() {
		if p.registry.WaitForSlot(sessionCtx, !isSubscribed) {
			client.ForceRebalance()
		}
	}()
	var partitions []kafka.Partition
	for topic, ids := range assignment {
		for _, id := range ids {
			partitions = append(partitions, kafka.Partition{Topic: topic, ID: id})
		}
	}
	if len(partitions) == 0 {
		return
	}
	from, err := p.offsets.getStartOffsets(sessionCtx, partitions)
	for ; err != nil; from, err = p.offsets.getStartOffsets(sessionCtx, partitions) {
		if !kafka.SleepContext(sessionCtx, kafka.RetryBackoff) {
			return
		}
	}
	processor{
		accepts: func(request *job.Request) bool { return slices.Contains(partitions, request.Ref.Partition()) },
		handle: func(request job.Request) (isHandled bool) {
			for p.registry.WaitForSlot(sessionCtx, true) {
				if err := p.dispatcher.dispatchPooled(ctx, request); !errors.Is(err, job.ErrNoSlot) {
					return err == nil
				}
			}
			return false
		},
		// A start must be committed before another writer gets its partition. Other commands are committed in bulk.
		isUrgent: func(request *job.Request) bool { return request.Kind == command.Start && request.Err == nil },
		commit:   func(offsets offsetMap) bool { return p.commitOffsets(client, offsets) },
	}.run(sessionCtx, p.reader, from)
}

// commitOffsets may fail. The job store then shows that a start has been taken.
func (p *poolMember) commitOffsets(client *kgo.Client, offsets offsetMap) (succeeded bool) {
	byTopic := map[string]map[int32]kgo.EpochOffset{}
	for partition, offset := range offsets {
		if byTopic[partition.Topic] == nil {
			byTopic[partition.Topic] = map[int32]kgo.EpochOffset{}
		}
		byTopic[partition.Topic][partition.ID] = kgo.EpochOffset{Epoch: kafka.UnknownLeaderEpoch, Offset: offset}
	}
	ctx, cancel := context.WithTimeout(context.Background(), shutdownFlushTimeout)
	defer cancel()
	var commitErr error
	client.CommitOffsetsSync(ctx, byTopic, func(_ *kgo.Client, _ *kmsg.OffsetCommitRequest, response *kmsg.OffsetCommitResponse, err error) {
		if commitErr = err; err != nil {
			return
		}
		for _, topic := range response.Topics {
			for _, partition := range topic.Partitions {
				commitErr = errors.Join(commitErr, kerr.ErrorForCode(partition.ErrorCode))
			}
		}
	})
	if errors.Is(commitErr, kerr.UnknownTopicID) { // a topic was recreated, and the client keeps its old id
		client.PurgeTopicsFromClient(p.topics...)
		client.PauseFetchTopics(p.topics...)
		client.AddConsumeTopics(p.topics...)
	}
	p.offsets.setOffsets(offsets)
	return commitErr == nil
}
