package main

import (
	"bytes"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// otherUser begins the events and the results of the keys that only fill the state.
const otherUser = `{"user":"other-`

// newKeys gives a running count its state: one event each, for users that no other run has.
type newKeys struct {
	*run
	isAnswered []bool
}

func (k *newKeys) begin(next *run) {
	k.run, k.isAnswered = next, make([]bool, next.events)
}

func (k *newKeys) event(position int, record *kgo.Record, buffer []byte) []byte {
	record.Partition = int32(position % partitions)
	json := strconv.AppendInt(append(buffer, otherUser...), int64(position), 10)
	return append(json, `","amount":1,"at":1700000000000}`...)
}

func (k *newKeys) ending() []*kgo.Record { return nil }

func (k *newKeys) accept(answer *kgo.Record, now time.Time) int {
	var position, count, total int64
	readNumbers(answer.Value, &position, &count, &total)
	require(position < int64(k.events) && !k.isAnswered[position] && count == 1 && total == 1, answer.Value)
	k.isAnswered[position] = true
	k.arrived(int(position), now)
	return 1
}

// amidChange passes over the rows of the keys that only fill the state, which a rebuild writes again.
type amidChange struct{ workload }

// begin times every event, since a pause may come at any moment.
func (a amidChange) begin(next *run) {
	next.timedFrom = 0
	a.workload.begin(next)
}

func (a amidChange) accept(answer *kgo.Record, now time.Time) int {
	if bytes.HasPrefix(answer.Value, []byte(otherUser)) {
		return 0
	}
	return a.workload.accept(answer, now)
}

func (s *session) fill(keys int, lingerMillis int64) {
	usual := s.workload
	s.workload = &newKeys{}
	s.run(newRun(s.sent, keys, 0), lingerMillis)
	s.workload = amidChange{usual}
}
