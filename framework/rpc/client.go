package rpc

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
)

// A ClientConn is a [grpc.ClientConnInterface], for generated clients. It is safe for concurrent use.
//
// After its server has stopped, calls fail with Unavailable until one finds a server at the address
// again. A call is repeated only if the server cannot have started it.
type ClientConn struct {
	options
	address  string
	invoker  grpc.UnaryInvoker
	streamer grpc.Streamer
	standIn  *grpc.ClientConn // for interceptors, if there are any

	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	current atomic.Pointer[clientSession]
	dialing chan struct{} // a lock, held while a session is opened

	mu       sync.Mutex
	sessions map[*clientSession]bool // nil once closed
}

// Dial connects to a [Server] at an address that [netconn.Dial] accepts. The context covers only that.
func Dial(ctx context.Context, address string, opts ...Option) (*ClientConn, error) {
	c := &ClientConn{options: readOptions(opts), address: address, dialing: make(chan struct{}, 1), sessions: map[*clientSession]bool{}}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	err := c.chainInterceptors()
	if err == nil {
		_, err = c.session(ctx)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("rpc: %w", err), c.Close())
	}
	return c, nil
}

func (c *ClientConn) chainInterceptors() (err error) {
	c.invoker, c.streamer = c.invoke, c.newStream
	for _, intercept := range slices.Backward(c.unaryClient) {
		next := c.invoker
		c.invoker = func(ctx context.Context, method string, request, reply any, cc *grpc.ClientConn, opts ...grpc.CallOption) error {
			return intercept(ctx, method, request, reply, cc, next, opts...)
		}
	}
	for _, intercept := range slices.Backward(c.streamClient) {
		next := c.streamer
		c.streamer = func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
			return intercept(ctx, desc, cc, method, next, opts...)
		}
	}
	if len(c.unaryClient)+len(c.streamClient) > 0 {
		c.standIn, err = grpc.NewClient(c.address, grpc.WithTransportCredentials(insecure.NewCredentials()),
			grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
				return nil, errors.New("rpc: an interceptor's grpc.ClientConn cannot make calls; use the invoker")
			}))
	}
	return err
}

// Invoke makes a unary call.
func (c *ClientConn) Invoke(ctx context.Context, method string, request, reply any, opts ...grpc.CallOption) error {
	return c.invoker(ctx, method, request, reply, c.standIn, opts...)
}

// NewStream begins a streaming call. As in gRPC, the call holds its resources until RecvMsg returns an
// error, the context ends or c is closed.
func (c *ClientConn) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	return c.streamer(ctx, desc, c.standIn, method, opts...)
}

// Target returns the address that Dial was given.
func (c *ClientConn) Target() string { return c.address }

var errClientClosed = status.Error(codes.Canceled, "rpc: the client connection is closed")

// Close fails the calls in flight and all later ones with Canceled. A second Close does nothing.
func (c *ClientConn) Close() error {
	c.cancel()
	c.mu.Lock()
	sessions := c.sessions
	c.sessions = nil
	c.mu.Unlock()
	for s := range sessions {
		s.close()
	}
	if sessions != nil && c.standIn != nil {
		return c.standIn.Close()
	}
	return nil
}

// session returns one that takes calls, and opens it if need be.
func (c *ClientConn) session(ctx context.Context) (*clientSession, error) {
	if s := c.current.Load(); s != nil && !s.retired.Load() {
		return s, nil
	}
	select {
	case c.dialing <- struct{}{}:
		defer func() { <-c.dialing }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if s := c.current.Load(); s != nil && !s.retired.Load() {
		return s, nil
	}
	s, err := c.openSession(ctx)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sessions == nil {
		return nil, errors.Join(errClientClosed, s.control.Close())
	}
	c.sessions[s] = true
	c.current.Store(s)
	go s.watch()
	return s, nil
}

// connection returns a connection for one call. The error has a status.
func (c *ClientConn) connection(ctx context.Context, waitForReady bool) (*clientConnection, error) {
	for pause, tries := time.Millisecond, 1; ; tries++ {
		var conn *clientConnection
		s, err := c.session(ctx)
		if err == nil {
			if conn, err = s.take(ctx); err == nil {
				return conn, nil
			}
		}
		switch {
		case c.ctx.Err() != nil:
			return nil, errClientClosed
		case ctx.Err() != nil:
			return nil, status.FromContextError(ctx.Err()).Err()
		case errors.Is(err, errRetired) && tries < maxTries:
			continue
		case !waitForReady:
			return nil, status.Errorf(codes.Unavailable, "rpc: %v", err)
		}
		select {
		case <-time.After(pause):
			pause = min(2*pause, time.Second/4)
		case <-ctx.Done():
		case <-c.ctx.Done():
		}
	}
}

// maxTries bounds the sessions that one call tries, while none of them has started it.
const maxTries = 3
