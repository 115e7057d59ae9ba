package main

import (
	"bytes"
	"encoding/json"
	"math"
	"strconv"
)

const (
	// Numbers that agree in this many digits are equal, since a sum of floats depends on the order of its terms.
	significantDigits = 13
	// A time has this form before its fraction of a second.
	timeForm = "0000-00-00T00:00:00"
	// These are the constants of the FNV-1a hash.
	hashBasis, hashPrime = 0xcbf29ce484222325, 0x100000001b3
)

// hashRow is the same for two spellings of a number, a text or a time, and for two orders of the fields.
// It scans the row in place, because decoding ten million rows takes longer than the query that made them.
func hashRow(row []byte) uint64 {
	require(json.Valid(row) && row[0] == '{', row)
	var sum uint64
	for rest := skipSeparators(row[1:]); rest[0] != '}'; rest = skipSeparators(rest) {
		var name, value []byte
		name, rest = cutText(rest)
		rest = skipSeparators(rest)
		hash := hashBytes(hashBasis, name)
		switch rest[0] {
		case '"':
			value, rest = cutText(rest)
			hash = hashText(hash, value)
		case '{', '[':
			fatal("a nested value cannot be compared: %.100q", row)
		default:
			end := bytes.IndexAny(rest, ",} \t\r\n")
			hash, rest = hashLiteral(hash, rest[:end]), rest[end:]
		}
		sum += scramble(int64(hash))
	}
	// The sum is mixed, so that two rows cannot swap a field unnoticed.
	return scramble(int64(sum))
}

func skipSeparators(rest []byte) []byte {
	for rest[0] <= ' ' || rest[0] == ',' || rest[0] == ':' {
		rest = rest[1:]
	}
	return rest
}

// cutText returns the contents of the JSON string that quoted begins with, and what follows that string.
func cutText(quoted []byte) (text, rest []byte) {
	end := 1 + bytes.IndexByte(quoted[1:], '"')
	if bytes.IndexByte(quoted[:end], '\\') < 0 {
		return quoted[1:end], quoted[end+1:]
	}
	var decoded string
	decoder := json.NewDecoder(bytes.NewReader(quoted))
	check(decoder.Decode(&decoded))
	return []byte(decoded), quoted[decoder.InputOffset():]
}

func hashBytes(hash uint64, text []byte) uint64 {
	for _, letter := range text {
		hash = hashWord(hash, uint64(letter))
	}
	return hash
}

func hashWord(hash, word uint64) uint64 {
	return (hash ^ word) * hashPrime
}

// hashText ignores a time's Z, the zeros that end its fraction, and whether a T or a space follows its date.
func hashText(hash uint64, text []byte) uint64 {
	if !beginsWithTime(text) {
		return hashBytes(hashWord(hash, '"'), text)
	}
	date, clock, fraction := text[:10], text[11:len(timeForm)], bytes.TrimSuffix(text[len(timeForm):], []byte("Z"))
	return hashBytes(hashBytes(hashBytes(hashWord(hash, 'T'), date), clock), bytes.TrimRight(fraction, ".0"))
}

func beginsWithTime(text []byte) bool {
	if len(text) < len(timeForm) {
		return false
	}
	for at, letter := range text[:len(timeForm)] {
		wanted, isDigit := timeForm[at], letter >= '0' && letter <= '9'
		if letter != wanted && !(wanted == '0' && isDigit) && !(wanted == 'T' && letter == ' ') {
			return false
		}
	}
	return true
}

// hashLiteral takes a number, true, false or null.
func hashLiteral(hash uint64, literal []byte) uint64 {
	if literal[0] >= 'a' {
		return hashBytes(hashWord(hash, '='), literal)
	}
	number := must(strconv.ParseFloat(string(literal), 64))
	if len(literal) > significantDigits {
		number = must(strconv.ParseFloat(strconv.FormatFloat(number, 'g', significantDigits, 64), 64))
	}
	return hashWord(hashWord(hash, '#'), math.Float64bits(number))
}
