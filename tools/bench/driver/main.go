// Command driver is the one client of every system in the benchmark: franz-go's idempotent producer, and its
// read_committed consumer. It needs no warming up, so it takes little from the systems that share its cores.
//
// Each line of stdin is a command and then name=value words. Each answer is a line of JSON. Any failure ends it.
package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"time"
)

type settings map[string]string

func (s settings) take(name string) string {
	defer delete(s, name)
	return s[name]
}

func (s settings) number(name string) int64 {
	return must(strconv.ParseInt(s.take(name), 10, 64))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func main() {
	// The sender sleeps in a system call, and keeps its processor meanwhile.
	runtime.GOMAXPROCS(runtime.NumCPU() + 1)
	debug.SetGCPercent(200)
	// Never touched, so it takes no memory. It makes collections rare at a low rate.
	ballast := make([]byte, 32<<20)

	var brokers cluster
	var open *session
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		words, given := strings.Split(lines.Text(), "\t"), settings{}
		for _, word := range words[1:] {
			name, value, _ := strings.Cut(word, "=")
			given[name] = value
		}
		var answer any
		switch words[0] {
		case "connect":
			brokers = strings.Split(given["servers"], ",")
		case "create":
			brokers.createTopic(given.take("topic"), int(given.number("replicas")), given)
		case "clear":
			brokers.deleteTopics(given["prefix"])
		case "load":
			brokers.load(given["topic"], given["file"])
		case "digest":
			answer = brokers.digest(given["topic"], given["keyed"] == "true")
		case "digest-file":
			answer = digestFile(given["file"])
		case "open":
			open = brokers.open(given["job"], given["input"], given["output"])
		case "subscribe":
			open.subscribe(given["address"], given["view"])
		case "run":
			answer = open.run(newRun(open.sent, int(given.number("events")), given.number("rate")), given.number("linger"))
		case "lone":
			pause := time.Duration(given.number("pause")) * time.Millisecond
			answer = open.run(newLoneRun(open.sent, int(given.number("events")), pause), 0)
		case "sustain":
			answer = open.sustain(time.Duration(given.number("seconds"))*time.Second, given.number("linger"))
		case "fill":
			open.fill(int(given.number("keys")), given.number("linger"))
		case "close":
			open.close()
		default:
			log.Fatalf("%q is no command", words[0])
		}
		fmt.Println(string(must(json.Marshal(answer))))
	}
	runtime.KeepAlive(ballast)
}
