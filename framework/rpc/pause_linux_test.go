package rpc_test

import (
	"context"
	"net"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"

	"github.com/gomca/gomca/framework/rpc"
)

// These tests have a goroutine go on long after it has read the state on which it acts.

// wrappingFixture passes each connection that its client dials through wrap.
func wrappingFixture(t *testing.T, wrap func(net.Conn) net.Conn) *fixture {
	return &fixture{
		T: t, path: filepath.Join(shortTempDir(t), "s"), service: &service{},
		dialing: rpc.WithDialer(func(ctx context.Context, path string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
			if err != nil {
				return nil, err
			}
			return wrap(conn), nil
		}),
	}
}

func unwrapped(conn net.Conn) net.Conn { return conn }

// reach makes a channel connect whenever it is idle, until it is in a state.
func (f *fixture) reach(cc *grpc.ClientConn, want connectivity.State) {
	require.Eventually(f, func() bool {
		cc.Connect()
		return cc.GetState() == want
	}, time.Minute, time.Millisecond)
}

// With a limit of one call, a second session would take the only stream that is left for calls.
func TestASessionForAnEarlierConnectionTakesNoStream(t *testing.T) {
	f := wrappingFixture(t, unwrapped)
	f.start(rpc.WithMaxCalls(1))
	f.server.Stop()
	f.serve(rpc.WithMaxCalls(1))
	f.callUntilShortCut()
	f.conn.TryFirstSession()
	require.NoError(t, f.call(watchdog(t), nil, overHTTP2))
}

// A heldConn calls hold before each Read.
type heldConn struct {
	net.Conn
	hold func()
}

func (c heldConn) Read(b []byte) (int, error) {
	c.hold()
	return c.Conn.Read(b)
}

// A call has found the old connection ready, and asks for a session when the new one is not yet.
func TestAskingTooSoonDoesNotCostAConnectionItsShortCut(t *testing.T) {
	var holding atomic.Bool
	reading, resume := make(chan struct{}), make(chan struct{})
	hold := sync.OnceFunc(func() {
		close(reading)
		<-resume
	})
	f := wrappingFixture(t, func(conn net.Conn) net.Conn {
		if holding.Load() {
			return heldConn{conn, hold}
		}
		return conn
	})
	f.start()
	f.server.Stop()
	f.reach(f.conn.GRPC(), connectivity.TransientFailure)
	holding.Store(true)
	f.serve()
	<-reading
	f.conn.TrySession()
	close(resume)
	for ctx := watchdog(t); f.conn.Stats().ShortCut == 0; {
		require.NoError(t, f.call(ctx, nil, grpc.WaitForReady(true)))
	}
}

// A lingeringConn ignores Close, so its other end sees no end.
type lingeringConn struct{ net.Conn }

func (lingeringConn) Close() error { return nil }

// The client sees what it would of a server that has closed the HTTP/2 connection, and then stands still.
func TestCloseFailsACallThatHasOutlivedItsSession(t *testing.T) {
	var http2 net.Conn
	var first sync.Once
	f := wrappingFixture(t, func(conn net.Conn) net.Conn {
		first.Do(func() { http2, conn = conn, lingeringConn{conn} })
		return conn
	})
	started, _, _ := f.holdSlowCalls()
	f.start()
	defer http2.Close()
	done := background(func() error { return f.call(watchdog(t), slow) })
	<-started
	require.NoError(t, http2.SetDeadline(time.Unix(1, 0)))
	f.conn.GRPC().WaitForStateChange(f.Context(), connectivity.Ready)
	f.callUntilShortCut()
	require.NoError(t, f.conn.Close())
	f.fails(codes.Canceled, <-done)
}

// A pausedChannel calls pause after each Connect.
type pausedChannel struct {
	*grpc.ClientConn
	pause func()
}

func (c pausedChannel) Connect() {
	c.ClientConn.Connect()
	c.pause()
}

func TestDialFailsIfItsConnectionCameAndWentUnseen(t *testing.T) {
	f := wrappingFixture(t, unwrapped)
	f.start(rpc.WithLazyDial())
	cc := f.conn.GRPC()
	err := rpc.AwaitReady(watchdog(t), pausedChannel{cc, sync.OnceFunc(func() {
		f.reach(cc, connectivity.Ready)
		f.server.Stop()
		cc.WaitForStateChange(f.Context(), connectivity.Ready)
	})}, nil)
	require.ErrorContains(t, err, "the server hung up")
}
