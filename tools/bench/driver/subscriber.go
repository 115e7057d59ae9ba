package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	protocolVersion = 3 << 16
	// A subscription's rows begin with the columns _op and _position.
	ownColumns     = 2
	largestMessage = 1 << 20
)

// subscriber reads a view's changes with SUBSCRIBE, over PostgreSQL's protocol. It is part of the driver so that it has
// the Kafka consumer's producer, clock and checks. As in that consumer, a goroutine reads the socket and hands over.
type subscriber struct {
	connection net.Conn
	messages   *bufio.Reader
	changes    chan *kgo.Record
}

// subscribe returns once the snapshot has ended. The view must be empty, and the server must ask for no password.
func subscribe(connection net.Conn, view string) (*subscriber, error) {
	s := &subscriber{connection, bufio.NewReader(connection), make(chan *kgo.Record, 1024)}
	login := append(binary.BigEndian.AppendUint32(nil, protocolVersion), "user\x00bench\x00database\x00logmill\x00\x00"...)
	if err := s.send("", login); err != nil {
		return nil, err
	}
	if _, err := s.await('Z'); err != nil {
		return nil, err
	}
	if err := s.send("Q", []byte("SUBSCRIBE "+view+"\x00")); err != nil {
		return nil, err
	}
	for _, op := range []string{"reset", "ready"} {
		if _, err := s.row(op); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func (s *subscriber) send(kind string, body []byte) error {
	_, err := s.connection.Write(append(binary.BigEndian.AppendUint32([]byte(kind), uint32(4+len(body))), body...))
	return err
}

// await returns the body of the next message of this kind.
func (s *subscriber) await(wanted byte) ([]byte, error) {
	for {
		var head [5]byte
		if _, err := io.ReadFull(s.messages, head[:]); err != nil {
			return nil, err
		}
		kind, length := head[0], binary.BigEndian.Uint32(head[1:])
		if length < 4 || length > largestMessage {
			return nil, fmt.Errorf("the server sent a message of %d bytes", length)
		}
		body := make([]byte, length-4)
		if _, err := io.ReadFull(s.messages, body); err != nil {
			return nil, err
		}
		switch {
		case kind == wanted:
			return body, nil
		case kind == 'E' || kind == 'C':
			return nil, fmt.Errorf("the subscription ended: %s", bytes.ReplaceAll(body, []byte{0}, []byte{' '}))
		case kind == 'R' && !bytes.Equal(body, []byte{0, 0, 0, 0}):
			return nil, errors.New("the server asks for a password")
		}
	}
}

// row returns the view's values in the next row, each followed by a tab. It fails unless the row has this _op.
func (s *subscriber) row(op string) ([]byte, error) {
	body, err := s.await('D')
	if err != nil {
		return nil, err
	}
	var values []byte
	rest, column := body[min(2, len(body)):], 0
	for ; len(rest) >= 4; column++ {
		// A NULL has the length -1.
		end := 4 + max(int(int32(binary.BigEndian.Uint32(rest))), 0)
		if end > len(rest) || column == 0 && string(rest[4:end]) != op {
			break
		}
		if column >= ownColumns {
			values = append(append(values, rest[4:end]...), '\t')
		}
		rest = rest[end:]
	}
	if len(rest) > 0 || column <= ownColumns {
		return nil, fmt.Errorf("the subscription sent %.100q in place of a row with %q", body, op)
	}
	return values, nil
}

// follow reads changes until the subscriber is closed.
func (s *subscriber) follow() {
	for {
		values, err := s.row("upsert")
		if errors.Is(err, net.ErrClosed) {
			return
		}
		check(err)
		s.changes <- &kgo.Record{Value: values}
	}
}

func (s *subscriber) poll(deadline context.Context, accept func(*kgo.Record, time.Time)) {
	select {
	case change := <-s.changes:
		accept(change, time.Now())
	case <-deadline.Done():
	}
}

func (s *subscriber) Close() {
	check(s.connection.Close())
}

// subscribe replaces the session's Kafka consumer with a subscriber.
func (s *session) subscribe(address, view string) {
	s.reader.Close()
	reader := must(subscribe(must(net.Dial("tcp", address)), view))
	go reader.follow()
	s.reader = reader
}
