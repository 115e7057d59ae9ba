package scenario

import (
	"context"
	"fmt"
	"log"
	"maps"
	"math"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

// Partitions is the size of the topics that copiers work on.
const Partitions = 4

// One transaction in this many is aborted.
const cycle = 3

// Copier is a member of a group that copies each partition of Source to the same one of Target.
type Copier struct {
	ID, Group, Source, Target string
	Commits                   atomic.Int64
	attempts                  atomic.Int64
}

// ShouldCommit decides how the next transaction ends.
func (c *Copier) ShouldCommit() bool {
	return c.attempts.Add(1)%cycle != 1
}

func (c *Copier) run(ctx context.Context, client Client) {
	for ctx.Err() == nil {
		if err := client.Copy(ctx, c); err != nil {
			log.Printf("%s starts again after: %v", c.ID, err)
			time.Sleep(100 * time.Millisecond) // Some failures, such as a refused connection, come at once.
		}
	}
}

func (c *Copier) awaitCommits() {
	wanted := c.Commits.Load() + cycle
	Await("commits by "+c.ID, func() bool { return c.Commits.Load() >= wanted })
}

// feed writes 0, 1, 2 and so on to the partitions in turn.
// Its result feeds a little more, and returns the number of records in each partition.
func feed(client Client, topic string) (finish func() int64) {
	var sent, limit atomic.Int64
	limit.Store(math.MaxInt64)
	records := make(chan Record)
	var writer sync.WaitGroup
	writer.Go(func() { client.Write(topic, "none", records) })
	go func() {
		defer close(records)
		pace := time.Tick(5 * time.Millisecond)
		for n := int64(0); n < limit.Load(); n = sent.Add(1) {
			now := <-pace
			records <- Record{Partition: int32(n % Partitions), Millis: now.UnixMilli(), Value: fmt.Append(nil, n)}
		}
	}()
	return func() int64 {
		limit.Store((sent.Load()/Partitions + 25) * Partitions)
		within("the feeder's acknowledgements", writer.Wait)
		return sent.Load() / Partitions
	}
}

// pipeline has two members copy a topic exactly once, across a rebalance and the driver's fault.
func pipeline(client Client, prefix string) {
	group, source, target := prefix+"-copiers", prefix+"-input", prefix+"-output"
	client.Create(source, Partitions)
	client.Create(target, Partitions)
	finish := feed(client, source)

	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	var copiers []*Copier
	for _, name := range []string{"-first", "-second"} {
		copier := &Copier{ID: prefix + name, Group: group, Source: source, Target: target}
		copiers = append(copiers, copier)
		running.Go(func() { copier.run(ctx, client) })
		copier.awaitCommits()
	}
	Midway()
	for _, copier := range copiers {
		copier.awaitCommits()
	}

	length := finish()
	ends := map[int32]int64{}
	for partition := range int32(Partitions) {
		ends[partition] = length
	}
	Await(fmt.Sprint("committed offsets of ", length), func() bool {
		committed, err := client.Committed(group, source)
		if err != nil {
			// An idle connection learns of the fault only when it is next used.
			log.Printf("fetching offsets again after: %v", err)
		}
		return err == nil && maps.Equal(ends, committed)
	})
	stop()
	within("the copiers to stop", running.Wait)
	verify(client, target, ends)
}

func verify(client Client, topic string, ends map[int32]int64) {
	seal(client, topic, Partitions)
	copies := read(client, topic, Partitions, true)
	seen := map[int32]int64{}
	for _, record := range copies {
		next := strconv.FormatInt(seen[record.Partition]*Partitions+int64(record.Partition), 10)
		Expect(fmt.Sprint("the next copy in partition ", record.Partition), next, string(record.Value))
		seen[record.Partition]++
	}
	Expect("the number of copies in each partition", ends, seen)
	if len(read(client, topic, Partitions, false)) <= len(copies) {
		log.Fatal("read_uncommitted shows no aborted records")
	}
}
