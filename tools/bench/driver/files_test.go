package main

import "testing"

func TestARowHashesByItsValuesAndNotItsSpelling(t *testing.T) {
	row := hashRow([]byte(`{"n":1500,"at":"2024-01-01T10:00:00.500Z","s":"a"}`))
	if hashRow([]byte(`{"s":"a","at":"2024-01-01T10:00:00.5","n":1.5E+3}`)) != row {
		t.Error("another spelling differs")
	}
	for _, other := range []string{
		`{"n":1501,"at":"2024-01-01T10:00:00.500Z","s":"a"}`,
		`{"n":1500,"at":"2024-01-01T10:00:00.501Z","s":"a"}`,
		`{"n":1500,"at":"2024-01-01T10:00:00.500Z","s":null}`,
	} {
		if hashRow([]byte(other)) == row {
			t.Errorf("%s is taken for the same", other)
		}
	}
}
