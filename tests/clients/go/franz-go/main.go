// The program for franz-go.
package main

import (
	"context"
	"errors"
	"os"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"logmill/clients/scenario"
)

var background = context.Background()

var codecs = map[string]kgo.CompressionCodec{
	"none":   kgo.NoCompression(),
	"gzip":   kgo.GzipCompression(),
	"snappy": kgo.SnappyCompression(),
	"lz4":    kgo.Lz4Compression(),
	"zstd":   kgo.ZstdCompression(),
}

type client struct{ admin *kadm.Client }

func main() {
	c := client{kadm.NewClient(connect())}
	scenario.Run("franz-go", c)
	staticMembers(c, "franz-go-static")
}

func options(more ...kgo.Opt) []kgo.Opt {
	return append([]kgo.Opt{
		kgo.SeedBrokers(strings.Split(os.Args[1], ",")...),
		kgo.WithLogger(kgo.BasicLogger(os.Stderr, kgo.LogLevelError, nil)),
		kgo.RetryBackoffFn(func(int) time.Duration { return 100 * time.Millisecond }),
		kgo.RequestRetries(600),
		kgo.UnknownTopicRetries(100),
		kgo.MetadataMinAge(100 * time.Millisecond),
		kgo.FetchMaxWait(100 * time.Millisecond),
		kgo.SessionTimeout(6 * time.Second),
		kgo.HeartbeatInterval(200 * time.Millisecond),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
	}, more...)
}

func connect(more ...kgo.Opt) *kgo.Client {
	return scenario.Must(kgo.NewClient(options(more...)...))
}

func (c client) Create(topic string, partitions int32) {
	scenario.Must(c.admin.CreateTopic(background, partitions, -1, nil, topic))
}

func (client) Write(topic, codec string, records <-chan scenario.Record) {
	producer := connect(kgo.DefaultProduceTopic(topic), kgo.ProducerBatchCompression(codecs[codec]))
	defer producer.Close()
	for r := range records {
		record := &kgo.Record{Partition: r.Partition, Timestamp: time.UnixMilli(r.Millis), Key: r.Key, Value: r.Value}
		for _, header := range r.Headers {
			record.Headers = append(record.Headers, kgo.RecordHeader(header))
		}
		producer.Produce(background, record, func(_ *kgo.Record, err error) { scenario.Check(err) })
	}
	scenario.Check(producer.Flush(background))
}

func (client) Read(ctx context.Context, topic string, _ int32, committed bool, each func(scenario.Record)) {
	isolation := kgo.ReadUncommitted()
	if committed {
		isolation = kgo.ReadCommitted()
	}
	consumer := connect(kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(isolation))
	defer consumer.Close()
	for ctx.Err() == nil {
		fetches := consumer.PollFetches(ctx)
		scenario.Check(fetches.Err())
		for r := range fetches.RecordsAll() {
			record := scenario.Record{Partition: r.Partition, Millis: r.Timestamp.UnixMilli(), Key: r.Key, Value: r.Value}
			for _, header := range r.Headers {
				record.Headers = append(record.Headers, scenario.Header(header))
			}
			each(record)
		}
	}
}

func (c client) OffsetAt(topic string, millis int64) int64 {
	listed := scenario.Must(c.admin.ListOffsetsAfterMilli(background, millis, topic))
	scenario.Check(listed.Error())
	return listed[topic][0].Offset
}

func (client) Copy(ctx context.Context, copier *scenario.Copier) error {
	settings := options(
		kgo.TransactionalID(copier.ID),
		kgo.DefaultProduceTopic(copier.Target),
		kgo.ConsumerGroup(copier.Group),
		kgo.ConsumeTopics(copier.Source),
		kgo.Balancers(kgo.CooperativeStickyBalancer()),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
	)
	protocol := os.Getenv("GROUP_PROTOCOL")
	if protocol == "consumer" || protocol == "mixed" && strings.HasSuffix(copier.ID, "second") {
		settings = append(settings, kgo.ServerSideBalancer())
	}
	session := scenario.Must(kgo.NewGroupTransactSession(settings...))
	defer session.Close()
	// Until this settles what the predecessor left open, the group's offsets cannot be fetched.
	if _, _, err := session.Client().ProducerID(background); err != nil {
		return err
	}
	for {
		fetches := session.PollFetches(ctx)
		if ctx.Err() != nil {
			return nil
		}
		if err := errors.Join(fetches.Err(), session.Begin()); err != nil {
			return err
		}
		var copies []*kgo.Record
		for record := range fetches.RecordsAll() {
			copies = append(copies, &kgo.Record{Partition: record.Partition, Value: record.Value})
		}
		if err := session.ProduceSync(background, copies...).FirstErr(); err != nil {
			return err
		}
		// An abort also rewinds the consumer.
		committed, err := session.End(background, kgo.TransactionEndTry(copier.ShouldCommit()))
		if err != nil {
			return err
		}
		if committed {
			copier.Commits.Add(1)
		}
	}
}

func (c client) Committed(group, topic string) (map[int32]int64, error) {
	fetched, err := c.admin.FetchOffsets(background, group)
	offsets := map[int32]int64{}
	for partition, offset := range fetched[topic] {
		offsets[partition] = offset.At
	}
	return offsets, errors.Join(err, fetched.Error())
}

func (client) Begin(topic, value string) func() error {
	producer := connect(kgo.TransactionalID(topic), kgo.DefaultProduceTopic(topic))
	scenario.Check(producer.BeginTransaction())
	scenario.Check(producer.ProduceSync(background, kgo.StringRecord(value)).FirstErr())
	return func() error {
		defer producer.Close()
		return producer.EndTransaction(background, kgo.TryCommit)
	}
}

func (client) IsFenced(err error) bool {
	return errors.Is(err, kerr.ProducerFenced) || errors.Is(err, kerr.InvalidProducerEpoch)
}
