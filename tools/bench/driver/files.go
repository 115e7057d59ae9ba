package main

import (
	"bufio"
	"bytes"
	"context"
	"os"
	"strconv"
	"time"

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
