package kafka

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// ListGroupMembers returns the subscription of each member of a consumer group. It fails during a rebalance.
func (c *Cluster) ListGroupMembers(ctx context.Context, group string) (members []kmsg.ConsumerMemberMetadata, err error) {
	request := kmsg.NewPtrDescribeGroupsRequest()
	request.Groups = []string{group}
	response, err := request.RequestWith(ctx, c.client)
	if err != nil {
		return nil, fmt.Errorf("describe group %q: %w", group, err)
	}
	for _, described := range response.Groups {
		if err := kerr.ErrorForCode(described.ErrorCode); err != nil {
			return nil, fmt.Errorf("describe group %q: %w", group, err)
		} else if described.State != "Stable" {
			return nil, fmt.Errorf("group %q is in the state %s", group, described.State)
		}
		for _, member := range described.Members {
			var metadata kmsg.ConsumerMemberMetadata
			if err := metadata.ReadFrom(member.ProtocolMetadata); err != nil {
				return nil, fmt.Errorf("group %q: member %q: %w", group, member.MemberID, err)
			}
			members = append(members, metadata)
		}
	}
	return members, nil
}
