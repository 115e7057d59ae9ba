package main

import (
	"log"
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	users = 1000
	pages = 5000
	// The user of the events that only close a window.
	nobody      = users
	minute      = 60_000
	firstMinute = 1_700_000_040_000
)

// key has the partition that Kafka's default partitioner gives it.
type key struct {
	text      []byte
	partition int32
}

var userKeys, pageKeys = keys("user-", users+1), keys("/products/", pages)

func keys(prefix string, count int) []key {
	all, partitioner := make([]key, count), kgo.StickyKeyPartitioner(nil).ForTopic("")
	for number := range all {
		text := []byte(prefix + strconv.Itoa(number))
		all[number] = key{text, int32(partitioner.Partition(&kgo.Record{Key: text}, partitions))}
	}
	return all
}

func (k key) put(record *kgo.Record) {
	record.Key, record.Partition = k.text, k.partition
}

// scramble is SplitMix64, so that any event can be made from its number alone.
func scramble(number int64) uint64 {
	mixed := uint64(number+1) * 0x9e3779b97f4a7c15
	mixed = (mixed ^ mixed>>30) * 0xbf58476d1ce4e5b9
	mixed = (mixed ^ mixed>>27) * 0x94d049bb133111eb
	return mixed ^ mixed>>31
}

func userOf(id int64) int     { return int(scramble(id) >> 32 % users) }
func pageOf(id int64) int     { return int(scramble(^id) % pages) }
func amountOf(id int64) int64 { return int64(scramble(id) % 10_000) }

func appendEvent(json []byte, id int64, user int, at int64) []byte {
	json = strconv.AppendInt(append(json, `{"id":`...), id, 10)
	json = append(append(json, `,"user":"`...), userKeys[user].text...)
	json = append(append(json, `","page":"`...), pageKeys[pageOf(id)].text...)
	json = append(append(json, `","country":"`...), [...]string{"DE", "US", "JP", "BR"}[id%4]...)
	json = strconv.AppendInt(append(json, `","amount":`...), amountOf(id), 10)
	json = strconv.AppendInt(append(json, `,"at":`...), at, 10)
	return append(json, '}')
}

// readNumbers takes the numbers of a result in order, the user's first. No field's name has a digit.
func readNumbers(row []byte, numbers ...*int64) {
	found, value, inNumber := 0, int64(0), false
	for _, letter := range row {
		if letter >= '0' && letter <= '9' {
			value, inNumber = value*10+int64(letter-'0'), true
		} else if inNumber {
			require(found < len(numbers), row)
			*numbers[found] = value
			found, value, inNumber = found+1, 0, false
		}
	}
	require(found == len(numbers), row)
}

// fatal is a variable so that tests can see a refusal.
var fatal = log.Fatalf

func require(isRight bool, answer []byte) {
	if !isRight {
		fatal("a wrong or repeated answer: %.100q", answer)
	}
}
