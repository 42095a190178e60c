package rpc

import (
	"context"
	"net"

	"google.golang.org/grpc"

	"github.com/gomca/gomca/framework/netconn"
)

// An Option configures [Dial] or [NewServer]. Each ignores the options that concern only the other.
type Option func(*options)

type options struct {
	maxMessage, maxCalls int
	dial                 func(ctx context.Context, address string) (net.Conn, error)

	unaryClient  []grpc.UnaryClientInterceptor
	streamClient []grpc.StreamClientInterceptor
	unaryServer  []grpc.UnaryServerInterceptor
	streamServer []grpc.StreamServerInterceptor
}

func readOptions(opts []Option) options {
	o := options{maxMessage: 4 << 20, maxCalls: 1024}
	WithNetconn()(&o)
	for _, opt := range opts {
		opt(&o)
	}
	return o
}

// WithMaxMessageSize sets the longest message that this end receives. The default is 4 MiB. A longer
// one fails its call with ResourceExhausted.
func WithMaxMessageSize(bytes int) Option { return func(o *options) { o.maxMessage = bytes } }

// WithMaxCalls sets how many calls one client may have in flight. The default is 1,024, and the lower
// of the two ends' values holds. Further calls wait for their turn.
func WithMaxCalls(n int) Option { return func(o *options) { o.maxCalls = max(1, n) } }

// WithNetconn passes options to [netconn.Dial].
func WithNetconn(opts ...netconn.Option) Option {
	return WithDialer(func(ctx context.Context, address string) (net.Conn, error) {
		return netconn.Dial(ctx, address, opts...)
	})
}

// WithDialer replaces [netconn.Dial]. All connections to an address must reach the same server.
func WithDialer(dial func(ctx context.Context, address string) (net.Conn, error)) Option {
	return func(o *options) { o.dial = dial }
}

// WithUnaryClientInterceptors adds interceptors, the outermost first. The [grpc.ClientConn] that they
// are given knows the target, and never connects.
func WithUnaryClientInterceptors(list ...grpc.UnaryClientInterceptor) Option {
	return func(o *options) { o.unaryClient = append(o.unaryClient, list...) }
}

// WithStreamClientInterceptors is [WithUnaryClientInterceptors] for streams.
func WithStreamClientInterceptors(list ...grpc.StreamClientInterceptor) Option {
	return func(o *options) { o.streamClient = append(o.streamClient, list...) }
}

// WithUnaryServerInterceptors adds interceptors, the outermost first.
func WithUnaryServerInterceptors(list ...grpc.UnaryServerInterceptor) Option {
	return func(o *options) { o.unaryServer = append(o.unaryServer, list...) }
}

// WithStreamServerInterceptors is [WithUnaryServerInterceptors] for streams.
func WithStreamServerInterceptors(list ...grpc.StreamServerInterceptor) Option {
	return func(o *options) { o.streamServer = append(o.streamServer, list...) }
}
