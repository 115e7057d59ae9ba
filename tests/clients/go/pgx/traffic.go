package main

import (
	"log"
	"time"

	"github.com/jackc/pgx/v5"

	"logmill/clients/scenario"
)

const (
	counterCount     = 7
	stepsAroundFault = 7
	outcomeUnknown   = "40003"
)

// traffic increments counters, and checks that each write took effect as often as it was told.
type traffic struct {
	connection *pgx.Conn
	steps      int
	// The bounds of each counter. A write whose outcome is unknown raises only the upper one.
	least, most [counterCount]int64
}

// isRefusal reports whether the error says that nothing was stored.
func isRefusal(err error) bool {
	return stateOf(err) == "40001" || stateOf(err) == "57P03"
}

// crossFault keeps traffic going until stdin gives a line. It returns a connection that works afterwards.
func crossFault(connection *pgx.Conn) *pgx.Conn {
	t, isOver := traffic{connection: connection}, make(chan struct{}, 1)
	for range stepsAroundFault {
		t.step()
	}
	go func() {
		scenario.Midway()
		isOver <- struct{}{}
	}()
	for len(isOver) == 0 {
		t.step()
	}
	for range stepsAroundFault {
		t.step()
	}
	return t.connection
}

// step makes one write and reads one counter. It tries again until both have succeeded.
func (t *traffic) step() {
	scenario.Await("a write and a read", func() bool {
		err := t.attempt(t.steps%counterCount, t.steps%3 == 2)
		if err != nil && (isRefusal(err) || stateOf(err) == outcomeUnknown || t.connection.IsClosed()) {
			log.Printf("trying again after %v", err)
			time.Sleep(50 * time.Millisecond)
			return false
		}
		scenario.Check(err)
		return true
	})
	t.steps++
}

func (t *traffic) attempt(key int, isTransaction bool) error {
	if t.connection.IsClosed() {
		connection, err := connect()
		if err != nil {
			return err
		}
		t.connection = connection
	}
	err := t.write(key, isTransaction)
	for each := range counterCount {
		if (isTransaction || each == key) && !isRefusal(err) {
			t.most[each]++
			if err == nil {
				t.least[each]++
			}
		}
	}
	if err != nil {
		return err
	}
	var found int64
	err = t.connection.QueryRow(background, "SELECT n FROM "+counters+" WHERE id = $1", key).Scan(&found)
	if err == nil && (found < t.least[key] || found > t.most[key]) {
		log.Fatalf("counter %d is %d, and not from %d to %d", key, found, t.least[key], t.most[key])
	}
	return err
}

func (t *traffic) write(key int, isTransaction bool) error {
	increment := "UPDATE " + counters + " SET n = n + 1"
	if !isTransaction {
		_, err := t.connection.Exec(background, increment+" WHERE id = $1", key)
		return err
	}
	return pgx.BeginFunc(background, t.connection, func(transaction pgx.Tx) error {
		_, err := transaction.Exec(background, increment)
		return err
	})
}
