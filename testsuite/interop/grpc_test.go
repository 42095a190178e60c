package interop

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"
)

const (
	largePayload = 64 << 20
	maxMessage   = largePayload + 1024
)

// echoService returns each payload to its sender.
type echoService struct {
	pb.UnimplementedTestServiceServer
}

func (echoService) UnaryCall(_ context.Context, request *pb.SimpleRequest) (*pb.SimpleResponse, error) {
	return &pb.SimpleResponse{Payload: request.GetPayload()}, nil
}

func (echoService) FullDuplexCall(stream pb.TestService_FullDuplexCallServer) error {
	for {
		request, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := stream.Send(&pb.StreamingOutputCallResponse{Payload: request.GetPayload()}); err != nil {
			return err
		}
	}
}

func serveGRPC(listener net.Listener) error {
	server := grpc.NewServer(grpc.MaxRecvMsgSize(maxMessage))
	pb.RegisterTestServiceServer(server, echoService{})
	return server.Serve(listener)
}

func (l *link) grpcClient() pb.TestServiceClient {
	conn, err := grpc.NewClient("unix://"+l.socket,
		grpc.WithContextDialer(l.dial),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessage)),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 10 * time.Millisecond, Multiplier: 2, MaxDelay: time.Second},
			MinConnectTimeout: timeout,
		}))
	require.NoError(l.t, err)
	l.t.Cleanup(func() { assert.NoError(l.t, conn.Close()) })
	return pb.NewTestServiceClient(conn)
}

// unary checks one echo. Any goroutine may call it.
func (l *link) unary(client pb.TestServiceClient, size int, opts ...grpc.CallOption) bool {
	l.t.Helper()
	data := noise(size)
	reply, err := client.UnaryCall(l.ctx, &pb.SimpleRequest{Payload: &pb.Payload{Body: data}}, opts...)
	return assert.NoError(l.t, err) && same(l.t, data, reply.GetPayload().GetBody())
}

// openStream returns a stream that the server is known to be serving.
func openStream(ctx context.Context, t *testing.T, client pb.TestServiceClient) pb.TestService_FullDuplexCallClient {
	t.Helper()
	stream, err := client.FullDuplexCall(ctx)
	require.NoError(t, err)
	require.NoError(t, stream.Send(&pb.StreamingOutputCallRequest{}))
	_, err = stream.Recv()
	require.NoError(t, err)
	return stream
}

func TestGRPCUnary(t *testing.T) {
	eachTransport(t, func(t *testing.T, l *link) {
		l.start("grpc")
		client := l.grpcClient()
		sizes := []int{0, 1, 4096, 1<<20 + 1}
		if !testing.Short() {
			sizes = append(sizes, largePayload)
		}
		for _, size := range sizes {
			l.unary(client, size)
		}
		var callers sync.WaitGroup
		for caller := range 16 {
			callers.Go(func() {
				for call := range 20 {
					if !l.unary(client, caller*1000+call) {
						return
					}
				}
			})
		}
		callers.Wait()
		require.EqualValues(t, 1, l.dials.Load(), "connections")
	})
}

func TestGRPCStreamsBothWaysAtOnce(t *testing.T) {
	const messages, step = 100, 1021
	eachTransport(t, func(t *testing.T, l *link) {
		l.start("grpc")
		stream := openStream(l.ctx, t, l.grpcClient())
		sent := make(chan error, 1)
		go func() {
			var err error
			for i := 0; i < messages && err == nil; i++ {
				err = stream.Send(&pb.StreamingOutputCallRequest{Payload: &pb.Payload{Body: noise(i * step)}})
			}
			sent <- errors.Join(err, stream.CloseSend())
		}()
		for i := range messages {
			reply, err := stream.Recv()
			require.NoError(t, err)
			same(t, noise(i*step), reply.GetPayload().GetBody())
		}
		_, err := stream.Recv()
		require.ErrorIs(t, err, io.EOF)
		require.NoError(t, <-sent)
	})
}

func TestGRPCCancelKeepsTheConnection(t *testing.T) {
	eachTransport(t, func(t *testing.T, l *link) {
		l.start("grpc")
		client := l.grpcClient()
		ctx, cancel := context.WithCancel(l.ctx)
		stream := openStream(ctx, t, client)
		cancel()
		_, err := stream.Recv()
		require.Equal(t, codes.Canceled, status.Code(err), "%v", err)
		l.unary(client, 64)
		require.EqualValues(t, 1, l.dials.Load(), "connections")
	})
}

func TestGRPCRecoversFromAKilledServer(t *testing.T) {
	eachTransport(t, func(t *testing.T, l *link) {
		client := l.grpcClient()
		for range 3 {
			kill := l.start("grpc")
			require.True(t, l.unary(client, 1<<16, grpc.WaitForReady(true)))
			stream := openStream(l.ctx, t, client)
			kill()
			_, err := stream.Recv()
			require.Equal(t, codes.Unavailable, status.Code(err), "%v", err)
			_, err = client.UnaryCall(l.ctx, &pb.SimpleRequest{})
			require.Equal(t, codes.Unavailable, status.Code(err), "%v", err)
		}
		require.EqualValues(t, 3, l.dials.Load(), "connections")
	})
}
