package main

import (
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// At a steady rate, event time runs so fast that this many windows end each second.
const windowsPerSecond = 2

type group struct {
	count, total, most int64
	// The count in its latest result.
	reported int64
}

// windows is a count, a sum and a maximum for each user and minute. A row is timed from its window's end.
type windows struct {
	*run
	start     int64
	perWindow int
	groups    [][users]group
}

func (w *windows) begin(next *run) {
	w.run, w.start, w.perWindow = next, w.closingTime()+minute, minute
	if w.rate > 0 {
		w.perWindow = int(max(1, w.rate/windowsPerSecond))
	}
	w.groups = make([][users]group, (w.events+w.perWindow-1)/w.perWindow)
	for position := range w.events {
		own, amount := &w.groups[position/w.perWindow][userOf(w.id(position))], amountOf(w.id(position))
		own.count, own.total, own.most = own.count+1, own.total+amount, max(own.most, amount)
	}
}

func (w *windows) closingTime() int64 {
	return w.start + int64(len(w.groups)+1)*minute
}

func (w *windows) event(position int, record *kgo.Record, buffer []byte) []byte {
	user := userOf(w.id(position))
	userKeys[user].put(record)
	return appendEvent(buffer, w.id(position), user, w.start+int64(position)*minute/int64(w.perWindow))
}

func (w *windows) ending() (records []*kgo.Record) {
	for partition := range int32(partitions) {
		value := appendEvent(nil, 0, nobody, w.closingTime())
		records = append(records, &kgo.Record{Partition: partition, Key: userKeys[nobody].text, Value: value})
	}
	return records
}

// accept also takes the updates that lead to a row, since Kafka Streams is fastest with those.
func (w *windows) accept(answer *kgo.Record, now time.Time) int {
	var user, start, count, total, most int64
	readNumbers(answer.Value, &user, &start, &count, &total, &most)
	if user == nobody {
		return 0
	}
	window := int((start - w.start) / minute)
	require(user < users && start >= w.start && start%minute == 0 && window < len(w.groups), answer.Value)
	own := &w.groups[window][user]
	require(count > own.reported && count <= own.count, answer.Value)
	own.reported = count
	if count < own.count {
		return 0
	}
	require(total == own.total && most == own.most, answer.Value)
	w.arrived(min((window+1)*w.perWindow, w.events)-1, now)
	return int(count)
}
