package main

import (
	"encoding/binary"
	"io"
	"net"
	"strings"
	"testing"
)

func message(kind, body string) string {
	return string(binary.BigEndian.AppendUint32([]byte(kind), uint32(4+len(body)))) + body
}

// dataRow sends an empty value as NULL.
func dataRow(values ...string) string {
	body := binary.BigEndian.AppendUint16(nil, uint16(len(values)))
	for _, value := range values {
		if value == "" {
			body = append(body, 0xff, 0xff, 0xff, 0xff)
		} else {
			body = append(binary.BigEndian.AppendUint32(body, uint32(len(value))), value...)
		}
	}
	return message("D", string(body))
}

// firstChange returns the first change that a subscriber reads from a server that sends this, or else its error.
func firstChange(script string) string {
	client, server := net.Pipe()
	defer client.Close()
	go io.Copy(io.Discard, server)
	go io.WriteString(server, script)
	reader, err := subscribe(client, "totals")
	if err != nil {
		return err.Error()
	}
	values, err := reader.row("upsert")
	if err != nil {
		return err.Error()
	}
	return string(values)
}

func TestASubscriberTakesOnlyUpsertsAfterAnEmptySnapshot(t *testing.T) {
	login, reset := message("R", "\x00\x00\x00\x00")+message("Z", "I"), dataRow("reset", "", "", "")
	ready := login + reset + dataRow("ready", "7:0", "", "")
	for script, wanted := range map[string]string{
		ready + message("N", "Mnote\x00\x00") + dataRow("upsert", "7:1", "user-3", "1"): "user-3\t1\t",

		ready + reset: `in place of a row with "upsert"`,
		ready + message("D", "\x00\x04\x00\x00\x00\x09up"):     `in place of a row with "upsert"`,
		login + reset + dataRow("snapshot", "", "user-3", "1"): `in place of a row with "ready"`,
		login + message("E", "Mno such view\x00\x00"):          "no such view",
		message("R", "\x00\x00\x00\x03"):                       "asks for a password",
	} {
		if found := firstChange(script); !strings.Contains(found, wanted) {
			t.Errorf("%q gave %q, and not %q", script, found, wanted)
		}
	}
}
