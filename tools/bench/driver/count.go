package main

import (
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// runningCount is a count and a sum for each user. An event is timed until a result's count includes it.
type runningCount struct {
	*run
	// If so the records are keyed by page, and a user's events may overtake each other.
	isShuffled     bool
	counts, totals [users]int64
	// For each user, the positions of the events that no result has included.
	awaited [users][]int32
}

func (c *runningCount) begin(next *run) {
	c.run = next
	for position := range c.events {
		user := userOf(c.id(position))
		c.awaited[user] = append(c.awaited[user], int32(position))
	}
}

func (c *runningCount) event(position int, record *kgo.Record, buffer []byte) []byte {
	id := c.id(position)
	if c.isShuffled {
		pageKeys[pageOf(id)].put(record)
	} else {
		userKeys[userOf(id)].put(record)
	}
	return appendEvent(buffer, id, userOf(id), firstMinute+id)
}

func (c *runningCount) ending() []*kgo.Record { return nil }

func (c *runningCount) accept(answer *kgo.Record, now time.Time) int {
	var user, count, total int64
	readNumbers(answer.Value, &user, &count, &total)
	require(user < users, answer.Value)
	more := int(count - c.counts[user])
	require(more > 0 && more <= len(c.awaited[user]), answer.Value)
	for _, position := range c.awaited[user][:more] {
		c.totals[user] += amountOf(c.id(int(position)))
		c.arrived(int(position), now)
	}
	c.counts[user], c.awaited[user] = count, c.awaited[user][more:]
	require(total == c.totals[user] || c.isShuffled && len(c.awaited[user]) > 0, answer.Value)
	return more
}
