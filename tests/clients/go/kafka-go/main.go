// The program for kafka-go, whose writer is neither idempotent nor transactional.
package main

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"math"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/segmentio/kafka-go"

	"logmill/clients/scenario"
)

const (
	group   = "kafka-go"
	backoff = 100 * time.Millisecond
)

var (
	seeds = strings.Split(os.Args[1], ",")
	admin = &kafka.Client{Addr: kafka.TCP(seeds...)}
)

func main() {
	for _, codec := range []kafka.Compression{0, kafka.Gzip, kafka.Snappy, kafka.Lz4, kafka.Zstd} {
		roundTrip(codec)
	}
	resume()
}

func create(ctx context.Context, topic string, partitions int) {
	created := scenario.Must(admin.CreateTopics(ctx, &kafka.CreateTopicsRequest{Topics: []kafka.TopicConfig{{
		Topic: topic, NumPartitions: partitions, ReplicationFactor: -1,
		ConfigEntries: []kafka.ConfigEntry{{ConfigName: "retention.ms", ConfigValue: "7200000"}},
	}}}))
	scenario.Check(created.Errors[topic])
	described := scenario.Must(admin.DescribeConfigs(ctx, &kafka.DescribeConfigsRequest{
		Resources: []kafka.DescribeConfigRequestResource{{ResourceType: kafka.ResourceTypeTopic, ResourceName: topic}},
	})).Resources[0]
	scenario.Check(described.Error)
	settings := map[string]string{}
	for _, entry := range described.ConfigEntries {
		settings[entry.ConfigName] = entry.ConfigValue
	}
	scenario.Expect("retention.ms of "+topic, "7200000", settings["retention.ms"])
	scenario.Expect("cleanup.policy of "+topic, "delete", settings["cleanup.policy"])
}

func newWriter(topic string) *kafka.Writer {
	return &kafka.Writer{
		Addr: admin.Addr, Topic: topic, RequiredAcks: kafka.RequireAll, Balancer: &kafka.RoundRobin{},
		BatchTimeout: 10 * time.Millisecond, MaxAttempts: 600, WriteBackoffMax: backoff,
	}
}

func newReader(topic, group string) *kafka.Reader {
	return kafka.NewReader(kafka.ReaderConfig{
		Brokers: seeds, Topic: topic, GroupID: group, MaxWait: 5 * backoff, MaxAttempts: 600, ErrorLogger: log.Default(),
		SessionTimeout: 6 * time.Second, HeartbeatInterval: 2 * backoff, JoinGroupBackoff: backoff,
	})
}

// contents leaves out the difference between null and empty, which kafka-go does not keep.
func contents(m kafka.Message) string {
	return fmt.Sprintf("%d %q %q %q", m.Time.UnixMilli(), m.Key, m.Value, m.Headers)
}

func roundTrip(codec kafka.Compression) {
	ctx, cancel := context.WithTimeout(context.Background(), scenario.Deadline)
	defer cancel()
	topic, start := "kafka-go-"+codec.String(), time.Now().Add(-time.Minute)
	create(ctx, topic, 1)
	headers := []kafka.Header{{Key: "twice", Value: []byte("a")}, {Key: "twice"}}
	samples := []kafka.Message{
		{Time: start, Key: []byte("key"), Value: bytes.Repeat([]byte("compressible "), 200), Headers: headers},
		{Time: start.Add(time.Second), Value: []byte("null key")},
		{Time: start.Add(2 * time.Second), Key: []byte("null value")},
	}
	writer := newWriter(topic)
	defer writer.Close()
	writer.Compression = codec
	scenario.Check(writer.WriteMessages(ctx, samples...))

	reader := newReader(topic, "")
	defer reader.Close()
	for _, sample := range samples {
		scenario.Expect("a record of "+topic, contents(sample), contents(scenario.Must(reader.FetchMessage(ctx))))
	}
	scenario.Check(reader.SetOffsetAt(ctx, start.Add(1500*time.Millisecond)))
	scenario.Expect("the offset by time in "+topic, 2, reader.Offset())
}

// resume has one member read across the driver's fault and commit, and another go on from its offsets.
func resume() {
	ctx, cancel := context.WithTimeout(context.Background(), scenario.Deadline)
	defer cancel()
	topic := "kafka-go-numbers"
	create(ctx, topic, scenario.Partitions)
	writer := newWriter(topic)
	defer writer.Close()
	var sent, limit atomic.Int64
	feed := func() {
		for ; sent.Load() < limit.Load(); sent.Add(1) {
			scenario.Check(writer.WriteMessages(ctx, kafka.Message{Value: fmt.Append(nil, sent.Load())}))
		}
	}
	// A retried write may be stored twice, and a member that joins again may read an offset twice.
	seen := map[int64]bool{}
	missing := int64(0)
	readUpTo := func(reader *kafka.Reader, end int64, each func(kafka.Message)) {
		for ; missing < end; missing++ {
			for !seen[missing] {
				message := scenario.Must(reader.FetchMessage(ctx))
				seen[scenario.Must(strconv.ParseInt(string(message.Value), 10, 64))] = true
				each(message)
			}
		}
	}

	limit.Store(math.MaxInt64)
	var feeder sync.WaitGroup
	feeder.Go(feed)
	first, last := newReader(topic, group), map[int]kafka.Message{}
	remember := func(message kafka.Message) { last[message.Partition] = message }
	readUpTo(first, 50, remember)
	scenario.Midway()
	limit.Store(sent.Load() + 100)
	readUpTo(first, limit.Load(), remember)
	feeder.Wait()
	next := map[int]int64{}
	for partition, message := range last {
		scenario.Check(first.CommitMessages(ctx, message))
		next[partition] = message.Offset + 1
	}
	scenario.Check(first.Close())

	limit.Add(100)
	feed()
	second := newReader(topic, group)
	defer second.Close()
	readUpTo(second, limit.Load(), func(message kafka.Message) {
		scenario.Expect(fmt.Sprint("the next offset in partition ", message.Partition), next[message.Partition], message.Offset)
		next[message.Partition]++
	})
	scenario.Expect("the number of different records", limit.Load(), int64(len(seen)))
}
