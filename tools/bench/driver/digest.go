package main

import (
	"bufio"
	"context"
	"os"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// digest stands for a set of rows, in any order.
type digest struct {
	Rows uint64 `json:"rows"`
	Hash uint64 `json:"hash"`
}

func (d *digest) add(hash uint64) {
	d.Rows, d.Hash = d.Rows+1, d.Hash+hash
}

// digestFile reads a file that has a row of JSON on each line.
func digestFile(path string) (total digest) {
	file := must(os.Open(path))
	defer file.Close()
	lines := bufio.NewScanner(file)
	lines.Buffer(make([]byte, 1<<20), 1<<20)
	for lines.Scan() {
		total.add(hashRow(lines.Bytes()))
	}
	check(lines.Err())
	return total
}

// digest reads the committed records. If they are keyed, only each key's last one counts.
func (c cluster) digest(topic string, isKeyed bool) digest {
	consumer := c.client(kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords())
	defer consumer.Close()
	unread := map[int32]int64{}
	must(kadm.NewClient(consumer).ListEndOffsets(context.Background(), topic)).Each(func(end kadm.ListedOffset) {
		if check(end.Err); end.Offset > 0 {
			unread[end.Partition] = end.Offset
		}
	})
	var total digest
	latest := map[string]uint64{}
	for len(unread) > 0 {
		deadline, cancel := context.WithTimeout(context.Background(), patience)
		records := consumer.PollFetches(deadline)
		cancel()
		check(records.Err())
		records.EachRecord(func(record *kgo.Record) {
			if record.Offset+1 >= unread[record.Partition] {
				delete(unread, record.Partition)
			}
			switch {
			case record.Attrs.IsControl():
			case !isKeyed:
				total.add(hashRow(record.Value))
			case record.Value == nil:
				delete(latest, string(record.Key))
			default:
				latest[string(record.Key)] = hashRow(record.Value)
			}
		})
	}
	for _, hash := range latest {
		total.add(hash)
	}
	return total
}
