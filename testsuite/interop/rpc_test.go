package interop

import (
	"context"
	"net"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/oauth2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/credentials/oauth"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/interop"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/reflection"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/gomca/gomca/framework/rpc"
)

func serveRPC(listener net.Listener) error {
	server := rpc.NewServer()
	pb.RegisterTestServiceServer(server, interop.NewTestServer())
	healthpb.RegisterHealthServer(server, health.NewServer())
	reflection.Register(server)
	registerWhoAmI(server.GRPC())
	return server.Serve(listener)
}

func serveStock(listener net.Listener) error {
	server := grpc.NewServer()
	pb.RegisterTestServiceServer(server, interop.NewTestServer())
	return server.Serve(listener)
}

// registerWhoAmI and whoAmI take the concrete types, as older generators' stubs do. The method
// returns the call's authorization.
func registerWhoAmI(server *grpc.Server) {
	server.RegisterService(&grpc.ServiceDesc{ServiceName: "old.Auth", Methods: []grpc.MethodDesc{{
		MethodName: "WhoAmI",
		Handler: func(_ any, ctx context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) { //nolint:revive // gRPC's order
			who := append(metadata.ValueFromIncomingContext(ctx, "authorization"), "nobody")
			return wrapperspb.String(who[0]), decode(new(emptypb.Empty))
		},
	}}}, nil)
}

func (l *link) whoAmI(conn *grpc.ClientConn, opts ...grpc.CallOption) string {
	var who wrapperspb.StringValue
	require.NoError(l.t, conn.Invoke(l.ctx, "/old.Auth/WhoAmI", new(emptypb.Empty), &who, opts...))
	return who.GetValue()
}

func (l *link) dialRPC(opts ...rpc.Option) *rpc.ClientConn {
	conn, err := rpc.Dial(l.ctx, l.socket, append([]rpc.Option{rpc.WithDialer(l.dial)}, opts...)...)
	require.NoError(l.t, err)
	l.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// dialStock returns a client with nothing of ours in it.
func (l *link) dialStock() *grpc.ClientConn {
	conn, err := grpc.NewClient("unix://"+l.socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(l.t, err)
	l.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// overHTTP2 is an option that the short cut lacks.
var overHTTP2 = grpc.UseCompressor("identity")

// awaitShortCut returns when a call has gone that way.
func (l *link) awaitShortCut(conn *rpc.ClientConn) {
	for before := conn.Stats().ShortCut; conn.Stats().ShortCut == before; {
		_, err := pb.NewTestServiceClient(conn).EmptyCall(l.ctx, &pb.Empty{})
		require.NoError(l.t, err)
	}
}

// runCases runs gRPC's own cases. One that fails ends the process.
func runCases(ctx context.Context, conn *grpc.ClientConn) {
	for _, run := range []func(context.Context, pb.TestServiceClient, ...grpc.CallOption){
		interop.DoEmptyUnaryCall, interop.DoLargeUnaryCall, interop.DoClientStreaming, interop.DoServerStreaming,
		interop.DoPingPong, interop.DoEmptyStream, interop.DoTimeoutOnSleepingServer, interop.DoCancelAfterBegin,
		interop.DoCancelAfterFirstResponse, interop.DoCustomMetadata, interop.DoStatusCodeAndMessage, interop.DoSpecialStatusMessage,
	} {
		for range 3 {
			run(ctx, pb.NewTestServiceClient(conn))
		}
	}
	interop.DoUnimplementedService(ctx, pb.NewUnimplementedServiceClient(conn))
	interop.DoUnimplementedMethod(ctx, conn)
}

func TestEveryPairingPassesTheInteroperabilityCases(t *testing.T) {
	for _, server := range []string{"rpc", "stock"} {
		t.Run(server+" server", func(t *testing.T) {
			eachTransport(t, func(t *testing.T, l *link) {
				l.start(server)
				runCases(l.ctx, l.dialStock())
				conn := l.dialRPC()
				if server == "rpc" {
					l.awaitShortCut(conn)
				}
				runCases(l.ctx, conn.GRPC())
				require.Equal(t, server == "rpc", conn.Stats().ShortCut > 1, "%+v", conn.Stats())
			})
		})
	}
}

func TestStubsOfTheConcreteTypesAndOAuthWork(t *testing.T) {
	eachTransport(t, func(t *testing.T, l *link) {
		l.start("rpc")
		conn := l.dialRPC()
		require.Equal(t, "nobody", l.whoAmI(conn.GRPC()))

		token := grpc.PerRPCCredentials(oauth.TokenSource{TokenSource: oauth2.StaticTokenSource(&oauth2.Token{AccessToken: "made-up"})})
		require.Equal(t, "Bearer made-up", l.whoAmI(conn.GRPC(), token))
		require.Equal(t, "Bearer made-up", l.whoAmI(l.dialRPC(rpc.WithCallOptions(token)).GRPC()))

		// This method is one that the short cut serves.
		l.awaitShortCut(conn)
		before := conn.Stats()
		interop.DoEmptyUnaryCall(l.ctx, pb.NewTestServiceClient(conn.GRPC()))
		interop.DoEmptyUnaryCall(l.ctx, pb.NewTestServiceClient(conn.GRPC()), token)
		require.Equal(t, rpc.Stats{ShortCut: before.ShortCut + 1, HTTP2: before.HTTP2 + 1}, conn.Stats())
	})
}

func TestAStockClientReachesHealthAndReflection(t *testing.T) {
	eachTransport(t, func(t *testing.T, l *link) {
		l.start("rpc")
		conn := l.dialStock()
		reply, err := healthpb.NewHealthClient(conn).Check(l.ctx, &healthpb.HealthCheckRequest{})
		require.NoError(t, err)
		require.Equal(t, healthpb.HealthCheckResponse_SERVING, reply.GetStatus())

		stream, err := reflectionpb.NewServerReflectionClient(conn).ServerReflectionInfo(l.ctx)
		require.NoError(t, err)
		require.NoError(t, stream.Send(&reflectionpb.ServerReflectionRequest{MessageRequest: &reflectionpb.ServerReflectionRequest_ListServices{}}))
		list, err := stream.Recv()
		require.NoError(t, err)
		var names []string
		for _, service := range list.GetListServicesResponse().GetService() {
			names = append(names, service.GetName())
		}
		require.ElementsMatch(t, []string{
			"grpc.testing.TestService", "grpc.health.v1.Health", "old.Auth",
			"grpc.reflection.v1.ServerReflection", "grpc.reflection.v1alpha.ServerReflection",
		}, names)
	})
}

func TestAServerThatWasLongAwayIsFoundOnBothWays(t *testing.T) {
	eachTransport(t, func(t *testing.T, l *link) {
		kill := l.start("rpc")
		failed := make(chan struct{}, 1)
		conn := l.dialRPC(rpc.WithDialer(func(ctx context.Context, address string) (net.Conn, error) {
			conn, err := l.dial(ctx, address)
			if err != nil {
				select {
				case failed <- struct{}{}:
				default:
				}
			}
			return conn, err
		}))
		client := pb.NewTestServiceClient(conn)
		l.awaitShortCut(conn)
		kill()
		fails := func() {
			_, err := client.EmptyCall(l.ctx, &pb.Empty{})
			require.Equal(t, codes.Unavailable, status.Code(err), "%v", err)
		}
		for conn.GRPC().GetState() != connectivity.TransientFailure {
			fails()
		}
		for range 12 { // after as many dials, gRPC's own back-off would have reached its limit
			select {
			case <-failed:
			case <-l.ctx.Done():
			}
			fails()
		}
		l.start("rpc")
		_, err := client.EmptyCall(l.ctx, &pb.Empty{}, overHTTP2, grpc.WaitForReady(true))
		require.NoError(t, err)
		l.awaitShortCut(conn)
	})
}
