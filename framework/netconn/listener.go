package netconn

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/gomca/gomca/framework/internal/accept"
	"github.com/gomca/gomca/framework/internal/interrupt"
	"github.com/gomca/gomca/framework/internal/unixsock"
	"github.com/gomca/gomca/registry"
)

const (
	// backlog is how many connections may wait for Accept before new clients are left in the
	// kernel's queue.
	backlog = 1024
	// maxHandshakes bounds the upgrades under way. Further ones are refused.
	maxHandshakes = 256
)

// Listen listens at a socket path, with or without unix://, and returns a [*Listener]. A file left
// by a process that has died is replaced; that of a live one gives "address in use".
func Listen(address string, opts ...Option) (net.Listener, error) {
	path := unixsock.Parse(address)
	l, err := listen(path, readOptions(opts))
	if err != nil {
		return nil, &net.OpError{Op: "listen", Net: "netconn", Addr: &net.UnixAddr{Name: path, Net: "unix"}, Err: err}
	}
	return l, nil
}

// A Listener serves clients that use this package, and clients of a plain Unix socket.
type Listener struct {
	endpoint *endpoint
	required bool
	socket   *unixsock.Listener
	beacon   io.Closer // for an abstract name
	ready    chan *Conn

	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	workers sync.WaitGroup
	closing sync.Once

	handshakes                           atomic.Int64
	open, shared                         atomic.Int64
	accepted, plain, fallbacks, failures atomic.Uint64

	mu      sync.Mutex
	clients map[string]*Conn // those that may ask for an upgrade, by their socket's name
}

func listen(path string, o options) (*Listener, error) {
	e, err := o.endpoint()
	if err != nil {
		return nil, err
	}
	// Parameters that can never work are reported now. A want of resources may pass.
	for _, component := range e.components {
		t, err := e.open(component)
		if _, system := errors.AsType[syscall.Errno](err); err == nil {
			_ = t.Close()
		} else if !system && !errors.Is(err, registry.ErrUnavailable) {
			return nil, err
		}
	}
	offer := upgradeWhenBusy
	if o.required {
		offer = upgradeAtOnce
		if len(e.components) == 0 {
			return nil, errors.Join(errors.New("shared memory is required, but no transport offers it; gomca info says why"), e.unavailable)
		}
	}
	l := &Listener{endpoint: e, required: o.required, ready: make(chan *Conn, backlog), clients: map[string]*Conn{}}
	l.socket, err = (unixsock.ListenConfig{Mode: o.mode, Spelling: string(offer)}).Listen(path)
	if err != nil {
		return nil, err
	}
	if unixsock.IsAbstract(path) {
		l.beacon, err = net.ListenUnixgram("unixgram", offer.beacon(path))
		if err != nil {
			return nil, errors.Join(err, l.socket.Close())
		}
	}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	// It accepts all the time, since upgrades arrive whether or not the program is calling Accept.
	l.workers.Go(func() { accept.Loop(l.ctx, l.socket, l.route, l.cannotAccept) })
	return l, nil
}

// route tells a request for an upgrade from a new client, by the name of the peer's socket.
func (l *Listener) route(conn net.Conn) {
	if sock := conn.(*net.UnixConn); strings.HasPrefix(peerName(sock), upgradePrefix) {
		l.startAnswer(sock)
	} else {
		l.admit(sock)
	}
}

func (l *Listener) cannotAccept(cause error) (handled bool) {
	l.endpoint.log("a client cannot be accepted yet", l.Addr().String(), Credentials{}, cause)
	return false
}

// startAnswer answers a request for an upgrade in the background, unless too many are under way.
func (l *Listener) startAnswer(sock *net.UnixConn) {
	underWay := l.handshakes.Add(1)
	if underWay > maxHandshakes {
		l.turnAway(sock, errors.New("too many upgrades are under way"))
		return
	}
	l.workers.Go(func() { l.answer(sock) })
}

// admit makes a connection of a new client's socket, and notes the name by which a client that uses
// this package will ask for its upgrade. The connection goes to Accept at once, unless shared memory
// is required. Then it waits for its upgrade, and a plain client is dropped.
func (l *Listener) admit(sock *net.UnixConn) {
	name := peerName(sock)
	ours := strings.HasPrefix(name, clientPrefix)
	c, err := newConn(l.endpoint, sock, ours, l.Addr(), unnamed)
	if err != nil {
		return
	}
	c.listener = l
	if l.required {
		c.upgraded = make(chan error, 1)
	}
	l.open.Add(1)
	if ours {
		l.mu.Lock()
		if l.clients[name] == nil { // a name is unique only within a network namespace
			c.clientName, l.clients[name] = name, c
		}
		l.mu.Unlock()
	} else {
		l.plain.Add(1)
	}
	switch {
	case !l.required:
		l.deliver(c)
	case !ours:
		l.drop(c, errPlainPeer)
	default:
		l.workers.Go(func() { l.expectUpgrade(c) })
	}
}

// expectUpgrade delivers a connection once it has shared memory.
func (l *Listener) expectUpgrade(c *Conn) {
	ctx, cancel := context.WithTimeoutCause(l.ctx, handshakeTimeout, errTimeout)
	defer cancel()
	select {
	case err := <-c.upgraded:
		if err == nil {
			l.deliver(c)
			return
		}
		l.drop(c, err)
	case <-ctx.Done():
		l.drop(c, context.Cause(ctx))
	}
}

// deliver queues a connection for Accept. It waits while the backlog is full, and closes the connection
// if the listener closes first.
func (l *Listener) deliver(c *Conn) {
	select {
	case l.ready <- c:
		l.accepted.Add(1)
	case <-l.ctx.Done():
		_ = c.Close()
	}
}

func (l *Listener) drop(c *Conn, cause error) {
	l.endpoint.log("a connection is closed, since shared memory is required", l.Addr().String(), c.peer, cause)
	_ = c.Close()
}

// answer is the server's side of an upgrade. The request holds a secret, whose digest is the name of
// the client's first socket, and so proves which connection is the client's own. That connection
// then runs the handshake. If it will not even begin, the socket is still ours, and we say why.
func (l *Listener) answer(sock *net.UnixConn) {
	ctx, cancel := context.WithTimeoutCause(l.ctx, handshakeTimeout, errTimeout)
	defer cancel()
	stop := interrupt.ByClosing(ctx, sock)
	secret, theirs, err := readRequest(sock)
	stop()
	l.mu.Lock()
	c := l.clients[clientName(clientPrefix, secret)]
	l.mu.Unlock()
	if err == nil && c == nil {
		err = errors.New("the server has no such connection")
	}
	if err != nil {
		l.turnAway(sock, err)
		return
	}
	defer l.handshakes.Add(-1)
	var taken bool
	err = c.upgrade(ctx, l.required, func(ctx context.Context) (*stream, error) {
		taken = true
		return l.endpoint.handshake(ctx, sock, false, func() (string, error) { return l.endpoint.choose(theirs) })
	})
	if !taken {
		refuse(sock, err)
		_ = sock.Close()
	}
	select {
	case c.upgraded <- err:
	default:
	}
}

// turnAway refuses a request for an upgrade that no connection has taken, and counts its handshake off.
func (l *Listener) turnAway(sock *net.UnixConn, cause error) {
	peer, _ := credentials(sock) // they are only for the log
	l.endpoint.log("a handshake has failed", l.Addr().String(), peer, cause)
	l.failures.Add(1)
	l.handshakes.Add(-1)
	refuse(sock, cause)
	_ = sock.Close()
}

// forget is told of each connection that closes.
func (l *Listener) forget(c *Conn, shared bool) {
	l.open.Add(-1)
	if shared {
		l.shared.Add(-1)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.clients, c.clientName)
}

// Accept returns the next client's [*Conn].
func (l *Listener) Accept() (net.Conn, error) {
	select {
	case c := <-l.ready:
		return c, nil
	case <-l.ctx.Done():
		return nil, l.wrap("accept", net.ErrClosed)
	}
}

// Addr returns the address that Listen was given.
func (l *Listener) Addr() net.Addr { return l.socket.Addr() }

// Close stops listening and removes the socket file. Connections that Accept has returned stay
// open, but can no longer move to shared memory. A second Close returns [net.ErrClosed], once the
// first has finished.
func (l *Listener) Close() error {
	err := net.ErrClosed
	l.closing.Do(func() { err = l.close() })
	return l.wrap("close", err)
}

func (l *Listener) close() error {
	l.cancel()
	err := l.socket.Close()
	if l.beacon != nil {
		err = errors.Join(err, l.beacon.Close())
	}
	l.workers.Wait()
	for {
		select {
		case c := <-l.ready:
			_ = c.Close()
		default:
			return err
		}
	}
}

func (l *Listener) wrap(op string, err error) error {
	if err == nil {
		return nil
	}
	return &net.OpError{Op: op, Net: "netconn", Addr: l.Addr(), Err: err}
}

// ListenerStats is a snapshot of a listener's counters.
type ListenerStats struct {
	// Accepted counts the connections so far, and Plain the clients that did not use this package.
	Accepted, Plain uint64
	// Open is the number of connections that have not been closed, and Shared those of them that use
	// shared memory.
	Open, Shared int
	// Fallbacks counts the times that a connection could not have the shared memory that it asked
	// for. FailedHandshakes counts the requests that were malformed, late or for no connection.
	Fallbacks, FailedHandshakes uint64
	// MappedBytes is what all of this process's connections count against netconn_memory_limit.
	MappedBytes int64

	_ struct{}
}

// Stats returns the counters so far. It works after Close too.
func (l *Listener) Stats() ListenerStats {
	return ListenerStats{
		Accepted: l.accepted.Load(), Plain: l.plain.Load(), Open: int(l.open.Load()), Shared: int(l.shared.Load()),
		Fallbacks: l.fallbacks.Load(), FailedHandshakes: l.failures.Load(), MappedBytes: mapped.Load(),
	}
}
