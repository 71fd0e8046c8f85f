package job

import (
	"context"
	"maps"
	"slices"
	"time"

	"nxwriter/internal/job/jobstore"
	"nxwriter/internal/kafka"
)

const (
	// minClaimDelay is how long a shard is left to writers that have fewer shards of its job and seem
	// full, because the consumer group learns of a freed slot, as at a switch, only with its next rebalance.
	minClaimDelay = 3 * time.Second
	// maxClaimDelay is how long a shard is left to a free writer, which may have crashed or use another output directory.
	maxClaimDelay      = 10 * time.Second
	listMembersTimeout = time.Second
)

// shardClaims spreads a job's shards over the pool. Each writer decides for itself, from the members of the
// pool's consumer group, whether to claim a shard that has no owner. The lease arbitrates concurrent claims.
type shardClaims struct {
	orphanedAt map[string]time.Time // by key: when this writer first saw each shard without an owner
	modTime    time.Time            // the latest Store.ShardsModTime
	changedAt  time.Time            // when this writer saw modTime change
}

// waitForScan sleeps for delay or, just after shards have been created, for pollInterval. It returns false if ctx has ended.
func (c *shardClaims) waitForScan(ctx context.Context, store *jobstore.Store, delay time.Duration) bool {
	for ; delay > 0 && kafka.SleepContext(ctx, min(delay, pollInterval)); delay -= pollInterval {
		if modTime := store.ShardsModTime(); !modTime.Equal(c.modTime) {
			c.modTime, c.changedAt = modTime, time.Now()
		}
		if time.Since(c.changedAt) < orphanScanInterval {
			break
		}
	}
	return ctx.Err() == nil
}

// observeOrphans takes the result of each scan of the store.
func (c *shardClaims) observeOrphans(records []jobstore.Record) {
	orphanedAt := map[string]time.Time{}
	for i := range records {
		if records[i].IsShard() {
			orphanedAt[records[i].Key] = time.Now()
		}
	}
	maps.DeleteFunc(c.orphanedAt, func(key string, _ time.Time) bool { return orphanedAt[key].IsZero() })
	maps.Copy(orphanedAt, c.orphanedAt)
	c.orphanedAt = orphanedAt
}

// shouldClaimShard takes a shard that this writer could run. hasSpace is false if the shard waits for disk space.
func (m *Manager) shouldClaimShard(ctx context.Context, shard *jobstore.Record, hasSpace bool) bool {
	coordinator, err := m.findCoordinator(shard)
	isCoordinator := m.Registry.containsJob(func(job *Job) bool { return job.Record.Key == shard.Shard.CoordinatorKey })
	switch {
	case err != nil, m.Registry.isRetiring() && !isCoordinator:
		return false
	case coordinator == nil, coordinator.Aborted && shard.Finished == nil: // it only has to be closed or deleted
		return true
	case shard.Finished != nil, !hasSpace:
		return false
	}
	ownCount := m.Registry.count(func(job *Job) bool {
		return job.Record.IsShard() && job.Record.Key == shard.ShardKey(job.Record.Shard.Number)
	})
	waited := time.Since(m.claims.orphanedAt[shard.Key])
	switch {
	case waited > maxClaimDelay:
		return true
	case ownCount == 0:
		return isCoordinator || m.Registry.HasFreeSlot()
	}
	ctx, cancel := context.WithTimeout(ctx, listMembersTimeout)
	defer cancel()
	members, err := m.ListPoolMembers(ctx)
	delete(members, m.ServiceID)
	return err == nil && !hasBetterClaimant(members, m.countShardsByWriter(shard), ownCount, waited)
}

// countShardsByWriter counts the other shards of a shard's job by service id.
func (m *Manager) countShardsByWriter(shard *jobstore.Record) map[string]int {
	counts := map[string]int{}
	for number := 1; number <= CountShards(shard.Shard.Assignment); number++ {
		var status shardStatus
		if number != shard.Shard.Number && m.Store.LoadShardStatus(shard.ShardKey(number), &status) == nil {
			counts[status.ServiceID]++
		}
	}
	return counts
}

// hasBetterClaimant reports whether a shard should be left to another member, given whether each has a free slot.
func hasBetterClaimant(members map[string]bool, shardCounts map[string]int, ownCount int, waited time.Duration) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(members)), func(serviceID string) bool {
		count := shardCounts[serviceID]
		return count < ownCount && (members[serviceID] || count > 0 || waited < minClaimDelay)
	})
}
