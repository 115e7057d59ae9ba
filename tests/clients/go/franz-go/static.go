package main

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"logmill/clients/scenario"
)

type share struct {
	Generation int32
	Partitions []int32
}

type member struct {
	*kgo.Client
	share atomic.Pointer[share]
}

func join(name, instance string) *member {
	m := &member{}
	m.share.Store(&share{})
	m.Client = connect(
		kgo.ConsumerGroup(name),
		kgo.ConsumeTopics(name),
		kgo.InstanceID(name+instance),
		kgo.SessionTimeout(30*time.Second),
		// Being eager, this balancer reports the whole assignment each time.
		kgo.Balancers(kgo.RoundRobinBalancer()),
		kgo.OnPartitionsAssigned(func(_ context.Context, c *kgo.Client, assigned map[string][]int32) {
			_, generation := c.GroupMetadata()
			m.share.Store(&share{generation, slices.Sorted(slices.Values(assigned[name]))})
		}),
	)
	return m
}

func settle(members map[string]*member) map[string]share {
	shares := map[string]share{}
	for instance, m := range members {
		scenario.Await("two partitions for each static member", func() bool { return len(m.share.Load().Partitions) == 2 })
		shares[instance] = *m.share.Load()
	}
	return shares
}

// staticMembers checks that a member which restarts gets its partitions back without a rebalance.
func staticMembers(c client, name string) {
	c.Create(name, 4)
	members := map[string]*member{"-a": join(name, "-a"), "-b": join(name, "-b")}
	before := settle(members)
	// Both in turn, because a leader's return takes another path than a follower's.
	for instance, m := range members {
		m.Close()
		members[instance] = join(name, instance)
		scenario.Expect("the group after a static member's restart", before, settle(members))
	}
}
