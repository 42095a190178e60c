package netconn

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/gomca/gomca/framework/internal/interrupt"
	"github.com/gomca/gomca/framework/internal/unixsock"
)

// handshakeTimeout bounds the making of a connection, once the socket has one.
const handshakeTimeout = 30 * time.Second

// A Conn is what [Dial] and a listener's Accept return. It behaves as a
// [net.UnixConn] does, and its methods are safe from any number of goroutines.
// Bytes that Write has accepted are delivered even if this process then exits.
type Conn struct {
	carrier       carrier
	local, remote net.Addr
	peer          Credentials
	transport     string
	fallback      error
}

// A carrier is a stream or a socket.
type carrier interface {
	io.ReadWriteCloser
	CloseWrite() error
	SetReadDeadline(time.Time) error
	SetWriteDeadline(time.Time) error
}

// Credentials say who a process is, as the kernel saw it when it connected or
// listened. PID is 0 if the process is in a namespace that we cannot see.
type Credentials struct {
	PID, UID, GID int

	_ struct{}
}

// Dial connects to a listener of this package. The address is a socket path,
// with or without unix://. The context covers only the dial.
func Dial(ctx context.Context, address string, opts ...Option) (net.Conn, error) {
	path := socketPath(address)
	c, err := dial(ctx, path, opts)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: "netconn", Addr: &net.UnixAddr{Name: path, Net: "unix"}, Err: err}
	}
	return c, nil
}

func dial(ctx context.Context, path string, opts []Option) (*Conn, error) {
	e, err := newEndpoint(opts)
	if err != nil {
		return nil, err
	}
	defer e.close()
	sock, err := unixsock.Dial(ctx, path)
	if err != nil {
		return nil, err
	}
	return e.connect(ctx, sock, true, &net.UnixAddr{Name: "@", Net: "unix"}, &net.UnixAddr{Name: path, Net: "unix"})
}

var errSilent = fmt.Errorf("the other end has not finished the handshake in %v: both must use netconn: %w",
	handshakeTimeout, context.DeadlineExceeded)

// connect runs the handshake on a socket, which it takes over.
func (e *endpoint) connect(ctx context.Context, sock *net.UnixConn, dialer bool, local, remote net.Addr) (*Conn, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, handshakeTimeout, errSilent)
	defer cancel()
	h := negotiation{endpoint: e, sock: sock, dialer: dialer, watch: func(c io.Closer) func() bool {
		return interrupt.ByClosing(ctx, c)
	}}
	peer, err := unixsock.PeerCredentials(sock)
	if err != nil {
		return nil, errors.Join(err, sock.Close())
	}
	stop := h.watch(sock)
	conn, name, fallback, err := h.run()
	if stop(); ctx.Err() != nil {
		err = context.Cause(ctx)
	} else if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = fmt.Errorf("the other end hung up in the handshake; does it use netconn? (%w)", err)
	}
	if err != nil || conn != nil {
		_ = sock.Close()
	}
	if err != nil {
		if conn != nil {
			_ = conn.Close()
		}
		return nil, err
	}
	c := &Conn{
		carrier: &socket{UnixConn: sock}, local: local, remote: remote, transport: "socket", fallback: fallback,
		peer: Credentials{PID: peer.PID, UID: peer.UID, GID: peer.GID},
	}
	if conn != nil {
		c.carrier, c.transport = newStream(conn, e.set), name
	}
	return c, nil
}

// wrap gives a stream's error the form that a socket's has.
func (c *Conn) wrap(op string, err error) error {
	if _, wrapped := err.(*net.OpError); err == nil || err == io.EOF || wrapped { //nolint:errorlint // as they were returned
		return err
	}
	return &net.OpError{Op: op, Net: "netconn", Source: c.local, Addr: c.remote, Err: err}
}

// Read returns [io.EOF] after the last byte of a peer that has closed or died.
func (c *Conn) Read(b []byte) (int, error) {
	n, err := c.carrier.Read(b)
	return n, c.wrap("read", err)
}

// Write blocks until all of b is on its way. Concurrent Writes do not interleave.
func (c *Conn) Write(b []byte) (int, error) {
	n, err := c.carrier.Write(b)
	return n, c.wrap("write", err)
}

// CloseWrite makes the peer's Read return [io.EOF] after what has been written.
// It does not wait for the peer. Blocked and later Writes fail with EPIPE.
func (c *Conn) CloseWrite() error { return c.wrap("close", c.carrier.CloseWrite()) }

// Close ends the connection. Blocked calls return [net.ErrClosed].
func (c *Conn) Close() error { return c.wrap("close", c.carrier.Close()) }

// LocalAddr returns the socket's path at the listener's end, and "@" at the other.
func (c *Conn) LocalAddr() net.Addr { return c.local }

// RemoteAddr returns the peer's LocalAddr.
func (c *Conn) RemoteAddr() net.Addr { return c.remote }

// SetDeadline implements [net.Conn].
func (c *Conn) SetDeadline(t time.Time) error {
	if err := c.SetReadDeadline(t); err != nil {
		return err
	}
	return c.SetWriteDeadline(t)
}

// SetReadDeadline implements [net.Conn].
func (c *Conn) SetReadDeadline(t time.Time) error { return c.wrap("set", c.carrier.SetReadDeadline(t)) }

// SetWriteDeadline implements [net.Conn].
func (c *Conn) SetWriteDeadline(t time.Time) error {
	return c.wrap("set", c.carrier.SetWriteDeadline(t))
}

// Transport names the component that carries the connection. If the name is
// "socket", fallback says why shared memory could not be used.
func (c *Conn) Transport() (name string, fallback error) { return c.transport, c.fallback }

// Peer returns the credentials of the other process.
func (c *Conn) Peer() Credentials { return c.peer }
