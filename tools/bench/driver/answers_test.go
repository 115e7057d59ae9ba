package main

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// accepts says how many events the answers account for, or -1 if one of them is refused.
func accepts(load workload, answers ...*kgo.Record) (seen int) {
	type refusal struct{}
	fatal = func(string, ...any) { panic(refusal{}) }
	defer func() {
		if cause := recover(); cause == (refusal{}) {
			seen = -1
		} else if cause != nil {
			panic(cause)
		}
	}()
	load.begin(newRun(0, 1, 0))
	for _, answer := range answers {
		seen += load.accept(answer, time.Now())
	}
	return seen
}

func row(format string, numbers ...any) *kgo.Record {
	return &kgo.Record{Value: fmt.Appendf(nil, format, numbers...)}
}

func TestOnlyTheRightAnswerIsTakenAndOnlyOnce(t *testing.T) {
	const running, windowed = `{"user":"user-%d","n":%d,"total":%d}`, `{"user":"user-%d","minute":%d,"n":%d,"total":%d,"most":%d}`
	user, amount, start := userOf(0), amountOf(0), int64(firstMinute+2*minute)
	sender, sent := newPlain(100), &kgo.Record{}
	sender.begin(newRun(0, 1, 0))
	sent.Value = sender.event(0, sent, nil)
	for name, test := range map[string]struct {
		load  func() workload
		right *kgo.Record
		wrong []*kgo.Record
	}{
		"plain": {func() workload { return newPlain(100) }, sent, []*kgo.Record{
			{Partition: sent.Partition, Value: sent.Value[:99]}, {Partition: sent.Partition ^ 1, Value: sent.Value}}},
		"count": {func() workload { return &runningCount{} }, row(running, user, 1, amount), []*kgo.Record{
			row(running, user, 2, 2*amount), row(running, user, 1, amount+1), row(running, user^1, 1, amount)}},
		"window": {func() workload { return &windows{start: firstMinute} }, row(windowed, user, start, 1, amount, amount), []*kgo.Record{
			row(windowed, user, start+minute, 1, amount, amount), row(windowed, user, start, 1, amount, 0)}},
	} {
		if accepts(test.load(), test.right) != 1 || accepts(test.load(), test.right, test.right) != -1 {
			t.Errorf("%s: the right answer should be taken once", name)
		}
		for _, wrong := range test.wrong {
			if accepts(test.load(), wrong) != -1 {
				t.Errorf("%s: %q should be refused", name, wrong.Value)
			}
		}
	}
}
