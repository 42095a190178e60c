package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"sync/atomic"

	"google.golang.org/grpc"

	"github.com/gomca/gomca/framework/netconn"
	"github.com/gomca/gomca/testsuite/bench/internal/protocol"
)

const wordSize = 8

var errWrongBytes = errors.New("the answer arrived with wrong bytes")

// A caller makes requests on one connection, which lasts until the process exits.
type caller struct {
	conn    net.Conn
	handed  atomic.Bool          // a library has taken conn
	request func(left int) error // left counts the requests that follow in this loop
}

func newCaller(ctx context.Context, n network, w protocol.Workload) (*caller, error) {
	service := w.Op
	switch w.Op {
	case protocol.Connect:
		return &caller{request: func(int) error { return echoOnce(ctx, n, w.Size) }}, nil
	case protocol.RPC, protocol.RPCBeside, protocol.RPCEcho, protocol.RPCBulk:
		return newRPCCaller(ctx, n, w)
	case protocol.Bystander:
		service = protocol.Echo
	}
	conn, err := n.dial(ctx, service)
	if err != nil {
		return nil, err
	}
	k := &caller{conn: conn}
	switch service {
	case protocol.Work:
		err = k.useEcho(64, byte(w.Size))
	case protocol.Echo:
		err = k.useEcho(w.Size, 0)
	case protocol.Bulk:
		err = k.useBulk(w.Size)
	case protocol.HTTP:
		k.useHTTP(w.Size)
	case protocol.GRPC:
		var channel grpc.ClientConnInterface
		channel, err = dialStock(func(context.Context, string) (net.Conn, error) { return k.handOver() })
		k.request = checkHealth(ctx, channel)
	default:
		err = fmt.Errorf("unknown operation %q", w.Op)
	}
	return k, err
}

// path names what carries the connection.
func (k *caller) path() string {
	if conn, ok := k.conn.(*netconn.Conn); ok {
		return conn.Stats().Transport
	}
	return ""
}

// handOver is a library's dialer. It works once, so a connection that is not kept alive fails the run.
func (k *caller) handOver() (net.Conn, error) {
	again := k.handed.Swap(true)
	if again {
		return nil, errors.New("the connection was not kept alive")
	}
	return k.conn, nil
}

// announce tells the server the size of the blocks to come.
func announce(conn net.Conn, size int) error {
	return binary.Write(conn, binary.LittleEndian, uint32(size))
}

func noise(size int) []byte {
	b := make([]byte, size)
	for i := range b {
		b[i] = byte(rand.Uint32())
	}
	return b
}

// expect reads an answer into got.
func expect(r io.Reader, got, want []byte) error {
	if _, err := io.ReadFull(r, got); err != nil {
		return fmt.Errorf("reading the answer: %w", err)
	}
	if !bytes.Equal(got, want) {
		return errWrongBytes
	}
	return nil
}

func echoOnce(ctx context.Context, n network, size int) error {
	conn, err := n.dial(ctx, protocol.Echo)
	if err != nil {
		return err
	}
	defer conn.Close()
	k := caller{conn: conn}
	if err := k.useEcho(size, 0); err != nil {
		return err
	}
	return k.request(0)
}

func (k *caller) useEcho(size int, microseconds byte) error {
	block, answer := noise(size), make([]byte, size)
	block[min(1, size-1)] = microseconds
	k.request = func(int) error {
		block[0]++
		if _, err := k.conn.Write(block); err != nil {
			return err
		}
		return expect(k.conn, answer, block)
	}
	return announce(k.conn, size)
}

func (k *caller) useBulk(size int) error {
	if size < wordSize {
		return fmt.Errorf("a block of %d bytes holds no count: use at least %d", size, wordSize)
	}
	block, answer := noise(size), make([]byte, size)
	k.request = func(left int) error {
		block[size-1]++
		binary.LittleEndian.PutUint64(block, uint64(left))
		if _, err := k.conn.Write(block); err != nil || left > 0 {
			return err
		}
		return expect(k.conn, answer, block)
	}
	return announce(k.conn, size)
}

func (k *caller) useHTTP(size int) {
	web := &http.Client{Transport: &http.Transport{
		DialContext:     func(context.Context, string, string) (net.Conn, error) { return k.handOver() },
		MaxConnsPerHost: 1,
	}}
	url, want := fmt.Sprintf("http://localhost/%d", size), text(size)
	var body bytes.Buffer
	k.request = func(int) error {
		response, err := web.Get(url)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		body.Reset()
		if _, err := body.ReadFrom(response.Body); err != nil {
			return err
		}
		if !bytes.Equal(body.Bytes(), want) {
			return fmt.Errorf("status %s: %w", response.Status, errWrongBytes)
		}
		return nil
	}
}
