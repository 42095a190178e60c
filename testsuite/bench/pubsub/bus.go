package main

import (
	"bufio"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"time"

	"github.com/gomca/gomca/framework/topic"
	"github.com/gomca/gomca/testsuite/bench/internal/protocol"
)

// A bus carries rank 0's messages to all the others, and theirs to rank 0. It lasts as long as its process.
type bus interface {
	send(size int, h header) error
	receive(source, size int) (header, error) // source is an index into the member's sources
}

// A header begins each message. The loops write and read no other byte.
type header struct {
	number uint64
	nanos  int64 // when a paced message was sent, or in the answer the median delay
}

const headerSize = 16

func (h header) put(b []byte) {
	binary.NativeEndian.PutUint64(b, h.number)
	binary.NativeEndian.PutUint64(b[8:], uint64(h.nanos))
}

func headerOf(b []byte) header {
	return header{binary.NativeEndian.Uint64(b), int64(binary.NativeEndian.Uint64(b[8:]))}
}

func address(rank int) string { return fmt.Sprintf("%s.%d", os.Getenv(protocol.SocketEnv), rank) }

// topics is a bus on which each rank publishes a topic of its own.
type topics struct {
	ctx context.Context
	out *topic.Publisher
	in  []*topic.Subscriber
}

func openTopics(ctx context.Context, rank int, sources []int) (bus, error) {
	out, err := topic.Listen(address(rank))
	if err != nil {
		return nil, err
	}
	t := &topics{ctx: ctx, out: out}
	for _, source := range sources {
		in, err := topic.Subscribe(ctx, address(source))
		if err != nil {
			return nil, err
		}
		t.in = append(t.in, in)
	}
	return t, nil
}

func (t *topics) send(size int, h header) error {
	loan, err := t.out.Loan(t.ctx, size)
	if err != nil {
		return err
	}
	h.put(loan.Bytes())
	return loan.Publish(size)
}

func (t *topics) receive(source, size int) (header, error) {
	m, err := t.in[source].Receive(t.ctx)
	if err != nil {
		return header{}, err
	}
	defer m.Release()
	if len(m.Bytes) != size {
		return header{}, fmt.Errorf("a message has %d bytes, not %d", len(m.Bytes), size)
	}
	return headerOf(m.Bytes), nil
}

// sockets is a bus with a Unix socket for each subscriber. It writes each message at once, and buffers its reads.
type sockets struct {
	out []net.Conn
	in  []*bufio.Reader
	buf []byte
}

func openSockets(ctx context.Context, rank int, sources []int) (bus, error) {
	connect := func() (net.Conn, error) {
		for deadline := time.Now().Add(time.Minute); ; time.Sleep(time.Millisecond) {
			conn, err := new(net.Dialer).DialContext(ctx, "unix", address(0))
			if err == nil || time.Now().After(deadline) {
				return conn, err
			}
		}
	}
	if rank == 0 {
		listener, err := net.Listen("unix", address(0))
		if err != nil {
			return nil, err
		}
		defer listener.Close()
		connect = listener.Accept
	}
	s := &sockets{}
	for range sources {
		conn, err := connect()
		if err != nil {
			return nil, err
		}
		s.out, s.in = append(s.out, conn), append(s.in, bufio.NewReaderSize(conn, 64<<10))
	}
	return s, nil
}

func (s *sockets) send(size int, h header) error {
	s.buf = slices.Grow(s.buf[:0], size)[:size]
	h.put(s.buf)
	for _, conn := range s.out {
		if _, err := conn.Write(s.buf); err != nil {
			return err
		}
	}
	return nil
}

func (s *sockets) receive(source, size int) (header, error) {
	s.buf = slices.Grow(s.buf[:0], size)[:size]
	_, err := io.ReadFull(s.in[source], s.buf)
	return headerOf(s.buf), err
}
