package interop

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc"
	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"google.golang.org/grpc"
	"google.golang.org/grpc/interop"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/protobuf/proto"

	"github.com/gomca/gomca/framework/netconn"
	"github.com/gomca/gomca/framework/rpc"
)

// tracing returns otelgrpc's options for one end, and where its spans go.
func tracing(t *testing.T) ([]otelgrpc.Option, *tracetest.SpanRecorder) {
	spans := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
	t.Cleanup(func() { _ = provider.Shutdown(context.Background()) })
	return []otelgrpc.Option{
		otelgrpc.WithTracerProvider(provider), otelgrpc.WithPropagators(propagation.TraceContext{}),
		otelgrpc.WithMessageEvents(otelgrpc.SentEvents, otelgrpc.ReceivedEvents),
	}, spans
}

// messageSizes needs the otelgrpc that go.mod names. Version 0.70 records no sizes, on any transport.
func messageSizes(span sdktrace.ReadOnlySpan) (sizes []int) {
	for _, event := range span.Events() {
		for _, attribute := range event.Attributes {
			if attribute.Key == "rpc.message.uncompressed_size" {
				sizes = append(sizes, int(attribute.Value.AsInt64()))
			}
		}
	}
	return sizes
}

func TestOpenTelemetryGivesLinkedSpansWithSizesOnBothWays(t *testing.T) {
	eachTransport(t, func(t *testing.T, l *link) {
		serverOptions, serverSpans := tracing(t)
		clientOptions, clientSpans := tracing(t)
		listener, err := netconn.Listen(l.socket, netconn.WithParams(l.params()))
		require.NoError(t, err)
		server := rpc.NewServer(rpc.WithStatsHandlers(otelgrpc.NewServerHandler(serverOptions...)))
		defer server.Stop()
		pb.RegisterTestServiceServer(server, interop.NewTestServer())
		go func() { _ = server.Serve(listener) }()
		conn := l.dialRPC(rpc.WithStatsHandlers(otelgrpc.NewClientHandler(clientOptions...)))
		l.awaitShortCut(conn)

		before := conn.Stats()
		request := &pb.SimpleRequest{ResponseSize: 300, Payload: &pb.Payload{Body: noise(100)}}
		var reply *pb.SimpleResponse
		for _, way := range []grpc.CallOption{grpc.EmptyCallOption{}, overHTTP2} {
			reply, err = pb.NewTestServiceClient(conn).UnaryCall(l.ctx, request, way)
			require.NoError(t, err)
		}
		require.Equal(t, rpc.Stats{ShortCut: before.ShortCut + 1, HTTP2: before.HTTP2 + 1}, conn.Stats())
		server.GracefulStop() // so that its spans have ended

		calls := int(before.ShortCut+before.HTTP2) + 2
		require.Len(t, clientSpans.Ended(), calls, "the session has no span")
		require.Len(t, serverSpans.Ended(), calls)
		for _, parent := range clientSpans.Ended()[calls-2:] {
			var children []sdktrace.ReadOnlySpan
			for _, span := range serverSpans.Ended() {
				if span.Parent().Equal(parent.SpanContext().WithRemote(true)) {
					children = append(children, span)
				}
			}
			require.Len(t, children, 1)
			for _, span := range append(children, parent) {
				require.Equal(t, "grpc.testing.TestService/UnaryCall", span.Name())
				require.Equal(t, []int{proto.Size(request), proto.Size(reply)}, messageSizes(span))
			}
		}
	})
}
