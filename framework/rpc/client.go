package rpc

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/connectivity"
)

// A ClientConn is a [grpc.ClientConnInterface], for generated clients. It is safe for concurrent use.
//
// After its server has stopped, calls fail with Unavailable, or wait under [grpc.WaitForReady]. A server
// that is back is found within 100 ms. A call is repeated only if the server cannot have started it.
type ClientConn struct {
	counters
	options
	address    string
	grpc       *grpc.ClientConn
	handshaker handshaker
	turns      turns // unused without a limit

	session  atomic.Pointer[clientSession] // the latest, which may have ended
	adopting sync.Mutex                    // held while a session is checked and stored there
	// The value of handshaker.dials for which a session was last asked. Each connection is asked once.
	asked atomic.Uint64
}

// reconnection replaces gRPC's back-off, which is made for distant servers and grows to two minutes.
var reconnection = grpc.ConnectParams{
	Backoff:           backoff.Config{BaseDelay: 5 * time.Millisecond, Multiplier: 2, Jitter: 0.2, MaxDelay: 50 * time.Millisecond},
	MinConnectTimeout: 20 * time.Second,
}

// Dial connects to any gRPC server on a Unix socket, and fails if none is there. The address is
// a path, @name, or any form that gRPC has for a Unix socket. The context covers only the dial.
func Dial(ctx context.Context, address string, opts ...Option) (*ClientConn, error) {
	c := &ClientConn{options: readOptions(opts), address: address}
	c.turns = make(turns, c.maxCalls)
	failures := make(chan error, 1)
	target, _ := parseAddress(address)
	var err error
	c.grpc, err = grpc.NewClient(target, c.dialOptions(failures)...)
	if err != nil {
		return nil, fmt.Errorf("rpc: %w", err)
	}
	if c.lazy {
		return c, nil
	}
	if err := c.connect(ctx, failures); err != nil {
		return nil, errors.Join(fmt.Errorf("rpc: connect to %s: %w", address, err), c.Close())
	}
	return c, nil
}

// dialOptions sets gRPC up. Its first dial that fails is reported on a channel.
func (c *ClientConn) dialOptions(failures chan<- error) []grpc.DialOption {
	dial := func(ctx context.Context, _ string) (net.Conn, error) {
		conn, err := c.dial(ctx, c.address)
		if err != nil && len(failures) == 0 { // gRPC makes one dial at a time
			failures <- err
		}
		return conn, err
	}
	opts := []grpc.DialOption{
		grpc.WithContextDialer(dial), grpc.WithTransportCredentials(&c.handshaker), grpc.WithAuthority("localhost"),
		grpc.WithConnectParams(reconnection),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(c.maxMessage)), grpc.WithDefaultCallOptions(c.callOptions...),
		grpc.WithChainUnaryInterceptor(c.unaryClient...), grpc.WithChainUnaryInterceptor(c.invoke),
	}
	for _, intercept := range append(c.streamClient, c.newStream) {
		opts = append(opts, grpc.WithChainStreamInterceptor(exceptSessions(intercept)))
	}
	if c.stats != nil {
		opts = append(opts, grpc.WithStatsHandler(c.stats))
	}
	return opts
}

// exceptSessions keeps a session from an interceptor, and from the program's call options.
func exceptSessions(intercept grpc.StreamClientInterceptor) grpc.StreamClientInterceptor {
	return func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, next grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
		if method == sessionMethod {
			return next(ctx, desc, cc, method)
		}
		return intercept(ctx, desc, cc, method, next, opts...)
	}
}

// shortCutPatience is how long Dial waits for the short cut, so that the first call can take it.
const shortCutPatience = time.Second

func (c *ClientConn) connect(ctx context.Context, failures <-chan error) error {
	if err := awaitReady(ctx, c.grpc, failures); err != nil {
		return err
	}
	select {
	case <-c.askForSession():
	case <-time.After(shortCutPatience):
	case <-ctx.Done():
	}
	return nil
}

// A channel is the part of a [grpc.ClientConn] that makes its connection.
type channel interface {
	Connect()
	GetState() connectivity.State
	WaitForStateChange(ctx context.Context, from connectivity.State) bool
}

// awaitReady returns when the channel has a connection, or has failed to make one.
//
// gRPC shows only the present state. So a channel that is idle after Connect may have made a connection
// and lost it already, and would then stay idle. Each wait is therefore short, and Connect is called again.
func awaitReady(ctx context.Context, cc channel, failures <-chan error) error {
	for state := connectivity.Idle; state != connectivity.Ready; state = cc.GetState() {
		cc.Connect()
		switch {
		case state == connectivity.TransientFailure && len(failures) > 0:
			return <-failures
		case state == connectivity.TransientFailure:
			return errors.New("the server hung up, or does not speak gRPC without TLS")
		}
		wait, cancel := context.WithTimeout(ctx, reconnection.Backoff.MaxDelay)
		changed := cc.WaitForStateChange(wait, state)
		cancel()
		if !changed && ctx.Err() != nil {
			return ctx.Err()
		}
	}
	return nil
}

// askForSession opens a session in the background, unless the present HTTP/2 connection has been
// asked for one. It returns a channel that is closed when the attempt is over, or else nil.
//
// The caller has found a connection ready, but that may have been an earlier one. The attempt would fail
// on one that is not ready yet, so the state is read again after the connection's number.
func (c *ClientConn) askForSession() <-chan struct{} {
	dials, asked := c.handshaker.dials.Load(), c.asked.Load()
	if asked >= dials || c.grpc.GetState() != connectivity.Ready { // the usual call writes nothing
		return nil
	}
	first := c.asked.CompareAndSwap(asked, dials)
	if !first {
		return nil
	}
	tried := make(chan struct{})
	go c.runSession(dials, sync.OnceFunc(func() { close(tried) }))
	return tried
}

// logsEveryCall reports whether gRPC has been told to record calls in a way that only it can.
func logsEveryCall() bool { return grpc.EnableTracing || os.Getenv("GRPC_BINARY_LOG_FILTER") != "" }

// invoke is the innermost interceptor of unary calls. It chooses their way.
func (c *ClientConn) invoke(ctx context.Context, method string, request, reply any, cc *grpc.ClientConn, http2 grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	if c.maxCalls > 0 {
		if err := c.turns.take(ctx); err != nil {
			return finish(opts, err)
		}
		defer c.turns.release()
	}
	if cc == c.grpc && cc.GetState() == connectivity.Ready {
		c.askForSession()
		call := clientCall{ctx: ctx, session: c.session.Load()}
		if made, err := call.run(method, request, reply, opts); made {
			c.shortCut.Add(1)
			return finish(opts, err)
		}
	}
	c.http2.Add(1)
	return http2(ctx, method, request, reply, cc, opts...)
}

// newStream is the innermost interceptor of streams.
func (c *ClientConn) newStream(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, next grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	if c.maxCalls > 0 {
		if err := c.turns.take(ctx); err != nil {
			return nil, finish(opts, err)
		}
		release := sync.OnceFunc(c.turns.release)
		opts = append(opts[:len(opts):len(opts)], grpc.OnFinish(func(error) { release() }))
	}
	c.http2.Add(1)
	return next(ctx, desc, cc, method, opts...)
}

// finish gives the outcome of a call that gRPC has not seen to the options that ask for it.
func finish(opts []grpc.CallOption, err error) error {
	for _, opt := range opts {
		if opt, ok := opt.(grpc.OnFinishCallOption); ok {
			opt.OnFinish(err)
		}
	}
	return err
}

// GRPC returns the connection inside, for code that wants the concrete type. Its unary calls take
// the short cut too, and closing it closes c.
func (c *ClientConn) GRPC() *grpc.ClientConn { return c.grpc }

// Invoke makes a unary call.
func (c *ClientConn) Invoke(ctx context.Context, method string, request, reply any, opts ...grpc.CallOption) error {
	return c.grpc.Invoke(ctx, method, request, reply, opts...)
}

// NewStream begins a streaming call.
func (c *ClientConn) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	return c.grpc.NewStream(ctx, desc, method, opts...)
}

// Target returns the address that Dial was given.
func (c *ClientConn) Target() string { return c.address }

// Close fails the calls in flight and all later ones with Canceled. A second Close does nothing.
func (c *ClientConn) Close() error {
	_ = c.grpc.Close() // it fails only the second time
	if s := c.session.Load(); s != nil {
		<-s.ended
	}
	return nil
}
