package rpc_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	_ "github.com/gomca/gomca/components/all"
	"github.com/gomca/gomca/framework/handshake"
	"github.com/gomca/gomca/framework/netconn"
	"github.com/gomca/gomca/framework/rpc"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A service does whatever a test has told it to.
type service struct {
	pb.UnimplementedTestServiceServer
	unary  func(context.Context, []byte) ([]byte, error)
	duplex func(pb.TestService_FullDuplexCallServer) error
}

func (s *service) UnaryCall(ctx context.Context, r *pb.SimpleRequest) (_ *pb.SimpleResponse, err error) {
	body := r.GetPayload().GetBody()
	if s.unary != nil {
		body, err = s.unary(ctx, body)
	}
	return &pb.SimpleResponse{Payload: &pb.Payload{Body: body}}, err
}

func (s *service) FullDuplexCall(stream pb.TestService_FullDuplexCallServer) error {
	return s.duplex(stream)
}

type fixture struct {
	*testing.T
	pb.TestServiceClient
	path    string
	service *service
	server  *rpc.Server
	conn    *rpc.ClientConn
	dialing rpc.Option
}

// eachCarrier runs a test over shared memory and over sockets.
func eachCarrier(t *testing.T, test func(*fixture)) {
	for name, dialing := range map[string]rpc.Option{
		"shared": rpc.WithNetconn(netconn.RequireSharedMemory()),
		"socket": rpc.WithDialer(func(ctx context.Context, path string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", path)
		}),
	} {
		t.Run(name, func(t *testing.T) {
			test(&fixture{T: t, path: filepath.Join(shortTempDir(t), "s"), service: &service{}, dialing: dialing})
		})
	}
}

// shortTempDir is for a socket, whose path t.TempDir can make too long.
func shortTempDir(t *testing.T) string {
	dir, err := os.MkdirTemp("", "rpc")
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func (f *fixture) serve(opts ...rpc.Option) {
	l, err := netconn.Listen(f.path)
	require.NoError(f, err)
	server, served := rpc.NewServer(opts...), make(chan error)
	pb.RegisterTestServiceServer(server, f.service)
	go func() { served <- server.Serve(l) }()
	f.server = server
	f.Cleanup(func() {
		server.Stop()
		assert.Contains(f, []error{nil, grpc.ErrServerStopped}, <-served)
	})
}

func (f *fixture) start(opts ...rpc.Option) {
	f.serve(opts...)
	conn, err := rpc.DialPatiently(f.Context(), f.path, append(opts, f.dialing)...)
	require.NoError(f, err)
	f.Cleanup(func() { assert.NoError(f, conn.Close()) })
	f.conn, f.TestServiceClient = conn, pb.NewTestServiceClient(conn)
}

func (f *fixture) call(ctx context.Context, body []byte, opts ...grpc.CallOption) error {
	reply, err := f.UnaryCall(ctx, &pb.SimpleRequest{Payload: &pb.Payload{Body: body}}, opts...)
	if err == nil && !bytes.Equal(body, reply.GetPayload().GetBody()) {
		err = errors.New("the reply has other bytes")
	}
	return err
}

func (f *fixture) fails(code codes.Code, err error) {
	f.Helper()
	require.Equal(f, code, status.Code(err), "%v", err)
}

func background(step func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- step() }()
	return done
}

var slow = []byte("slow")

// overHTTP2 is an option that the short cut lacks.
var overHTTP2 = grpc.UseCompressor("identity")

// holdSlowCalls makes each such call report that it has started, and wait to be released or cancelled.
func (f *fixture) holdSlowCalls() (started, release chan struct{}, ended chan error) {
	started, release, ended = make(chan struct{}, 100), make(chan struct{}), make(chan error, 100)
	f.service.unary = func(ctx context.Context, body []byte) ([]byte, error) {
		if !bytes.Equal(body, slow) {
			return body, nil
		}
		started <- struct{}{}
		select {
		case <-release:
		case <-ctx.Done():
		}
		ended <- ctx.Err()
		return body, ctx.Err()
	}
	return started, release, ended
}

func TestConcurrentCallsOfEverySizeGetTheirOwnReplies(t *testing.T) {
	eachCarrier(t, func(f *fixture) {
		f.start()
		var all sync.WaitGroup
		for caller := range 16 {
			all.Go(func() {
				for i := range 200 {
					assert.NoError(f, f.call(f.Context(), bytes.Repeat([]byte{byte(caller)}, i*i*i%70_001*(i%3))))
				}
			})
		}
		all.Wait()
	})
}

func TestCancellationAndDeadlinesReachTheHandler(t *testing.T) {
	eachCarrier(t, func(f *fixture) {
		started, _, ended := f.holdSlowCalls()
		f.start()
		ctx, cancel := context.WithCancel(f.Context())
		done := background(func() error { return f.call(ctx, slow) })
		<-started
		require.NoError(f, f.call(f.Context(), nil), "a slow handler delays no other call")
		cancel()
		f.fails(codes.Canceled, <-done)
		require.ErrorIs(f, <-ended, context.Canceled)

		for sent := false; !sent; { // on a slow machine the deadline may pass first
			f.callUntilShortCut()
			before := f.conn.Stats().ShortCut
			ctx, cancel = context.WithTimeout(f.Context(), 20*time.Millisecond)
			f.fails(codes.DeadlineExceeded, f.call(ctx, slow))
			cancel()
			sent = f.conn.Stats().ShortCut > before
		}
		<-started
		require.ErrorIs(f, <-ended, context.DeadlineExceeded)

		done = background(func() error { return f.call(f.Context(), slow) })
		<-started
		require.NoError(f, f.conn.Close())
		f.fails(codes.Canceled, <-done)
		require.ErrorIs(f, <-ended, context.Canceled)
		f.fails(codes.Canceled, f.call(f.Context(), nil))
	})
}

func TestBothWaysKnowTheOtherProcess(t *testing.T) {
	eachCarrier(t, func(f *fixture) {
		f.service.unary = func(ctx context.Context, body []byte) ([]byte, error) {
			who, _ := peer.FromContext(ctx)
			assert.Equal(f, os.Getpid(), who.AuthInfo.(rpc.AuthInfo).PID)
			return body, nil
		}
		f.start()
		for _, way := range []grpc.CallOption{grpc.EmptyCallOption{}, overHTTP2} {
			var server peer.Peer
			require.NoError(f, f.call(f.Context(), nil, way, grpc.Peer(&server)))
			require.Equal(f, os.Getuid(), server.AuthInfo.(rpc.AuthInfo).UID)
		}
		require.Equal(f, rpc.Stats{ShortCut: 1, HTTP2: 1}, f.conn.Stats())
		require.Equal(f, rpc.Stats{ShortCut: 1, HTTP2: 1}, f.server.Stats())
		require.Len(f, f.server.GRPC().GetServiceInfo(), 1, "the session is no service")
	})
}

func countDescriptors(t *testing.T) int {
	open, err := os.ReadDir("/proc/self/fd")
	require.NoError(t, err)
	return len(open)
}

func TestStreamsAndSlowCallsTakeFewDescriptorsAndDelayNoCall(t *testing.T) {
	eachCarrier(t, func(f *fixture) {
		started, release, _ := f.holdSlowCalls()
		f.service.duplex = func(stream pb.TestService_FullDuplexCallServer) error {
			started <- struct{}{}
			_, err := stream.Recv()
			return err
		}
		f.start()
		before := countDescriptors(f.T)
		for range 2000 {
			_, err := f.FullDuplexCall(f.Context())
			require.NoError(f, err)
			<-started
		}
		require.NoError(f, f.call(f.Context(), nil))
		require.Equal(f, rpc.Stats{ShortCut: 1, HTTP2: 2000}, f.conn.Stats())
		require.Less(f, countDescriptors(f.T), before+10)

		var all sync.WaitGroup
		for range 90 {
			all.Go(func() { assert.NoError(f, f.call(f.Context(), slow)) })
			<-started
		}
		require.NoError(f, f.call(f.Context(), nil))
		require.Less(f, countDescriptors(f.T), before+80, "16 connections, with two at each end")
		close(release)
		all.Wait()
	})
}

func TestCallsGoOnWhenTheShortCutCannotConnect(t *testing.T) {
	eachCarrier(t, func(f *fixture) {
		var dials atomic.Int32
		f.dialing = rpc.WithDialer(func(ctx context.Context, path string) (net.Conn, error) {
			if dials.Add(1) > 1 {
				return nil, syscall.EMFILE
			}
			return netconn.Dial(ctx, path)
		})
		f.start()
		for range 10 {
			require.NoError(f, f.call(f.Context(), nil))
		}
		require.Equal(f, rpc.Stats{HTTP2: 10}, f.conn.Stats())
	})
}

func TestDialTakesEveryUnixAddressOfGRPC(t *testing.T) {
	f := &fixture{T: t, service: &service{}}
	dir := shortTempDir(t)
	t.Chdir(dir)
	for path, addresses := range map[string][]string{
		dir + "/a b%": {dir + "/a b%", "unix://" + dir + "/a%20b%25", "unix:" + dir + "/a%20b%25"},
		"plain":       {"plain", "unix:plain", "passthrough:///unix://" + dir + "/plain"},
		"@" + dir:     {"@" + dir, "unix-abstract:" + dir, "unix:@" + dir},
	} {
		f.path = path
		f.serve()
		for _, address := range addresses {
			conn, err := rpc.Dial(t.Context(), address)
			require.NoError(t, err, address)
			f.TestServiceClient = pb.NewTestServiceClient(conn)
			require.NoError(t, errors.Join(f.call(t.Context(), nil), conn.Close()))
			require.Equal(t, address, conn.Target())
		}
	}
	_, err := rpc.Dial(t.Context(), "missing")
	require.ErrorIs(t, err, syscall.ENOENT)
}

func TestALazyDialNeedsNoServerAndDefaultsReachEveryCall(t *testing.T) {
	eachCarrier(t, func(f *fixture) {
		conn, err := rpc.Dial(f.Context(), f.path, f.dialing, rpc.WithLazyDial(), rpc.WithCallOptions(grpc.WaitForReady(true), grpc.MaxCallSendMsgSize(10)))
		require.NoError(f, err)
		defer conn.Close()
		f.conn, f.TestServiceClient = conn, pb.NewTestServiceClient(conn.GRPC())
		f.fails(codes.Unavailable, f.call(f.Context(), nil, grpc.WaitForReady(false)))
		waiting := background(func() error { return f.call(f.Context(), nil) })
		f.serve()
		require.NoError(f, <-waiting)
		f.callUntilShortCut()
		f.fails(codes.ResourceExhausted, f.call(f.Context(), make([]byte, 11)))
	})
}

func TestCallsBeyondEitherEndsLimitWaitTheirTurn(t *testing.T) {
	for _, end := range []string{"client", "server"} {
		for _, ways := range [][2]grpc.CallOption{{grpc.EmptyCallOption{}, overHTTP2}, {overHTTP2, grpc.EmptyCallOption{}}} {
			f := &fixture{T: t, path: filepath.Join(shortTempDir(t), "s"), service: &service{}, dialing: rpc.WithMaxCalls(100)}
			started, release, _ := f.holdSlowCalls()
			if end == "client" {
				f.dialing = rpc.WithMaxCalls(1)
				f.start()
			} else {
				f.start(rpc.WithMaxCalls(1))
			}
			first := background(func() error { return f.call(f.Context(), slow, ways[0]) })
			<-started
			ctx, cancel := context.WithTimeout(f.Context(), 20*time.Millisecond)
			f.fails(codes.DeadlineExceeded, f.call(ctx, nil, ways[1]))
			cancel()
			second := background(func() error { return f.call(f.Context(), nil, ways[1]) })
			close(release)
			require.NoError(f, errors.Join(<-first, <-second))
		}
	}
}

// callUntilShortCut returns when a call has succeeded that way. One that fails counts in Stats too,
// and may have gone to a server that has stopped.
func (f *fixture) callUntilShortCut() {
	for {
		before := f.conn.Stats().ShortCut
		if err := f.call(f.Context(), nil, grpc.WaitForReady(true)); err != nil {
			f.fails(codes.Unavailable, err) // as in gRPC, a call may meet a connection that has just ended
		} else if f.conn.Stats().ShortCut > before {
			return
		}
	}
}

func TestTheClientReconnectsAndRepeatsNoCall(t *testing.T) {
	eachCarrier(t, func(f *fixture) {
		started, _, _ := f.holdSlowCalls()
		f.start()
		for range 10 {
			done := background(func() error { return f.call(f.Context(), slow, grpc.WaitForReady(true)) })
			select {
			case <-started:
			case err := <-done:
				f.Fatalf("the call did not reach the server: %v", err)
			}
			f.server.Stop()
			f.serve()
			f.fails(codes.Unavailable, <-done)
			f.callUntilShortCut()
			require.Empty(f, started)
		}
		f.server.Stop()
		f.fails(codes.Unavailable, f.call(f.Context(), nil))
	})
}

func TestAStreamOutlivesAGracefulRestart(t *testing.T) {
	eachCarrier(t, func(f *fixture) {
		f.service.duplex = func(stream pb.TestService_FullDuplexCallServer) error {
			return errors.Join(stream.SendHeader(nil), stream.RecvMsg(new(pb.StreamingOutputCallRequest)))
		}
		f.start()
		stream, err := f.FullDuplexCall(f.Context())
		require.NoError(f, err)
		_, err = stream.Header()
		require.NoError(f, err)
		old := f.server
		stopped := background(func() error { old.GracefulStop(); return nil })
		for f.call(f.Context(), nil) == nil {
			continue
		}
		for _, err := os.Stat(f.path); err == nil; _, err = os.Stat(f.path) {
			runtime.Gosched()
		}
		f.serve()
		f.callUntilShortCut()
		require.NoError(f, stream.Send(&pb.StreamingOutputCallRequest{}))
		_, err = stream.Recv()
		require.Equal(f, io.EOF, err)
		require.NoError(f, <-stopped)
	})
}

func TestServeTakesAListenerOfAnUnhashableType(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := rpc.NewServer()
	pb.RegisterTestServiceServer(server, &service{})
	served := background(func() error {
		return server.Serve(struct {
			net.Listener
			notes []string
		}{Listener: l})
	})
	conn, err := rpc.Dial(t.Context(), l.Addr().String(), rpc.WithDialer(func(ctx context.Context, address string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", address)
	}))
	require.NoError(t, err)
	f := &fixture{T: t, conn: conn, TestServiceClient: pb.NewTestServiceClient(conn)}
	f.callUntilShortCut()
	server.Stop()
	require.NoError(t, errors.Join(<-served, conn.Close()))
}

func TestGracefulStopFinishesCallsAndRefusesNewOnes(t *testing.T) {
	eachCarrier(t, func(f *fixture) {
		started, release, _ := f.holdSlowCalls()
		f.start()
		done := background(func() error { return f.call(f.Context(), slow) })
		<-started
		stopped := background(func() error { f.server.GRPC().GracefulStop(); return nil })
		var err error
		for err == nil {
			err = f.call(f.Context(), nil)
		}
		f.fails(codes.Unavailable, err)
		require.Empty(f, stopped)
		close(release)
		require.NoError(f, errors.Join(<-done, <-stopped))
	})
}

func TestInterceptorsRunInOrder(t *testing.T) {
	eachCarrier(t, func(f *fixture) {
		trace := make(chan string, 20)
		var opts []rpc.Option
		for _, name := range []string{"1", "2"} {
			opts = append(opts,
				rpc.WithUnaryClientInterceptors(func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, next grpc.UnaryInvoker, opts ...grpc.CallOption) error {
					trace <- "client" + name + strings.TrimPrefix(cc.Target(), f.conn.GRPC().Target())
					return next(ctx, method, req, reply, cc, opts...)
				}),
				rpc.WithUnaryServerInterceptors(func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
					trace <- "server" + name
					return next(ctx, req)
				}),
				rpc.WithStreamClientInterceptors(func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, next grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
					trace <- "open" + name
					return next(ctx, desc, cc, method, opts...)
				}),
				rpc.WithStreamServerInterceptors(func(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, next grpc.StreamHandler) error {
					trace <- filepath.Base(info.FullMethod) + name
					return next(srv, stream)
				}))
		}
		f.service.duplex = func(pb.TestService_FullDuplexCallServer) error { close(trace); return nil }
		f.start(opts...)
		require.NoError(f, f.call(f.Context(), nil))
		stream, err := f.FullDuplexCall(f.Context())
		require.NoError(f, err)
		_, err = stream.Recv()
		require.Equal(f, io.EOF, err)
		var got []string
		for step := range trace {
			got = append(got, step)
		}
		require.Equal(f, "client1 client2 server1 server2 open1 open2 FullDuplexCall1 FullDuplexCall2", strings.Join(got, " "))
	})
}

func TestAStockServerIsAskedForTheShortCutOnce(t *testing.T) {
	eachCarrier(t, func(f *fixture) {
		l, err := netconn.Listen(f.path)
		require.NoError(f, err)
		var asked atomic.Int32
		stock := grpc.NewServer(grpc.UnknownServiceHandler(func(any, grpc.ServerStream) error {
			asked.Add(1)
			return status.Error(codes.Unimplemented, "no")
		}))
		pb.RegisterTestServiceServer(stock, f.service)
		defer stock.Stop()
		go func() { _ = stock.Serve(l) }()
		conn, err := rpc.Dial(f.Context(), f.path, f.dialing)
		require.NoError(f, err)
		defer conn.Close()
		f.TestServiceClient = pb.NewTestServiceClient(conn)
		for range 100 {
			require.NoError(f, f.call(f.Context(), nil))
		}
		require.EqualValues(f, 1, asked.Load())
		require.EqualValues(f, 1, l.(*netconn.Listener).Stats().Accepted)
	})
}

func TestStrangersAreDropped(t *testing.T) {
	eachCarrier(t, func(f *fixture) {
		f.start()
		for greeting, answer := range map[string]string{
			string(handshake.Protocol{Magic: "GMCR", Version: 1}.Encode(1, nil)):               "GMCR\x02",
			string(handshake.Protocol{Magic: "GMCR", Version: 2}.Encode(1, []byte("a guess"))): "",
			"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n":                                        "",
		} {
			stranger, err := netconn.Dial(f.Context(), f.path)
			require.NoError(f, err)
			_, err = io.WriteString(stranger, greeting)
			require.NoError(f, err)
			got, _ := io.ReadAll(stranger)
			require.True(f, bytes.HasPrefix(got, []byte(answer)), "%q", got)
			require.NoError(f, stranger.Close())
		}
		require.NoError(f, f.call(f.Context(), nil))
	})
}

func TestMessageLimitCanBeRaised(t *testing.T) {
	eachCarrier(t, func(f *fixture) {
		f.start(rpc.WithMaxMessageSize(6 << 20))
		require.NoError(f, f.call(f.Context(), make([]byte, 5<<20)))
		f.fails(codes.ResourceExhausted, f.call(f.Context(), make([]byte, 6<<20)))
	})
}
