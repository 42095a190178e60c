package netconn

import (
	"context"
	"net"
	"sync"

	"github.com/gomca/gomca/framework/internal/accept"
	"github.com/gomca/gomca/framework/internal/unixsock"
)

const (
	// maxHandshakes bounds the clients that have not finished the handshake. The
	// oldest makes way for a new one, so silent clients cannot shut others out.
	maxHandshakes = 1024
	// backlog is how many finished connections may wait for Accept before new
	// clients are left in the kernel's queue.
	backlog = 1024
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
	addr     net.Addr
	acceptor *accept.Acceptor[*Conn]
	closing  sync.Once
}

func listen(path string, opts []Option) (*listener, error) {
	e, err := newEndpoint(opts)
	if err != nil {
		return nil, err
	}
	var socket *unixsock.Listener
	if e.mode != nil {
		socket, err = unixsock.ListenMode(path, *e.mode)
	} else {
		socket, err = unixsock.Listen(path)
	}
	if err != nil {
		e.close()
		return nil, err
	}
	l := &listener{endpoint: e, addr: socket.Addr()}
	l.acceptor = accept.Start(socket, accept.Config[*Conn]{
		Handshake: func(ctx context.Context, sock net.Conn, _ func()) (*Conn, error) {
			return e.connect(ctx, sock.(*net.UnixConn), false, l.addr, &net.UnixAddr{Name: "@", Net: "unix"})
		},
		Discard: func(c *Conn) { _ = c.Close() },
		Timeout: handshakeTimeout, Limit: maxHandshakes, Backlog: maxHandshakes + backlog,
	})
	return l, nil
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case c := <-l.acceptor.Results():
		return c, nil
	case <-l.acceptor.Closed():
		return nil, l.wrap("accept", net.ErrClosed)
	}
}

func (l *listener) Addr() net.Addr { return l.addr }

func (l *listener) Close() error {
	err := net.ErrClosed
	l.closing.Do(func() {
		err = l.acceptor.Close()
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
