package netconn

import (
	"container/list"
	"context"
	"net"
	"sync"
	"time"

	"github.com/gomca/gomca/framework/internal/unixsock"
)

const (
	// maxHandshakes bounds the clients that have not finished the handshake. The
	// oldest makes way for a new one, so silent clients cannot shut others out.
	maxHandshakes = 1024
	// backlog is how many finished connections may wait for Accept before new
	// clients are left in the kernel's queue.
	backlog = 1024
	// grace is how long a handshake is spared when descriptors have run out. Accept
	// fails then even if nobody is waiting, as soon as a client has taken the last.
	grace = time.Second
)

// Listen listens at a socket path, with or without unix://. A file left by a
// process that has died is replaced; that of a live one gives "address in use".
// Accept returns a [*Conn] for each client that completes the handshake; others
// neither delay it nor make it fail. Close removes the file.
func Listen(address string, opts ...Option) (net.Listener, error) {
	path := socketPath(address)
	l, err := listen(path, opts)
	if err != nil {
		return nil, &net.OpError{Op: "listen", Net: "netconn", Addr: &net.UnixAddr{Name: path, Net: "unix"}, Err: err}
	}
	return l, nil
}

type listener struct {
	endpoint *endpoint
	socket   *unixsock.Listener
	ready    chan *Conn
	places   chan struct{} // one for each client between the socket and Accept

	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	workers sync.WaitGroup
	closing sync.Once

	mu         sync.Mutex
	handshakes list.List // of greeting, oldest first
}

// A greeting is a handshake under way.
type greeting struct {
	began  time.Time
	cancel context.CancelFunc
}

func listen(path string, opts []Option) (*listener, error) {
	e, err := newEndpoint(opts)
	if err != nil {
		return nil, err
	}
	l := &listener{endpoint: e, ready: make(chan *Conn), places: make(chan struct{}, maxHandshakes+backlog)}
	if e.mode != nil {
		l.socket, err = unixsock.ListenMode(path, *e.mode)
	} else {
		l.socket, err = unixsock.Listen(path)
	}
	if err != nil {
		e.close()
		return nil, err
	}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	l.workers.Go(l.serve)
	return l, nil
}

func (l *listener) serve() {
	for {
		select {
		case l.places <- struct{}{}:
		case <-l.ctx.Done():
			return
		}
		sock, err := l.socket.AcceptUnix()
		if err == nil {
			ctx, done := l.enter()
			l.workers.Go(func() { l.greet(ctx, sock, done) })
			continue
		}
		// Descriptors have run out, or we are closed. Clients that have been silent
		// longest are the first to pay.
		<-l.places
		l.dropOldest(1, grace)
		select {
		case <-time.After(20 * time.Millisecond):
		case <-l.ctx.Done():
			return
		}
	}
}

// dropOldest ends the oldest handshake, if there are at least n and it is of that age.
func (l *listener) dropOldest(n int, age time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if oldest := l.handshakes.Front(); l.handshakes.Len() >= n && time.Since(oldest.Value.(greeting).began) >= age {
		l.handshakes.Remove(oldest).(greeting).cancel()
	}
}

// enter records a handshake until done is called.
func (l *listener) enter() (ctx context.Context, done func()) {
	l.dropOldest(maxHandshakes, 0)
	ctx, cancel := context.WithCancel(l.ctx)
	l.mu.Lock()
	defer l.mu.Unlock()
	place := l.handshakes.PushBack(greeting{time.Now(), cancel})
	return ctx, func() {
		cancel()
		l.mu.Lock()
		defer l.mu.Unlock()
		l.handshakes.Remove(place)
	}
}

func (l *listener) greet(ctx context.Context, sock *net.UnixConn, done func()) {
	defer func() { <-l.places }()
	c, err := l.endpoint.connect(ctx, sock, false, l.Addr(), &net.UnixAddr{Name: "@", Net: "unix"})
	if done(); err != nil {
		return
	}
	select {
	case l.ready <- c:
	case <-l.ctx.Done():
		_ = c.Close()
	}
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case c := <-l.ready:
		return c, nil
	case <-l.ctx.Done():
		return nil, l.wrap("accept", net.ErrClosed)
	}
}

func (l *listener) Addr() net.Addr { return l.socket.Addr() }

func (l *listener) Close() error {
	err := net.ErrClosed
	l.closing.Do(func() {
		l.cancel()
		err = l.socket.Close()
		l.workers.Wait()
		l.endpoint.close()
	})
	return l.wrap("close", err)
}

func (l *listener) wrap(op string, err error) error {
	if err == nil {
		return nil
	}
	return &net.OpError{Op: op, Net: "netconn", Addr: l.Addr(), Err: err}
}
