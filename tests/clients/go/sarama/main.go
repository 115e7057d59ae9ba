// The program for Sarama.
package main

import (
	"context"
	"errors"
	"os"
	"strings"
	"time"

	"github.com/IBM/sarama"

	"logmill/clients/scenario"
)

const (
	backoff = 100 * time.Millisecond
	retries = 600
)

type client struct{ seeds []string }

func main() {
	scenario.Run("sarama", client{strings.Split(os.Args[1], ",")})
}

func settings() *sarama.Config {
	c := sarama.NewConfig()
	c.Version = sarama.MaxVersion
	c.Net.MaxOpenRequests = 1 // Sarama's idempotent producer requires this.
	c.Metadata.Retry.Max, c.Metadata.Retry.Backoff = retries, backoff
	c.Admin.Retry.Max, c.Admin.Retry.Backoff = retries, backoff
	c.Producer.Retry.Max, c.Producer.Retry.Backoff = retries, backoff
	c.Producer.Idempotent = true
	c.Producer.RequiredAcks = sarama.WaitForAll
	c.Producer.Return.Successes = true
	c.Producer.Partitioner = sarama.NewManualPartitioner
	c.Consumer.IsolationLevel = sarama.ReadCommitted
	c.Consumer.MaxWaitTime = backoff
	c.Consumer.Retry.Backoff = backoff
	return c
}

func (c client) admin() sarama.ClusterAdmin {
	return scenario.Must(sarama.NewClusterAdmin(c.seeds, settings()))
}

func (c client) transactionalProducer(id string) (sarama.SyncProducer, error) {
	config := settings()
	config.Producer.Transaction.ID = id
	config.Producer.Transaction.Retry.Max, config.Producer.Transaction.Retry.Backoff = retries, backoff/2
	return sarama.NewSyncProducer(c.seeds, config)
}

func (c client) Create(topic string, partitions int32) {
	admin := c.admin()
	defer admin.Close()
	scenario.Check(admin.CreateTopic(topic, &sarama.TopicDetail{NumPartitions: partitions, ReplicationFactor: -1}, false))
}

func (c client) Write(topic, codec string, records <-chan scenario.Record) {
	config := settings()
	scenario.Check(config.Producer.Compression.UnmarshalText([]byte(codec)))
	producer := scenario.Must(sarama.NewSyncProducer(c.seeds, config))
	defer producer.Close()
	for r := range records {
		message := &sarama.ProducerMessage{
			Topic:     topic,
			Partition: r.Partition,
			Timestamp: time.UnixMilli(r.Millis),
			Key:       sarama.ByteEncoder(r.Key),
			Value:     sarama.ByteEncoder(r.Value),
		}
		for _, header := range r.Headers {
			message.Headers = append(message.Headers, sarama.RecordHeader{Key: []byte(header.Key), Value: header.Value})
		}
		_, _, err := producer.SendMessage(message)
		scenario.Check(err)
	}
}

func (c client) Read(ctx context.Context, topic string, partitions int32, committed bool, each func(scenario.Record)) {
	config := settings()
	if !committed {
		config.Consumer.IsolationLevel = sarama.ReadUncommitted
	}
	consumer := scenario.Must(sarama.NewConsumer(c.seeds, config))
	defer consumer.Close()
	merged := make(chan *sarama.ConsumerMessage)
	for partition := range partitions {
		reader := scenario.Must(consumer.ConsumePartition(topic, partition, sarama.OffsetOldest))
		defer reader.AsyncClose()
		go func() {
			for message := range reader.Messages() {
				merged <- message
			}
		}()
	}
	for ctx.Err() == nil {
		m := <-merged
		record := scenario.Record{Partition: m.Partition, Millis: m.Timestamp.UnixMilli(), Key: m.Key, Value: m.Value}
		for _, header := range m.Headers {
			record.Headers = append(record.Headers, scenario.Header{Key: string(header.Key), Value: header.Value})
		}
		each(record)
	}
}

func (c client) OffsetAt(topic string, millis int64) int64 {
	connection := scenario.Must(sarama.NewClient(c.seeds, settings()))
	defer connection.Close()
	return scenario.Must(connection.GetOffset(topic, 0, millis))
}

func (c client) Committed(group, topic string) (map[int32]int64, error) {
	admin := c.admin()
	defer admin.Close()
	fetched, err := admin.ListConsumerGroupOffsets(group, nil)
	if err != nil {
		return nil, err
	}
	offsets := map[int32]int64{}
	for partition := range int32(scenario.Partitions) {
		if block := fetched.GetBlock(topic, partition); block != nil {
			offsets[partition] = block.Offset
		}
	}
	return offsets, nil
}

func (c client) Begin(topic, value string) func() error {
	producer := scenario.Must(c.transactionalProducer(topic))
	scenario.Check(producer.BeginTxn())
	_, _, err := producer.SendMessage(&sarama.ProducerMessage{Topic: topic, Value: sarama.StringEncoder(value)})
	scenario.Check(err)
	return func() error {
		defer producer.Close()
		return producer.CommitTxn()
	}
}

func (client) IsFenced(err error) bool {
	return errors.Is(err, sarama.ErrProducerFenced) || errors.Is(err, sarama.ErrInvalidProducerEpoch)
}
