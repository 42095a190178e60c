package rpc_test

import (
	"bytes"
	"context"
	"errors"
	"net"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/stats"

	"github.com/gomca/gomca/framework/rpc"
)

// watchdog ends a wait that would otherwise never end.
func watchdog(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	t.Cleanup(cancel)
	return ctx
}

// A lateFailure is a connection whose Write of a slow call fails after it has delivered every byte.
type lateFailure struct{ net.Conn }

func (c lateFailure) Write(b []byte) (int, error) {
	n, err := c.Conn.Write(b)
	if bytes.HasSuffix(b, slow) {
		err = syscall.EPIPE
	}
	return n, err
}

func TestARequestThatWasWrittenInFullIsNotRepeated(t *testing.T) {
	var runs atomic.Int32
	f := &fixture{T: t, path: filepath.Join(shortTempDir(t), "s"), service: &service{}}
	f.service.unary = func(_ context.Context, body []byte) ([]byte, error) {
		runs.Add(1)
		return body, nil
	}
	f.dialing = rpc.WithDialer(func(ctx context.Context, path string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
		return lateFailure{conn}, err
	})
	f.start()
	for _, body := range [][]byte{slow, bytes.Repeat(slow, 10_000)} {
		require.NoError(t, f.call(watchdog(t), body))
	}
	require.Equal(t, rpc.Stats{ShortCut: 2}, f.conn.Stats())
	require.EqualValues(t, 2, runs.Load())
}

// A timelessListener's connections ignore read deadlines. gRPC itself clears a new connection's deadlines,
// at a moment that we cannot choose.
type timelessListener struct{ net.Listener }

type timelessConn struct{ net.Conn }

func (l timelessListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return timelessConn{conn}, err
}

func (timelessConn) SetReadDeadline(time.Time) error { return nil }

func TestGracefulStopNeedsNoDeadlineToEndAnIdleConnection(t *testing.T) {
	path := filepath.Join(shortTempDir(t), "s")
	l, err := net.Listen("unix", path)
	require.NoError(t, err)
	server := rpc.NewServer()
	defer server.Stop()
	pb.RegisterTestServiceServer(server, &service{})
	served := background(func() error { return server.Serve(timelessListener{l}) })
	conn, err := rpc.Dial(t.Context(), path)
	require.NoError(t, err)
	defer conn.Close()
	(&fixture{T: t, conn: conn, TestServiceClient: pb.NewTestServiceClient(conn)}).callUntilShortCut()
	go server.GracefulStop()
	select {
	case err := <-served:
		require.NoError(t, err)
	case <-watchdog(t).Done():
		t.Fatal("GracefulStop hangs")
	}
}

func TestACallThatTimesOutDuringGracefulStopIsNotHandedBack(t *testing.T) {
	eachCarrier(t, func(f *fixture) {
		started, _, _ := f.holdSlowCalls()
		f.start()
		f.callUntilShortCut()
		before := f.conn.Stats()
		done := background(func() error { return f.call(soon{f.Context()}, slow) })
		<-started
		f.server.GracefulStop()
		f.fails(codes.Unavailable, <-done)
		require.Equal(f, rpc.Stats{ShortCut: before.ShortCut + 1, HTTP2: before.HTTP2}, f.conn.Stats())
	})
}

// soon is a context whose deadline never comes nearer, so that only the server's timer fires.
type soon struct{ context.Context }

func (soon) Deadline() (time.Time, bool) { return time.Now().Add(50 * time.Millisecond), true }

// A slowExporter is a stats handler that holds a server's last events until it is released.
type slowExporter struct {
	journal
	release chan struct{}
	ends    atomic.Int32
}

func (e *slowExporter) HandleRPC(_ context.Context, event stats.RPCStats) {
	switch event.(type) {
	case *stats.OutTrailer, *stats.End:
		if !event.IsClient() {
			<-e.release
			e.ends.Add(1)
		}
	}
}

func TestAStatsHandlerThatIsSlowAfterOneCallDelaysNoOther(t *testing.T) {
	eachCarrier(t, func(f *fixture) {
		exporter := &slowExporter{release: make(chan struct{})}
		f.start(rpc.WithStatsHandlers(exporter))
		ctx := watchdog(f.T)
		err := errors.Join(f.call(ctx, nil), f.call(ctx, nil))
		close(exporter.release)
		require.NoError(f, err)
		require.Equal(f, rpc.Stats{ShortCut: 2}, f.conn.Stats())
		f.server.GracefulStop()
		require.EqualValues(f, 4, exporter.ends.Load())
	})
}

// An answerWatch is a listener that notes any attempt to write on a connection that has had a slow call.
type answerWatch struct {
	net.Listener
	answered atomic.Bool
}

type watchedConn struct {
	net.Conn
	watch  *answerWatch
	called atomic.Bool
}

func (w *answerWatch) Accept() (net.Conn, error) {
	conn, err := w.Listener.Accept()
	return &watchedConn{Conn: conn, watch: w}, err
}

func (c *watchedConn) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b)
	if bytes.Contains(b[:n], slow) {
		c.called.Store(true)
	}
	return n, err
}

func (c *watchedConn) Write(b []byte) (int, error) {
	if c.called.Load() {
		c.watch.answered.Store(true)
	}
	return c.Conn.Write(b)
}

// The client would repeat a call that it took for refused. That the connection is being closed
// is not enough, since a write can still get through while another goroutine does that.
func TestNoRefusalFollowsACallThatStopInterrupts(t *testing.T) {
	f := &fixture{T: t, path: filepath.Join(shortTempDir(t), "s"), service: &service{}}
	started, _, _ := f.holdSlowCalls()
	l, err := net.Listen("unix", f.path)
	require.NoError(t, err)
	server, watch := rpc.NewServer(), &answerWatch{Listener: l}
	pb.RegisterTestServiceServer(server, f.service)
	served := background(func() error { return server.Serve(watch) })
	f.conn, err = rpc.DialPatiently(t.Context(), f.path, rpc.WithDialer(func(ctx context.Context, path string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", path)
	}))
	require.NoError(t, err)
	defer f.conn.Close()
	f.TestServiceClient = pb.NewTestServiceClient(f.conn)
	f.callUntilShortCut()

	done := background(func() error { return f.call(watchdog(t), slow) })
	<-started
	server.Stop()
	server.GracefulStop() // which waits until the connections have been served
	require.NoError(t, <-served)
	f.fails(codes.Unavailable, <-done)
	require.False(t, watch.answered.Load())
}
