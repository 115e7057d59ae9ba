// The program for pgx: traffic across the driver's fault, every type in each protocol, and the steps over the accounts.
package main

import (
	"context"
	"errors"
	"os"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"logmill/clients/scenario"
)

var (
	background = context.Background()
	prefix     = os.Getenv("TABLE_PREFIX")
	counters   = prefix + "counters"
	accounts   = prefix + "accounts"
	cities     = prefix + "cities"
	scalars    = prefix + "scalars"
	arrays     = prefix + "arrays"
)

// connect tries the addresses in order. pgx takes the user, the password and the database from the environment.
func connect() (*pgx.Conn, error) {
	return pgx.Connect(background, "postgres://"+os.Args[1])
}

// stateOf returns an error's SQLSTATE, or nothing if the server did not send the error.
func stateOf(err error) string {
	if failure, found := errors.AsType[*pgconn.PgError](err); found {
		return failure.Code
	}
	return ""
}

// execute returns how many rows the statement has changed.
func execute(connection *pgx.Conn, statement string, values ...any) int64 {
	return scenario.Must(connection.Exec(background, statement, values...)).RowsAffected()
}

func main() {
	connection := scenario.Must(connect())
	for statement := range strings.SplitSeq(os.Getenv("SCHEMA"), ";") {
		execute(connection, statement)
	}
	connection = crossFault(connection)
	checkTypes(connection)
	checkBatch(connection)
	checkLookUps(connection)
	checkErrors(connection)
	checkChanges(connection)
	scenario.Check(connection.Close(background))
}
