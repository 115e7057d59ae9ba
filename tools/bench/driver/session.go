package main

import (
	"context"
	"log"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// workload is what is sent, and the only answers that are right.
type workload interface {
	// begin works out the run's answers, before its clock starts.
	begin(*run)
	// event fills in a record, and appends its value to buffer.
	event(position int, record *kgo.Record, buffer []byte) []byte
	// ending is what follows the run's last event.
	ending() []*kgo.Record
	// accept returns how many more events the answer accounts for. A wrong or repeated one ends the program.
	accept(answer *kgo.Record, now time.Time) int
}

// reader is where a session's answers come from.
type reader interface {
	// poll waits for answers until the deadline, and gives each to accept with the time at which it had them.
	poll(deadline context.Context, accept func(*kgo.Record, time.Time))
	Close()
}

type kafkaConsumer struct{ *kgo.Client }

func (c kafkaConsumer) poll(deadline context.Context, accept func(*kgo.Record, time.Time)) {
	answers := c.PollFetches(deadline)
	now := time.Now()
	answers.EachRecord(func(answer *kgo.Record) { accept(answer, now) })
}

// session is several runs of one workload through the same topics.
type session struct {
	brokers  cluster
	workload workload
	input    string
	reader   reader
	sent     int64
}

func (c cluster) open(job, input, output string) *session {
	workloads := map[string]workload{
		"small":   newPlain(100),
		"large":   newPlain(1024),
		"count":   &runningCount{},
		"shuffle": &runningCount{isShuffled: true},
		"window":  &windows{start: firstMinute},
	}
	consumer := c.client(kgo.ConsumeTopics(output), kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.FetchMaxWait(500*time.Millisecond))
	return &session{brokers: c, workload: workloads[job], input: input, reader: kafkaConsumer{consumer}}
}

// sustain sends plain records for this long, as fast as they are taken.
func (s *session) sustain(length time.Duration, lingerMillis int64) timing {
	if _, isPlain := s.workload.(*plain); !isPlain {
		log.Fatal("a job's answers are worked out beforehand, so its run needs a number of events")
	}
	return s.run(newSustainedRun(s.sent, length), lingerMillis)
}

func (s *session) run(this *run, lingerMillis int64) timing {
	producer := s.brokers.client(kgo.DefaultProduceTopic(s.input), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerLinger(time.Duration(lingerMillis)*time.Millisecond), kgo.MaxBufferedRecords(50_000),
		kgo.MaxBufferedBytes(32<<20), kgo.ProducerBatchCompression(kgo.NoCompression()))
	defer producer.Close()
	s.workload.begin(this)

	this.started = time.Now()
	sent := make(chan struct{})
	go func() {
		s.send(producer, this)
		close(sent)
	}()
	ended := this.started
	for seen := 0; seen < this.total(); {
		if more := s.receive(patience); more > 0 {
			seen, ended = seen+more, time.Now()
		} else if time.Since(ended) > patience {
			log.Fatalf("%d of %d events are lost", this.total()-seen, this.total())
		}
	}
	<-sent
	s.sent += int64(this.total())
	return this.report(ended)
}

func (s *session) send(producer *kgo.Client, this *run) {
	// Records and values are cut from larger allocations, which costs the collector less.
	const recordsAtOnce, bytesAtOnce, largestValue = 256, 64 << 10, 2 << 10
	var records []kgo.Record
	var buffer []byte
	acknowledged := func(_ *kgo.Record, err error) { check(err) }
	for position := 0; position < this.total(); position++ {
		if len(records) == 0 {
			records = make([]kgo.Record, recordsAtOnce)
		}
		if cap(buffer) < largestValue {
			buffer = make([]byte, 0, bytesAtOnce)
		}
		record := &records[0]
		record.Value = s.workload.event(position, record, buffer)
		records, buffer = records[1:], record.Value[len(record.Value):]
		this.awaitTurn(position)
		producer.Produce(context.Background(), record, acknowledged)
	}
	for _, record := range s.workload.ending() {
		producer.Produce(context.Background(), record, acknowledged)
	}
	check(producer.Flush(context.Background()))
}

// receive returns how many more events are accounted for.
func (s *session) receive(wait time.Duration) int {
	deadline, cancel := context.WithTimeout(context.Background(), wait)
	defer cancel()
	seen := 0
	s.reader.poll(deadline, func(answer *kgo.Record, now time.Time) { seen += s.workload.accept(answer, now) })
	return seen
}

// close looks once more. Every event is accounted for, so a further answer would be a wrong one.
func (s *session) close() {
	s.receive(300 * time.Millisecond)
	s.reader.Close()
}
