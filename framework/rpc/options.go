package rpc

import (
	"context"
	"net"
	"net/url"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/stats"

	"github.com/gomca/gomca/framework/netconn"
)

// An Option configures [Dial] or [NewServer]. Each ignores the options that concern only the other.
// An option holds for the short cut and for HTTP/2 alike.
type Option func(*options)

type options struct {
	maxMessage, maxCalls int
	dial                 func(ctx context.Context, address string) (net.Conn, error)
	lazy                 bool
	callOptions          []grpc.CallOption
	stats                statsHandlers

	unaryClient  []grpc.UnaryClientInterceptor
	streamClient []grpc.StreamClientInterceptor
	unaryServer  []grpc.UnaryServerInterceptor
	streamServer []grpc.StreamServerInterceptor
}

func readOptions(opts []Option) options {
	o := options{maxMessage: 4 << 20}
	WithNetconn()(&o)
	for _, opt := range opts {
		opt(&o)
	}
	return o
}

// WithMaxMessageSize sets the longest message that this end receives. The default is 4 MiB. A longer
// one fails its call with ResourceExhausted.
func WithMaxMessageSize(bytes int) Option { return func(o *options) { o.maxMessage = bytes } }

// WithMaxCalls sets how many calls and streams one client may have in flight. Further ones wait for
// their turn. If both ends set it, the lower value holds. By default there is no limit.
func WithMaxCalls(n int) Option { return func(o *options) { o.maxCalls = max(1, n) } }

// WithNetconn passes options to [netconn.Dial].
func WithNetconn(opts ...netconn.Option) Option {
	return WithDialer(func(ctx context.Context, address string) (net.Conn, error) {
		_, path := parseAddress(address)
		return netconn.Dial(ctx, path, opts...)
	})
}

// WithDialer replaces [netconn.Dial]. It is given the address that Dial was.
func WithDialer(dial func(ctx context.Context, address string) (net.Conn, error)) Option {
	return func(o *options) { o.dial = dial }
}

// WithLazyDial lets Dial return before there is a server, as [grpc.NewClient] does.
func WithLazyDial() Option { return func(o *options) { o.lazy = true } }

// WithCallOptions adds options to every call of a client.
func WithCallOptions(defaults ...grpc.CallOption) Option {
	return func(o *options) { o.callOptions = append(o.callOptions, defaults...) }
}

// WithStatsHandlers adds stats handlers, such as those of OpenTelemetry, to a client or a server.
func WithStatsHandlers(handlers ...stats.Handler) Option {
	return func(o *options) { o.stats = append(o.stats, handlers...) }
}

// WithUnaryClientInterceptors adds interceptors, the outermost first.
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

// parseAddress returns an address as a target for gRPC, and as a path for netconn. It reads a target as
// gRPC does, as a URL with escapes, whereas netconn takes what follows a scheme as it stands.
func parseAddress(address string) (target, path string) {
	if u, err := url.Parse(address); err == nil && u.Host == "" {
		switch name := u.Path + u.Opaque; u.Scheme {
		case "unix":
			return address, name
		case "unix-abstract":
			return address, "@" + name
		case "passthrough":
			_, path = parseAddress(strings.TrimPrefix(name, "/"))
			return address, path
		}
	}
	return "passthrough:///" + (&url.URL{Path: address}).EscapedPath(), address
}

// turns holds an element for each call in flight, under WithMaxCalls.
type turns chan struct{}

// take waits for a turn. The error has a status.
func (t turns) take(ctx context.Context) error {
	select {
	case t <- struct{}{}:
		return nil
	case <-ctx.Done():
		return contextStatus(ctx.Err())
	}
}

func (t turns) release() { <-t }
