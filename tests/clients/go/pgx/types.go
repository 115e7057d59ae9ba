package main

import (
	"fmt"
	"math"
	"reflect"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"logmill/clients/scenario"
)

// column holds a slice of pointers to samples. The first is the value that the schema's INSERT gives, and the last is nil.
type column struct {
	name    string
	samples reflect.Value
}

func of[T any](name string, values ...T) column {
	pointers := make([]*T, len(values)+1)
	for at := range values {
		pointers[at] = &values[at]
	}
	return column{name, reflect.ValueOf(pointers)}
}

func decimal(text string) (number pgtype.Numeric) {
	scenario.Check(number.Scan(text))
	return number
}

func instant(text string) time.Time {
	return scenario.Must(time.Parse(time.RFC3339, text))
}

func clock(micros int64) pgtype.Time {
	return pgtype.Time{Microseconds: micros, Valid: true}
}

func interval(months, days int32, micros int64) pgtype.Interval {
	return pgtype.Interval{Months: months, Days: days, Microseconds: micros, Valid: true}
}

func token(text string) (uuid pgtype.UUID) {
	scenario.Check(uuid.Scan(text))
	return uuid
}

var columns = []column{
	of("flag", true, false),
	of[int16]("small", 12, math.MinInt16, math.MaxInt16),
	of[int32]("medium", 123456, math.MinInt32, math.MaxInt32),
	of[int64]("big", 1234567890123, math.MinInt64, math.MaxInt64),
	of[float32]("single", 1.5, math.SmallestNonzeroFloat32, math.MaxFloat32, float32(math.NaN())),
	of("wide", 0.1, math.SmallestNonzeroFloat64, math.MaxFloat64, math.Copysign(0, -1), math.Inf(-1)),
	of("amount", decimal("12345.6789"), decimal("-9999999999999999999999999999.9999999999"), decimal("0"),
		decimal("0.0000000001")),
	of("label", "héllo", "", "NULL", "'a' \"b\" \\N {c,d} $1;", " tab\tline\r\nend 🦀"),
	of("data", []byte{0, 0xff, 0x10}, []byte{}, []byte(`\x00`)),
	of("doc", map[string]any{"a": []any{1, "b"}}, map[string]any{}, map[string]any{`é"\`: nil}),
	of("token", token("123e4567-e89b-12d3-a456-426614174000"), token("ffffffff-ffff-ffff-ffff-ffffffffffff")),
	of("birthday", instant("2024-02-29T00:00:00Z"), instant("0001-01-01T00:00:00Z"), instant("9999-12-31T00:00:00Z")),
	of("clock", clock(45_296_789_012), clock(0), clock(86_399_999_999)),
	of("instant", instant("2024-02-29T12:34:56.789012Z"), instant("0001-01-01T00:00:00Z"),
		instant("9999-12-31T23:59:59.999999Z"), instant("1969-12-31T23:59:59.999999+05:30")),
	of("span", interval(0, 3, 14_706_789_012), interval(0, 0, 0), interval(0, 0, -1), interval(14, -3, 360_000_000_000)),
	of[int8]("tiny", 7, math.MinInt8, math.MaxInt8),
	of("tags", map[string]int{"a": 1}, map[string]int{}),
	of("person", map[string]any{"name": "Ann", "age": 30}, map[string]any{"name": nil, "age": nil}),
	of("grid", [][]int{{1, 2}, {3}}, [][]int{}),
}

const (
	// The columns from `tiny` on have no arrays.
	arrayColumns = 15
	// The last of these rows is all NULL.
	scalarRows = 6
)

// rowsOf returns rows without ids, which hold every sample between them.
func rowsOf(table string) [][]any {
	if table == scalars {
		rows := make([][]any, scalarRows)
		for at := range rows {
			for _, it := range columns {
				rows[at] = append(rows[at], it.samples.Index(min(at, it.samples.Len()-1)).Interface())
			}
		}
		return rows
	}
	var full, empty, null []any
	for _, it := range columns[:arrayColumns] {
		full = append(full, it.samples.Interface())
		empty = append(empty, it.samples.Slice(0, 0).Interface())
		null = append(null, reflect.Zero(it.samples.Type()).Interface())
	}
	return [][]any{full, empty, null}
}

// describe gives equal text to equal values. NaN is equal to itself, and neither a scale nor a time zone counts.
func describe(value reflect.Value) string {
	if (value.Kind() == reflect.Pointer || value.Kind() == reflect.Slice) && value.IsNil() {
		return "null"
	} else if value.Kind() == reflect.Pointer {
		return describe(value.Elem())
	}
	switch it := value.Interface().(type) {
	case time.Time:
		return it.UTC().String()
	case pgtype.Numeric:
		digits := it.Int.String()
		if significant := strings.TrimRight(digits, "0"); significant != "" {
			return fmt.Sprintf("%se%d", significant, int(it.Exp)+len(digits)-len(significant))
		}
		return "0"
	}
	if value.Kind() != reflect.Slice {
		return fmt.Sprintf("%#v", value.Interface())
	}
	var items []string
	for _, item := range value.Seq2() {
		items = append(items, describe(item))
	}
	return fmt.Sprintf("%q", items)
}

// expectRow reads a row in text and in binary.
func expectRow(connection *pgx.Conn, table string, key int, wanted []any) {
	for _, format := range []int16{pgx.TextFormatCode, pgx.BinaryFormatCode} {
		targets := []any{nil}
		for _, value := range wanted {
			targets = append(targets, reflect.New(reflect.TypeOf(value)).Interface())
		}
		row := connection.QueryRow(background, "SELECT * FROM "+table+" WHERE id = $1", pgx.QueryResultFormats{format}, key)
		scenario.Check(row.Scan(targets...))
		for at, value := range wanted {
			what := fmt.Sprintf("%s in row %d of %s, in format %d", columns[at].name, key, table, format)
			scenario.Expect(what, describe(reflect.ValueOf(value)), describe(reflect.ValueOf(targets[at+1])))
		}
	}
}

// insertAsText sends every parameter in text, where pgx would choose binary.
func insertAsText(connection *pgx.Conn, insert string, values []any) {
	statement := scenario.Must(connection.Prepare(background, insert, insert))
	texts := make([][]byte, len(values))
	for at, value := range values {
		texts[at] = scenario.Must(connection.TypeMap().Encode(statement.ParamOIDs[at], pgx.TextFormatCode, value, []byte{}))
	}
	scenario.Check(connection.PgConn().ExecPrepared(background, statement.Name, texts, nil, nil).Read().Err)
}

func checkTypes(connection *pgx.Conn) {
	expectRow(connection, scalars, 0, rowsOf(scalars)[0])
	for _, table := range []string{scalars, arrays} {
		rows, names, marks := rowsOf(table), []string{"id"}, "$1"
		for at := range rows[0] {
			names, marks = append(names, columns[at].name), fmt.Sprintf("%s, $%d", marks, at+2)
		}
		insert, copied := "INSERT INTO "+table+" VALUES ("+marks+")", [][]any{}
		for at, row := range rows {
			scenario.Expect("rows inserted", 1, execute(connection, insert, append([]any{10 + at}, row...)...))
			insertAsText(connection, insert, append([]any{20 + at}, row...))
			copied = append(copied, append([]any{30 + at}, row...))
		}
		count := scenario.Must(connection.CopyFrom(background, pgx.Identifier{table}, names, pgx.CopyFromRows(copied)))
		scenario.Expect("rows copied", len(rows), int(count))
		for at, row := range rows {
			for _, firstKey := range []int{10, 20, 30} {
				expectRow(connection, table, firstKey+at, row)
			}
		}
	}
}
