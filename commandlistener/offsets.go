package commandlistener

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"nxwriter/internal/job"
	"nxwriter/internal/kafka"
	"nxwriter/internal/protocol/command"
)

// groupTimeout bounds the requests to the group's coordinator that status reports and starts wait for.
const groupTimeout = 3 * time.Second

// groupOffsets tracks how far the pool has handled the command and pool topics. It is safe for concurrent use.
type groupOffsets struct {
	cluster *kafka.Cluster
	group   string

	mutex sync.Mutex
	// knownOffsets holds the latest committed offsets and, where there are none, the end offsets at the writer's start.
	knownOffsets offsetMap
}

// initializeOffsets commits endOffsets where the group has no offset, so that later commands wait for it.
// Kafka rejects that while the group has members. It returns where the unhandled commands begin.
func (g *groupOffsets) initializeOffsets(ctx context.Context, endOffsets offsetMap) (offsetMap, error) {
	ctx, cancel := context.WithTimeout(ctx, groupTimeout)
	defer cancel()
	offsets, uncommittedOffsets := maps.Clone(endOffsets), maps.Clone(endOffsets)
	committedOffsets, err := g.cluster.FetchGroupOffsets(ctx, g.group)
	maps.DeleteFunc(uncommittedOffsets, func(partition kafka.Partition, _ int64) bool {
		_, found := committedOffsets[partition]
		return found
	})
	if err == nil && len(uncommittedOffsets) > 0 {
		err = g.cluster.CommitGroupOffsets(ctx, g.group, uncommittedOffsets)
	}
	lowerOffsets(offsets, committedOffsets)
	g.setOffsets(offsets)
	return offsets, err
}

func (g *groupOffsets) setOffsets(offsets offsetMap) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	maps.Copy(g.knownOffsets, offsets)
}

// fetchOffsets returns the committed offsets, or the latest known ones if the coordinator does not respond.
func (g *groupOffsets) fetchOffsets(ctx context.Context) offsetMap {
	ctx, cancel := context.WithTimeout(ctx, groupTimeout)
	defer cancel()
	committedOffsets, _ := g.cluster.FetchGroupOffsets(ctx, g.group) // the pool member reports the error
	g.mutex.Lock()
	defer g.mutex.Unlock()
	maps.Copy(g.knownOffsets, committedOffsets)
	return maps.Clone(g.knownOffsets)
}

// getStartOffsets returns where a new owner of partitions begins. A partition that is newer than the writer begins at 0.
func (g *groupOffsets) getStartOffsets(ctx context.Context, partitions []kafka.Partition) (offsetMap, error) {
	committedOffsets, fetchErr := g.cluster.FetchGroupOffsets(ctx, g.group)
	offsets, err := g.cluster.ListEndOffsets(ctx, partitions)
	g.mutex.Lock()
	defer g.mutex.Unlock()
	maps.Copy(g.knownOffsets, committedOffsets)
	for partition, endOffset := range offsets {
		offsets[partition] = min(endOffset, g.knownOffsets[partition])
	}
	return offsets, errors.Join(fetchErr, err)
}

// isWaitingStart reports whether a request on the command or pool topic is a start that the pool has not taken.
func (g *groupOffsets) isWaitingStart(request *job.Request) bool {
	return request.Kind == command.Start && request.Err == nil && request.ServiceID == "" && g.isUncommitted(request)
}

// isUncommitted reports whether a request is on the command or pool topic, at or after the pool's latest known offset.
func (g *groupOffsets) isUncommitted(request *job.Request) bool {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	offset, found := g.knownOffsets[request.Ref.Partition()]
	return found && request.Ref.Offset >= offset
}
