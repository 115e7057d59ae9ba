package main

import (
	"context"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	partitions = 4
	retryPause = 20 * time.Millisecond
	// With no answer for this long, the missing ones are lost. Brokers have twice as long to start.
	patience = 3 * time.Minute
)

// cluster is the brokers' addresses.
type cluster []string

// client looks for a new leader without long pauses.
func (c cluster) client(options ...kgo.Opt) *kgo.Client {
	options = append(options, kgo.SeedBrokers(c...), kgo.DisableClientMetrics(), kgo.MetadataMinAge(retryPause),
		kgo.RetryBackoffFn(func(int) time.Duration { return retryPause }), kgo.UnknownTopicRetries(-1))
	return must(kgo.NewClient(options...))
}

// createTopic returns once every partition has a leader, and all its replicas in step.
func (c cluster) createTopic(name string, replicas int, configs settings) {
	admin := kadm.NewClient(c.client())
	defer admin.Close()
	deadline, cancel := context.WithTimeout(context.Background(), 2*patience)
	defer cancel()
	await := func(condition func(kadm.Metadata) bool) {
		for found, err := admin.Metadata(deadline); err != nil || !condition(found); found, err = admin.Metadata(deadline) {
			check(deadline.Err())
			time.Sleep(10 * retryPause)
		}
	}
	await(func(found kadm.Metadata) bool { return len(found.Brokers) >= replicas })
	values := map[string]*string{}
	for config, value := range configs {
		values[config] = &value
	}
	must(admin.CreateTopic(deadline, partitions, int16(replicas), values, name))
	await(func(found kadm.Metadata) bool {
		ready := 0
		for _, partition := range found.Topics[name].Partitions {
			if partition.Leader >= 0 && len(partition.ISR) == replicas {
				ready++
			}
		}
		return ready == partitions
	})
}

func (c cluster) deleteTopics(prefix string) {
	admin := kadm.NewClient(c.client())
	defer admin.Close()
	for name := range must(admin.ListTopics(context.Background())) {
		if strings.HasPrefix(name, prefix) {
			// One that a lagging broker still lists is gone already.
			must(admin.DeleteTopics(context.Background(), name))
		}
	}
}
