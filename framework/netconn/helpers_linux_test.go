package netconn_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/internal/childtest"
	"github.com/gomca/gomca/framework/netconn"
	"github.com/gomca/gomca/params"
)

const (
	// patience is how long anything that must happen may take.
	patience = 20 * time.Second
	// overfull is more than any ring or socket buffer holds.
	overfull = 4 << 20
)

// need skips the test for want of something, or fails it under CI_REQUIRE_ALL.
func need(t *testing.T, what string, present bool) {
	t.Helper()
	if !present {
		require.Empty(t, os.Getenv("CI_REQUIRE_ALL"), "needs %s", what)
		t.Skipf("needs %s", what)
	}
}

// using allows the listed transports. With "" it allows all, and with "socket" none.
func using(list string) netconn.Option {
	opts := []params.Option{params.Isolated()}
	if list != "" {
		opts = append(opts, params.With("transport", strings.ReplaceAll(list, "socket", "self")))
	}
	set, err := params.Load(opts...)
	if err != nil {
		panic(err)
	}
	return netconn.WithParams(set)
}

// atOnce is using, with no wait for the connection to get busy.
func atOnce(list string) []netconn.Option {
	if list == "socket" || list == "later" {
		return []netconn.Option{using(strings.TrimPrefix(list, "later"))}
	}
	return []netconn.Option{using(list), netconn.RequireSharedMemory()}
}

func eachCarrier(t *testing.T, check func(t *testing.T, carrier string)) {
	t.Parallel()
	eachCarrierAlone(t, check)
}

// eachCarrierAlone is eachCarrier while no other test runs.
func eachCarrierAlone(t *testing.T, check func(t *testing.T, carrier string)) {
	for _, carrier := range []string{"vader", "sm", "socket"} {
		t.Run(carrier, func(t *testing.T) { check(t, carrier) })
	}
}

var newPath = childtest.SocketPath

func listen(t *testing.T, address string, opts ...netconn.Option) net.Listener {
	t.Helper()
	l, err := netconn.Listen(address, append([]netconn.Option{using("")}, opts...)...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

// keep closes a connection after the test, or sooner if the test hangs.
func keep(t *testing.T, c io.Closer) {
	watchdog := time.AfterFunc(patience, func() { _ = c.Close() })
	t.Cleanup(func() {
		if !watchdog.Stop() {
			t.Errorf("a connection was still in use after %v", patience)
		}
		_ = c.Close()
	})
}

// dial cancels its context on return, which must not harm the connection.
func dial(t *testing.T, address, transports string) *netconn.Conn {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	c, err := netconn.Dial(ctx, address, atOnce(transports)...)
	require.NoError(t, err)
	keep(t, c)
	return c.(*netconn.Conn)
}

func accept(t *testing.T, l net.Listener) *netconn.Conn {
	t.Helper()
	defer time.AfterFunc(patience, func() { _ = l.Close() }).Stop()
	c, err := l.Accept()
	require.NoError(t, err)
	keep(t, c)
	return c.(*netconn.Conn)
}

func pair(t *testing.T, carrier string) (client, server *netconn.Conn) {
	t.Helper()
	path := newPath(t)
	l := listen(t, path)
	client, server = dial(t, path, carrier), accept(t, l)
	carriedBy(t, carrier, client, server)
	return client, server
}

func carriedBy(t *testing.T, carrier string, conns ...*netconn.Conn) {
	t.Helper()
	for _, c := range conns {
		name, fallback := c.Transport()
		require.Equal(t, carrier, name, "fallback: %v", fallback)
		require.Equal(t, carrier == "socket", fallback != nil, "fallback: %v", fallback)
	}
}

// noise is what the tests send, from its start.
var noise = func() []byte {
	b := make([]byte, overfull)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}()

func send(c net.Conn, n int) error {
	_, err := c.Write(noise[:n])
	return err
}

func receive(c net.Conn, n int) error {
	buf := make([]byte, min(n, 20011))
	for at := 0; at < n; {
		size, err := c.Read(buf[:min(len(buf), n-at)])
		if err != nil {
			return fmt.Errorf("after %d bytes of %d: %w", at, n, err)
		}
		if !bytes.Equal(buf[:size], noise[at:at+size]) {
			return fmt.Errorf("wrong bytes between offsets %d and %d", at, at+size)
		}
		at += size
	}
	return nil
}

func background(step func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- step() }()
	return done
}

// blocked starts a step, and returns once its goroutine is asleep.
func blocked(t *testing.T, step func() error) <-chan error {
	t.Helper()
	done := settled(t, step, "chan receive", "select", "IO wait")
	require.Empty(t, done, "the call did not block")
	return done
}

// settled starts a step, and returns once it has ended or its goroutine is in one of the states.
func settled(t *testing.T, step func() error, states ...string) <-chan error {
	t.Helper()
	id := make(chan string, 1)
	done := background(func() error {
		own := make([]byte, 64)
		name, _, _ := strings.Cut(string(own[:runtime.Stack(own, false)]), "[")
		id <- name
		return step()
	})
	name, dump := <-id, make([]byte, 1<<20)
	require.Eventually(t, func() bool {
		all := dump[:runtime.Stack(dump, true)]
		return len(done) > 0 || slices.ContainsFunc(states, func(state string) bool { return bytes.Contains(all, []byte(name+"["+state)) })
	}, patience, time.Millisecond)
	return done
}

// converse checks both directions.
func converse(t *testing.T, a, b net.Conn) {
	t.Helper()
	for _, way := range [][2]net.Conn{{a, b}, {b, a}} {
		sent := background(func() error { return send(way[0], 100_000) })
		require.NoError(t, receive(way[1], 100_000))
		require.NoError(t, <-sent)
	}
}

func readByte(c net.Conn) error {
	_, err := c.Read(make([]byte, 1))
	return err
}

func atEOF(t *testing.T, c net.Conn) {
	t.Helper()
	for range 2 {
		require.Same(t, io.EOF, readByte(c))
	}
}
