package main

import (
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/jackc/pgx/v5"

	"logmill/clients/scenario"
)

const accountCount = 30

type account struct {
	ID      int64
	Owner   string
	City    *string
	Balance int32
}

func accountOf(key int) account {
	return account{int64(key), fmt.Sprint("owner ", key), []*string{new("Oslo"), new("Lima"), nil}[key%3], int32(key * 10)}
}

func numbers(connection *pgx.Conn, query string, values ...any) []int64 {
	rows := scenario.Must(connection.Query(background, query, values...))
	return scenario.Must(pgx.CollectRows(rows, pgx.RowTo[int64]))
}

func expectCount(connection *pgx.Conn, what string, wanted int64) {
	scenario.Expect(what, []int64{wanted}, numbers(connection, "SELECT count(*) FROM "+accounts))
}

// checkBatch fills the table. A batch is one implicit transaction.
func checkBatch(connection *pgx.Conn) {
	insert, failing, batch := "INSERT INTO "+accounts+" VALUES ($1, $2, $3, $4)", &pgx.Batch{}, &pgx.Batch{}
	failing.Queue(insert, 1, "owner", nil, 0)
	failing.Queue(insert, 2, nil, nil, 0)
	scenario.Expect("a batch that fails", "23502", stateOf(connection.SendBatch(background, failing).Close()))
	expectCount(connection, "the rows of a batch that failed", 0)
	for key := 1; key <= accountCount; key++ {
		it := accountOf(key)
		batch.Queue(insert, it.ID, it.Owner, it.City, it.Balance)
	}
	scenario.Check(connection.SendBatch(background, batch).Close())
	expectCount(connection, "the rows of a batch", accountCount)
}

func checkLookUps(connection *pgx.Conn) {
	scenario.Check(connection.Ping(background))
	modes := []pgx.QueryExecMode{pgx.QueryExecModeCacheStatement, pgx.QueryExecModeCacheDescribe,
		pgx.QueryExecModeDescribeExec, pgx.QueryExecModeExec, pgx.QueryExecModeSimpleProtocol}
	for at, mode := range modes {
		rows := scenario.Must(connection.Query(background, "SELECT * FROM "+accounts+" WHERE id = $1", mode, at+1))
		found := scenario.Must(pgx.CollectExactlyOneRow(rows, pgx.RowToStructByName[account]))
		scenario.Expect(fmt.Sprint("a look-up by ", mode), accountOf(at+1), found)
	}
	some := "SELECT id FROM " + accounts + " WHERE "
	scenario.Expect("a missing key", []int64{}, numbers(connection, some+"id = $1", int64(1)<<40))
	scenario.Expect("a list", []int64{2, 9}, numbers(connection, some+"id = ANY($1) ORDER BY id", []int{9, 2, 77}))
	scenario.Expect("a range", []int64{19, 18}, numbers(connection, some+"id < $1 ORDER BY id DESC LIMIT $2", 20, 2))
	scenario.Expect("an index", []int64{1, 4, 7}, numbers(connection, some+"city = $1 ORDER BY id LIMIT 3", "Lima"))
}

func checkErrors(connection *pgx.Conn) {
	// A short SQLSTATE is a class.
	for statement, state := range map[string]string{
		"SELEC 1":                                    "42601",
		"SELECT * FROM missing":                      "42P01",
		"SELECT missing FROM " + accounts:            "42703",
		"SELECT 1 / (balance - 10) FROM " + accounts: "22",
	} {
		if _, err := connection.Exec(background, statement); !strings.HasPrefix(stateOf(err), state) {
			log.Fatalf("%s: wanted %s, found %v", statement, state, err)
		}
	}
}

func checkChanges(connection *pgx.Conn) {
	remove := "DELETE FROM " + accounts + " WHERE id > $1"
	transaction := scenario.Must(connection.Begin(background))
	scenario.Expect("rows deleted", 29, execute(transaction.Conn(), remove, 1))
	expectCount(transaction.Conn(), "the transaction's own rows", 1)
	scenario.Check(transaction.Rollback(background))
	expectCount(connection, "the rows after a rollback", accountCount)

	update := "UPDATE " + accounts + " SET balance = balance + $1 WHERE city = $2"
	scenario.Expect("rows updated", 10, execute(connection, update, 5, "Oslo"))
	scenario.Expect("rows updated", 0, execute(connection, update, 5, "Rome"))
	scenario.Expect("rows deleted", 24, execute(connection, remove, 6))
	if os.Getenv("PGDATABASE") == "logmill" {
		execute(connection, "WAIT "+cities)
	} else {
		execute(connection, "REFRESH MATERIALIZED VIEW "+cities)
	}
	scenario.Expect("the view", []int64{50, 100, 70}, numbers(connection, "SELECT total FROM "+cities+" ORDER BY city"))
}
