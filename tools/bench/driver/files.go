package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"hash/fnv"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// load sends a file's lines to the partitions in turn. A line is a timestamp, a key and a value, with tabs between.
func (c cluster) load(topic, path string) {
	producer := c.client(kgo.DefaultProduceTopic(topic), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerLinger(20*time.Millisecond), kgo.MaxBufferedRecords(50_000), kgo.MaxBufferedBytes(32<<20),
		kgo.ProducerBatchMaxBytes(256<<10), kgo.ProducerBatchCompression(kgo.NoCompression()))
	defer producer.Close()
	file := must(os.Open(path))
	defer file.Close()
	lines := bufio.NewScanner(file)
	for sent := int32(0); lines.Scan(); sent++ {
		parts := bytes.SplitN(bytes.Clone(lines.Bytes()), []byte("\t"), 3)
		at := time.UnixMilli(must(strconv.ParseInt(string(parts[0]), 10, 64)))
		record := &kgo.Record{Partition: sent % partitions, Timestamp: at, Value: parts[2]}
		if len(parts[1]) > 0 {
			record.Key = parts[1]
		}
		producer.Produce(context.Background(), record, func(_ *kgo.Record, err error) { check(err) })
	}
	check(lines.Err())
	check(producer.Flush(context.Background()))
}

// digest stands for a set of rows, in any order.
type digest struct {
	Rows uint64 `json:"rows"`
	Hash uint64 `json:"hash"`
}

var timestamp = regexp.MustCompile(`^\d{4}-\d\d-\d\dT[\d:.]+Z?$`)

// hashRow is the same for two spellings of a number or a time, and for two orders of the fields.
func hashRow(row []byte) uint64 {
	var fields map[string]any
	check(json.Unmarshal(row, &fields))
	var sum uint64
	for name, value := range fields {
		switch own := value.(type) {
		case float64:
			value = strconv.FormatFloat(own, 'g', 13, 64)
		case string:
			if len(own) > 10 && own[10] == 'T' && timestamp.MatchString(own) {
				value = must(time.Parse("2006-01-02T15:04:05", strings.TrimSuffix(own, "Z"))).UnixNano()
			}
		}
		hash := fnv.New64a()
		fmt.Fprint(hash, name, "=", value)
		sum += hash.Sum64()
	}
	// Mixed, so that two rows cannot swap a field unnoticed.
	return (sum ^ sum>>29) * 0xbf58476d1ce4e5b9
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
	add := func(row []byte) { total = digest{total.Rows + 1, total.Hash + hashRow(row)} }
	latest := map[string][]byte{}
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
				add(record.Value)
			case record.Value == nil:
				delete(latest, string(record.Key))
			default:
				latest[string(record.Key)] = record.Value
			}
		})
	}
	for _, row := range latest {
		add(row)
	}
	return total
}
