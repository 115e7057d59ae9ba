// Package scenario holds the steps and checks that the Go clients share.
package scenario

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"reflect"
	"time"
)

// Deadline bounds every wait.
const Deadline = 120 * time.Second

// Header is a record's header. Here and in Record, a nil slice is a null and differs from an empty one.
type Header struct {
	Key   string
	Value []byte
}

// Record is what a client writes and reads.
type Record struct {
	Partition  int32
	Millis     int64
	Key, Value []byte
	Headers    []Header
}

// Client is one library's way to do each step. A method that returns no error ends the program on one.
type Client interface {
	Create(topic string, partitions int32)
	// Write sends the records with an idempotent producer, and returns once all are acknowledged.
	Write(topic, codec string, records <-chan Record)
	// Read passes on a topic's records from its start, until the context ends.
	Read(ctx context.Context, topic string, partitions int32, committed bool, each func(Record))
	// OffsetAt finds the first record of partition 0 that is not older than the time.
	OffsetAt(topic string, millis int64) int64
	// Copy is one life of a copier's producer and consumer. It returns nil when the context ends.
	Copy(ctx context.Context, copier *Copier) error
	Committed(group, topic string) (map[int32]int64, error)
	// Begin writes a value in a transaction of a new producer, whose id is the topic's name.
	Begin(topic, value string) (commit func() error)
	IsFenced(err error) bool
}

// Run does every step, with names that start with the prefix.
func Run(prefix string, client Client) {
	for _, codec := range []string{"none", "gzip", "snappy", "lz4", "zstd"} {
		roundTrip(client, prefix+"-"+codec, codec)
	}
	pipeline(client, prefix)
	fencing(client, prefix+"-fenced")
}

// Midway returns once the driver has caused its fault, or has closed the input.
func Midway() {
	fmt.Println("midway")
	bufio.NewScanner(os.Stdin).Scan()
}

// Check ends the program on an error, with a stack that shows the step.
func Check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

// Must is Check for a call with a result.
func Must[T any](value T, err error) T {
	Check(err)
	return value
}

// Expect ends the program unless the two are equal.
func Expect[T any](what string, wanted, found T) {
	if !reflect.DeepEqual(wanted, found) {
		log.Fatalf("%s: wanted %#v, found %#v", what, wanted, found)
	}
}

// Await returns once the condition holds.
func Await(what string, condition func() bool) {
	within(what, func() {
		for !condition() {
			time.Sleep(10 * time.Millisecond)
		}
	})
}

func within(what string, work func()) {
	defer time.AfterFunc(Deadline, func() { log.Fatalf("timed out waiting for %s", what) }).Stop()
	work()
}
