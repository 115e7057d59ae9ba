package main

import (
	"bytes"
	"encoding/binary"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const idBytes = 8

// plain is records with no job between. Each must come back once, whole, and in its partition's order.
type plain struct {
	*run
	filling []byte
	next    [partitions]int64
}

func newPlain(size int) *plain {
	filling := make([]byte, size-idBytes)
	for at := range filling {
		filling[at] = byte(scramble(int64(at)))
	}
	return &plain{filling: filling}
}

func (p *plain) begin(next *run) { p.run = next }

// event goes to the partition that the same event of a job would.
func (p *plain) event(position int, record *kgo.Record, buffer []byte) []byte {
	record.Partition = userKeys[userOf(p.id(position))].partition
	return append(binary.BigEndian.AppendUint64(buffer, uint64(p.id(position))), p.filling...)
}

func (p *plain) ending() []*kgo.Record { return nil }

func (p *plain) accept(answer *kgo.Record, now time.Time) int {
	id := int64(binary.BigEndian.Uint64(answer.Value))
	isNext := id >= max(p.first, p.next[answer.Partition]) && id < p.id(p.total())
	isWhole := bytes.Equal(answer.Value[idBytes:], p.filling)
	require(isNext && isWhole && answer.Partition == userKeys[userOf(id)].partition, answer.Value)
	p.next[answer.Partition] = id + 1
	p.arrived(int(id-p.first), now)
	return 1
}
