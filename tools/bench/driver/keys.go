package main

import (
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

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
	json := strconv.AppendInt(append(buffer, `{"user":"other-`...), int64(position), 10)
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

func (s *session) fill(keys int, lingerMillis int64) {
	usual := s.workload
	s.workload = &newKeys{}
	s.run(keys, 0, lingerMillis)
	s.workload = usual
}
