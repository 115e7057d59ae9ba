package main

import (
	"slices"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	// Without a rate, the clock is read for this many events at once.
	block = 64
	// The first tenth of a run is not timed, since its new producer is still connecting.
	settlingDivisor = 10
	// At a high rate, the sender wakes no more often than this.
	shortestSleep = 250 * time.Microsecond
)

// run knows when each event is due, and how long each took.
type run struct {
	// The number of its first event among all that the topic has had.
	first  int64
	events int
	// The position of the first event that is timed.
	timedFrom int
	// Events a second, or 0 for as fast as they are taken.
	rate      int64
	started   time.Time
	sentAfter []atomic.Int64
	latencies []time.Duration
	// A sustained run has this length. Its events are unlimited until the sender sets cutAt.
	length time.Duration
	cutAt  atomic.Int64
	// In a run of lone events, each is sent this long after the last one's answer, which the channel reports.
	pause    time.Duration
	answered chan struct{}
}

// timing has its latencies in milliseconds.
type timing struct {
	Events  int     `json:"events"`
	Seconds float64 `json:"seconds"`
	P50     float64 `json:"p50"`
	P99     float64 `json:"p99"`
	Worst   float64 `json:"worst"`
}

func newRun(first int64, events int, rate int64) *run {
	return &run{first: first, events: events, timedFrom: events / settlingDivisor, rate: rate,
		sentAfter: make([]atomic.Int64, events/block+1), latencies: make([]time.Duration, 0, events)}
}

// newSustainedRun times no single event, since that would take memory from the page cache.
func newSustainedRun(first int64, length time.Duration) *run {
	const unlimited = 1 << 48
	return &run{first: first, events: unlimited, timedFrom: unlimited, length: length}
}

// newLoneRun times no event either. It is for counting what the broker does for one event at a time.
func newLoneRun(first int64, events int, pause time.Duration) *run {
	return &run{first: first, events: events, timedFrom: events, pause: pause, answered: make(chan struct{}, events)}
}

// total is the number of events that the run sends.
func (r *run) total() int {
	if cut := r.cutAt.Load(); cut > 0 {
		return int(cut)
	}
	return r.events
}

func (r *run) id(position int) int64 {
	return r.first + int64(position)
}

// due makes the load open loop: an event that is sent late is still timed from when it should have been.
func (r *run) due(position int) time.Duration {
	if r.rate == 0 {
		return time.Duration(r.sentAfter[position/block].Load())
	}
	return time.Duration(position) * time.Second / time.Duration(r.rate)
}

func (r *run) awaitTurn(position int) {
	if r.answered != nil {
		if position > 0 {
			<-r.answered
		}
		time.Sleep(r.pause)
		return
	}
	if r.length > 0 {
		// The total is set before the last event is sent, so the reader never waits for one more.
		if position%block == 0 && time.Since(r.started) >= r.length {
			r.cutAt.Store(int64(position + 1))
		}
		return
	}
	if r.rate == 0 {
		if position%block == 0 {
			r.sentAfter[position/block].Store(int64(time.Since(r.started)))
		}
		return
	}
	for {
		early := r.due(position) - time.Since(r.started)
		if early <= 0 {
			return
		}
		if time.Second/time.Duration(r.rate) < shortestSleep {
			early = max(early, shortestSleep)
		}
		// Go's own timers wake up to a millisecond late. An interrupted sleep is repeated.
		length := syscall.NsecToTimespec(int64(early))
		_ = syscall.Nanosleep(&length, nil)
	}
}

// arrived notes that the consumer has got what the event at position caused.
func (r *run) arrived(position int, now time.Time) {
	if r.answered != nil {
		r.answered <- struct{}{}
	}
	if position >= r.timedFrom {
		r.latencies = append(r.latencies, now.Sub(r.started)-r.due(position))
	}
}

func (r *run) report(ended time.Time) timing {
	slices.Sort(r.latencies)
	millis := func(percent int) float64 {
		if len(r.latencies) == 0 {
			return 0
		}
		return r.latencies[(len(r.latencies)-1)*percent/100].Seconds() * 1e3
	}
	return timing{r.total(), ended.Sub(r.started).Seconds(), millis(50), millis(99), millis(100)}
}
