package scenario

import (
	"bytes"
	"context"
	"log"
	"time"
)

const sealValue = "seal"

func write(client Client, topic, codec string, records []Record) {
	queue := make(chan Record, len(records))
	for _, record := range records {
		queue <- record
	}
	close(queue)
	within("acknowledgements from "+topic, func() { client.Write(topic, codec, queue) })
}

// seal marks the end of each partition, so that a reader can tell that no duplicate follows.
func seal(client Client, topic string, partitions int32) {
	var seals []Record
	for partition := range partitions {
		seals = append(seals, Record{Partition: partition, Millis: time.Now().UnixMilli(), Value: []byte(sealValue)})
	}
	write(client, topic, "none", seals)
}

// read returns everything before the seals. A transaction that was left open makes it time out.
func read(client Client, topic string, partitions int32, committed bool) (records []Record) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	unsealed := partitions
	within("the seals in "+topic, func() {
		client.Read(ctx, topic, partitions, committed, func(record Record) {
			if string(record.Value) != sealValue {
				records = append(records, record)
			} else if unsealed--; unsealed == 0 {
				cancel()
			}
		})
	})
	return records
}

func roundTrip(client Client, topic, codec string) {
	start := time.Now().Add(-time.Minute).UnixMilli()
	headers := []Header{{"twice", []byte("a")}, {"twice", []byte{}}, {"null", nil}}
	samples := []Record{
		{Millis: start, Key: []byte("key"), Value: bytes.Repeat([]byte("compressible "), 200), Headers: headers},
		{Millis: start + 1000, Value: []byte("null key")},
		{Millis: start + 2000, Key: []byte("null value")},
		{Millis: start + 3000, Key: []byte{}, Value: []byte{}},
	}
	client.Create(topic, 1)
	write(client, topic, codec, samples)
	seal(client, topic, 1)
	Expect(topic, samples, read(client, topic, 1, true))
	Expect("the offset by time in "+topic, 2, client.OffsetAt(topic, start+1500))
}

func fencing(client Client, topic string) {
	client.Create(topic, 1)
	within("the transactions in "+topic, func() {
		commitOld := client.Begin(topic, "old")
		Check(client.Begin(topic, "new")())
		if err := commitOld(); !client.IsFenced(err) {
			log.Fatalf("a fenced producer's commit returned %v", err)
		}
	})
	seal(client, topic, 1)
	var values []string
	for _, record := range read(client, topic, 1, true) {
		values = append(values, string(record.Value))
	}
	Expect("the records after fencing", []string{"new"}, values)
}
