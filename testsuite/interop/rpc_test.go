package interop

import (
	"context"
	"net"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/interop"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/gomca/gomca/framework/rpc"
)

func serveRPC(listener net.Listener) error {
	server := rpc.NewServer()
	pb.RegisterTestServiceServer(server, interop.NewTestServer())
	return server.Serve(listener)
}

// The cases are gRPC's own. One that fails ends the process.
func TestRPCPassesTheInteroperabilityCases(t *testing.T) {
	eachTransport(t, func(t *testing.T, l *link) {
		kill := l.start("rpc")
		conn, err := rpc.Dial(l.ctx, l.socket, rpc.WithDialer(l.dial))
		require.NoError(t, err)
		defer conn.Close()
		client := pb.NewTestServiceClient(conn)
		for _, run := range []func(context.Context, pb.TestServiceClient, ...grpc.CallOption){
			interop.DoEmptyUnaryCall, interop.DoLargeUnaryCall, interop.DoClientStreaming, interop.DoServerStreaming,
			interop.DoPingPong, interop.DoEmptyStream, interop.DoTimeoutOnSleepingServer, interop.DoCancelAfterBegin,
			interop.DoCancelAfterFirstResponse, interop.DoCustomMetadata, interop.DoStatusCodeAndMessage, interop.DoSpecialStatusMessage,
		} {
			for range 20 {
				run(l.ctx, client)
			}
		}
		interop.DoUnimplementedService(l.ctx, pb.NewUnimplementedServiceClient(conn))

		kill()
		_, err = client.EmptyCall(l.ctx, &pb.Empty{})
		require.Equal(t, codes.Unavailable, status.Code(err), "%v", err)
		l.start("rpc")
		interop.DoEmptyUnaryCall(l.ctx, client)
	})
}
