package main

import (
	"os"
	"path/filepath"
	"testing"
)

func TestARowHashesByItsValuesAndNotItsSpelling(t *testing.T) {
	row := hashRow([]byte(`{"n":1500,"at":"2024-01-01T10:00:00.500Z","s":"a/\"b"}`))
	for _, same := range []string{
		`{"s":"a/\"b","at":"2024-01-01T10:00:00.5","n":1.5E+3}`,
		`{ "s": "\u0061\/\"b", "at": "2024-01-01 10:00:00.5", "n": 1500.00000000000023 }`,
	} {
		if hashRow([]byte(same)) != row {
			t.Errorf("%s is taken for another row", same)
		}
	}
	for _, other := range []string{
		`{"n":1501,"at":"2024-01-01T10:00:00.500Z","s":"a/\"b"}`,
		`{"n":"1500","at":"2024-01-01T10:00:00.500Z","s":"a/\"b"}`,
		`{"m":1500,"at":"2024-01-01T10:00:00.500Z","s":"a/\"b"}`,
		`{"n":1500,"at":"2024-01-01T10:00:00.501Z","s":"a/\"b"}`,
		`{"n":1500,"at":"2024-01-01T10:00:00.050Z","s":"a/\"b"}`,
		`{"n":1500,"at":"2024-01-02T10:00:00.500Z","s":"a/\"b"}`,
		`{"n":1500,"at":"2024-01-01T10:00:00.500Z","s":"a/\"c"}`,
		`{"n":1500,"at":"2024-01-01T10:00:00.500Z","s":null}`,
		`{"n":1500,"at":"2024-01-01T10:00:00.500Z"}`,
	} {
		if hashRow([]byte(other)) == row {
			t.Errorf("%s is taken for the same", other)
		}
	}
}

func TestAFilesDigestIgnoresOnlyTheOrderOfItsRows(t *testing.T) {
	of := func(rows string) digest {
		path := filepath.Join(t.TempDir(), "rows")
		check(os.WriteFile(path, []byte(rows), 0o600))
		return digestFile(path)
	}
	const first, second = `{"a":1,"b":2}` + "\n", `{"a":3,"b":4}` + "\n"
	if both := of(first + second); both.Rows != 2 || both != of(second+first) {
		t.Error("the order of the rows matters")
	}
	if of(first+second) == of(`{"a":1,"b":4}`+"\n"+`{"a":3,"b":2}`) {
		t.Error("two rows swapped a field unnoticed")
	}
}
