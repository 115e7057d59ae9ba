package main

import (
	"context"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"logmill/clients/scenario"
)

// handler copies the claims of one member, which take turns with its one producer.
type handler struct {
	*scenario.Copier
	producer sarama.SyncProducer
	turn     sync.Mutex
	failure  error
}

func (c client) Copy(ctx context.Context, copier *scenario.Copier) error {
	// The producer comes first: it settles whatever its predecessor left open or in doubt.
	producer, err := c.transactionalProducer(copier.ID)
	if err != nil {
		return err
	}
	defer producer.Close()

	config := settings()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Offsets.AutoCommit.Enable = false
	config.Consumer.Group.Session.Timeout = 6 * time.Second
	config.Consumer.Group.Heartbeat.Interval = 200 * time.Millisecond
	config.Consumer.Group.Rebalance.Retry.Backoff = backoff
	config.Consumer.Group.Rebalance.GroupStrategies = []sarama.BalanceStrategy{sarama.NewBalanceStrategySticky()}
	group, err := sarama.NewConsumerGroup(c.seeds, copier.Group, config)
	if err != nil {
		return err
	}
	defer group.Close()

	h := &handler{Copier: copier, producer: producer}
	for ctx.Err() == nil && h.failure == nil {
		// Returns at each rebalance.
		if err := group.Consume(ctx, []string{copier.Source}, h); err != nil {
			return err
		}
	}
	return h.failure
}

func (*handler) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (*handler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (h *handler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for first := range claim.Messages() {
		batch := []*sarama.ConsumerMessage{first}
		for range len(claim.Messages()) {
			batch = append(batch, <-claim.Messages())
		}
		if err := h.copy(session, batch); err != nil {
			return err
		}
	}
	return nil
}

// copy repeats the batch until a transaction commits.
func (h *handler) copy(session sarama.ConsumerGroupSession, batch []*sarama.ConsumerMessage) error {
	h.turn.Lock()
	defer h.turn.Unlock()
	for commit := false; !commit && h.failure == nil; {
		commit = h.ShouldCommit()
		h.failure = h.transact(session, batch, commit)
	}
	if h.failure == nil {
		h.Commits.Add(1)
	}
	return h.failure
}

func (h *handler) transact(session sarama.ConsumerGroupSession, batch []*sarama.ConsumerMessage, commit bool) error {
	var copies []*sarama.ProducerMessage
	for _, m := range batch {
		copies = append(copies, &sarama.ProducerMessage{Topic: h.Target, Partition: m.Partition, Value: sarama.ByteEncoder(m.Value)})
	}
	if err := h.producer.BeginTxn(); err != nil {
		return err
	}
	if err := h.producer.SendMessages(copies); err != nil {
		return err
	}
	member := sarama.NewConsumerGroupMetadataFromSession(session, h.Group, nil)
	if err := h.producer.AddMessageToTxnWithGroupMetadata(batch[len(batch)-1], member, nil); err != nil {
		return err
	}
	if commit {
		return h.producer.CommitTxn()
	}
	return h.producer.AbortTxn()
}
