package rpc_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	_ "github.com/gomca/gomca/components/all"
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
			dir, err := os.MkdirTemp("", "rpc") // t.TempDir can be too long for a socket
			require.NoError(t, err)
			t.Cleanup(func() { _ = os.RemoveAll(dir) })
			test(&fixture{T: t, path: filepath.Join(dir, "s"), service: &service{}, dialing: dialing})
		})
	}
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
		assert.NoError(f, <-served)
	})
}

func (f *fixture) start(opts ...rpc.Option) {
	f.serve(opts...)
	conn, err := rpc.Dial(f.Context(), f.path, append(opts, f.dialing)...)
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

		for len(started) == 0 { // on a slow machine the deadline may pass before the call is sent
			ctx, cancel = context.WithTimeout(f.Context(), 20*time.Millisecond)
			f.fails(codes.DeadlineExceeded, f.call(ctx, slow))
			cancel()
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

func TestASenderWaitsForItsReceiverAndCanBeCancelled(t *testing.T) {
	eachCarrier(t, func(f *fixture) {
		ended := make(chan error)
		f.service.duplex = func(stream pb.TestService_FullDuplexCallServer) error {
			<-stream.Context().Done() // it never receives
			ended <- stream.Context().Err()
			return nil
		}
		f.start()
		ctx, cancel := context.WithCancel(f.Context())
		stream, err := f.FullDuplexCall(ctx)
		require.NoError(f, err)
		var sent atomic.Int64
		done := background(func() error {
			for request := (&pb.StreamingOutputCallRequest{Payload: &pb.Payload{Body: make([]byte, 64<<10)}}); ; sent.Add(1) {
				if err := stream.Send(request); err != nil {
					return err
				}
			}
		})
		for range 500 {
			require.NoError(f, f.call(f.Context(), nil))
		}
		require.Less(f, sent.Load(), int64(16))
		cancel()
		require.Equal(f, io.EOF, <-done)
		require.ErrorIs(f, <-ended, context.Canceled)
		_, err = stream.Recv()
		f.fails(codes.Canceled, err)
	})
}

func TestAStreamThatTheServerEndsEarlyKeepsItsStatus(t *testing.T) {
	eachCarrier(t, func(f *fixture) {
		leaked := make(chan pb.TestService_FullDuplexCallServer, 1)
		f.service.duplex = func(stream pb.TestService_FullDuplexCallServer) error {
			stream.SetTrailer(metadata.Pairs("t", "1"))
			leaked <- stream
			return errors.Join(stream.SendHeader(metadata.Pairs("h", "2")), errors.New("enough"))
		}
		f.start()
		stream, err := f.FullDuplexCall(f.Context())
		require.NoError(f, err)
		header, err := stream.Header()
		require.NoError(f, err)
		require.Equal(f, []string{"2"}, header.Get("h"))
		for err == nil {
			err = stream.Send(&pb.StreamingOutputCallRequest{})
		}
		require.Equal(f, io.EOF, err)
		_, err = stream.Recv()
		f.fails(codes.Unknown, err)
		require.Equal(f, []string{"1"}, stream.Trailer().Get("t"))
		require.Error(f, (<-leaked).Send(&pb.StreamingOutputCallResponse{}))
		require.NoError(f, f.call(f.Context(), nil))
	})
}

func TestMetadataStatusDetailsAndPeers(t *testing.T) {
	eachCarrier(t, func(f *fixture) {
		f.service.unary = func(ctx context.Context, _ []byte) ([]byte, error) {
			md, _ := metadata.FromIncomingContext(ctx)
			who, _ := peer.FromContext(ctx)
			method, _ := grpc.Method(ctx)
			assert.Equal(f, os.Getpid(), who.AuthInfo.(rpc.AuthInfo).PID)
			assert.NoError(f, errors.Join(grpc.SetHeader(ctx, md), grpc.SetTrailer(ctx, metadata.Pairs("method", method))))
			s, _ := status.New(codes.NotFound, "gone").WithDetails(&pb.Payload{Body: []byte("detail")})
			return nil, s.Err()
		}
		f.start()
		var header, trailer metadata.MD
		var server peer.Peer
		var finished error
		err := f.call(metadata.AppendToOutgoingContext(f.Context(), "Key", "a", "key", "b"), nil,
			grpc.Header(&header), grpc.Trailer(&trailer), grpc.Peer(&server), grpc.OnFinish(func(err error) { finished = err }))
		f.fails(codes.NotFound, err)
		require.Equal(f, "detail", string(status.Convert(finished).Details()[0].(*pb.Payload).GetBody()))
		require.Equal(f, metadata.Pairs("key", "a", "key", "b"), header)
		require.Equal(f, metadata.Pairs("method", pb.TestService_UnaryCall_FullMethodName), trailer)
		require.Equal(f, os.Getuid(), server.AuthInfo.(rpc.AuthInfo).UID)
	})
}

func TestLimitsAndOptionsFailOnlyTheirCall(t *testing.T) {
	eachCarrier(t, func(f *fixture) {
		f.start()
		ctx := f.Context()
		require.NoError(f, f.call(ctx, make([]byte, 4<<20-20)))
		f.fails(codes.ResourceExhausted, f.call(ctx, make([]byte, 4<<20)))
		f.fails(codes.ResourceExhausted, f.call(ctx, make([]byte, 100), grpc.MaxCallRecvMsgSize(50)))
		f.fails(codes.ResourceExhausted, f.call(ctx, make([]byte, 100), grpc.MaxCallSendMsgSize(50)))
		f.fails(codes.ResourceExhausted, f.call(metadata.AppendToOutgoingContext(ctx, "k", strings.Repeat("v", 1<<20)), nil))
		require.ErrorContains(f, f.call(ctx, nil, grpc.UseCompressor("gzip")), "cannot honour the call option grpc.CompressorCallOption")
		require.ErrorContains(f, f.call(ctx, nil, grpc.CallContentSubtype("xml")), `no codec is registered as "xml"`)
		require.NoError(f, f.call(ctx, nil, struct{ grpc.EmptyCallOption }{}))
	})
}

func TestCallsBeyondTheLimitWaitTheirTurn(t *testing.T) {
	eachCarrier(t, func(f *fixture) {
		started, release, _ := f.holdSlowCalls()
		f.start(rpc.WithMaxCalls(1))
		first := background(func() error { return f.call(f.Context(), slow) })
		<-started
		ctx, cancel := context.WithTimeout(f.Context(), 20*time.Millisecond)
		defer cancel()
		f.fails(codes.DeadlineExceeded, f.call(ctx, nil))
		second := background(func() error { return f.call(f.Context(), nil) })
		close(release)
		require.NoError(f, errors.Join(<-first, <-second))
	})
}

func TestTheClientReconnectsAndRepeatsNoCall(t *testing.T) {
	eachCarrier(t, func(f *fixture) {
		started, _, _ := f.holdSlowCalls()
		f.start()
		for range 10 {
			done := background(func() error { return f.call(f.Context(), slow, grpc.WaitForReady(true)) })
			<-started
			require.NoError(f, f.call(f.Context(), nil)) // which leaves a connection in the pool
			f.server.Stop()
			f.serve()
			require.NoError(f, f.call(f.Context(), nil))
			require.Contains(f, []codes.Code{codes.Unavailable, codes.Canceled}, status.Code(<-done))
			require.Empty(f, started)
		}
		f.server.Stop()
		f.fails(codes.Unavailable, f.call(f.Context(), nil))
		waiting := background(func() error { return f.call(f.Context(), nil, grpc.WaitForReady(true)) })
		f.serve()
		require.NoError(f, <-waiting)
	})
}

// A slowListener's connections do not finish closing until release is closed.
type slowListener struct {
	net.Listener
	release chan struct{}
	open    atomic.Int32
}

type slowConn struct {
	net.Conn
	listener *slowListener
}

func (l *slowListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	l.open.Add(1)
	return slowConn{conn, l}, nil
}

func (c slowConn) Close() error {
	<-c.listener.release
	defer c.listener.open.Add(-1)
	return c.Conn.Close()
}

func TestStopCancelsHandlersAtOnceAndWaitsForSlowCloses(t *testing.T) {
	eachCarrier(t, func(f *fixture) {
		started, _, ended := f.holdSlowCalls()
		inner, err := netconn.Listen(f.path)
		require.NoError(f, err)
		l, server := &slowListener{Listener: inner, release: make(chan struct{})}, rpc.NewServer()
		pb.RegisterTestServiceServer(server, f.service)
		served := background(func() error { return server.Serve(l) })
		conn, err := rpc.Dial(f.Context(), f.path, f.dialing)
		require.NoError(f, err)
		defer conn.Close()
		f.TestServiceClient = pb.NewTestServiceClient(conn)
		done := background(func() error { return f.call(f.Context(), slow) })
		<-started

		stopped := background(func() error {
			server.Stop()
			assert.Zero(f, l.open.Load())
			return nil
		})
		select {
		case err := <-ended:
			assert.ErrorIs(f, err, context.Canceled)
		case <-time.After(10 * time.Second):
			assert.Fail(f, "the handler was not cancelled")
		}
		close(l.release)
		require.NoError(f, errors.Join(<-stopped, <-served))
		require.Error(f, <-done)
	})
}

func TestGracefulStopFinishesCallsAndRefusesNewOnes(t *testing.T) {
	eachCarrier(t, func(f *fixture) {
		started, release, _ := f.holdSlowCalls()
		f.start()
		done := background(func() error { return f.call(f.Context(), slow) })
		<-started
		stopped := background(func() error { f.server.GracefulStop(); return nil })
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
					trace <- "client" + name + strings.TrimPrefix(cc.Target(), f.path)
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

func TestStrangersGetAnErrorOrAreDropped(t *testing.T) {
	eachCarrier(t, func(f *fixture) {
		l, err := netconn.Listen(f.path + "2")
		require.NoError(f, err)
		stock := grpc.NewServer()
		defer stock.Stop()
		go func() { _ = stock.Serve(l) }()
		_, err = rpc.Dial(f.Context(), f.path+"2", f.dialing)
		require.ErrorContains(f, err, "does not speak gomca's rpc protocol")

		f.start()
		stranger, err := netconn.Dial(f.Context(), f.path)
		require.NoError(f, err)
		defer stranger.Close()
		_, err = io.WriteString(stranger, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
		require.NoError(f, err)
		_, _ = io.Copy(io.Discard, stranger)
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
