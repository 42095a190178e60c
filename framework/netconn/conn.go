package netconn

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gomca/gomca/framework/internal/unixsock"
)

// A Conn is what [Dial] and a listener's Accept return. It behaves as a
// [net.UnixConn] does, and its methods are safe from any number of goroutines.
// Bytes that Write has accepted are delivered even if this process then exits.
type Conn struct {
	in, out       atomic.Pointer[stream] // set when that direction has left the socket
	read, written atomic.Uint64

	sock          socket
	endpoint      *endpoint
	local, remote net.Addr
	peer          Credentials
	dialer        *dialer    // set if we are the client, and the server offers upgrades
	listener      *Listener  // set if we are the server
	upgraded      chan error // for a listener that requires shared memory
	clientName    string     // under which the listener knows us

	closing         sync.Once
	readMu, writeMu sync.Mutex // held for a call on the socket, and taken before mu

	mu                          sync.Mutex // guards what follows, and polling the stream until peerSwitched
	stream                      *stream
	upgrading                   bool
	abortUpgrade                context.CancelFunc
	peerReady, peerSwitched     bool
	fallback                    error // nil once peerReady
	rawUse, shut, closed        bool
	readDeadline, writeDeadline time.Time
}

// unnamed is the address of a client.
var unnamed = &net.UnixAddr{Name: "@", Net: "unix"}

// newConn takes over a socket.
func newConn(e *endpoint, sock *net.UnixConn, peerIsNetconn bool, local, remote net.Addr) (*Conn, error) {
	peer, err := credentials(sock)
	raw, rawErr := sock.SyscallConn()
	err = errors.Join(err, rawErr)
	if err != nil {
		return nil, errors.Join(err, sock.Close())
	}
	c := &Conn{sock: socket{UnixConn: sock, raw: raw}, endpoint: e, local: local, remote: remote, peer: peer, fallback: errQuiet}
	if !peerIsNetconn {
		c.fallback = errPlainPeer
	}
	return c, nil
}

// Credentials say who a process is, as the kernel saw it when it connected or
// listened. PID is 0 if the process is in a namespace that we cannot see.
type Credentials struct {
	PID, UID, GID int

	_ struct{}
}

func credentials(sock *net.UnixConn) (Credentials, error) {
	peer, err := unixsock.PeerCredentials(sock)
	return Credentials{PID: peer.PID, UID: peer.UID, GID: peer.GID}, err
}

// wrap gives an error the form that a socket's has, with our own addresses.
func (c *Conn) wrap(op string, err error) error {
	if err == nil || err == io.EOF { //nolint:errorlint // as it was returned
		return err
	}
	if inner, ok := err.(*net.OpError); ok { //nolint:errorlint // the same
		err = inner.Err
	}
	return &net.OpError{Op: op, Net: "netconn", Source: c.local, Addr: c.remote, Err: err}
}

// Read returns [io.EOF] after the last byte of a peer that has closed or died.
func (c *Conn) Read(b []byte) (n int, err error) {
	s := c.in.Load()
	if s == nil {
		n, s, err = c.readSocket(b)
		if n > 0 && c.dialer != nil {
			c.noteTraffic(n)
		}
	}
	if s != nil {
		n, err = s.Read(b)
	}
	c.read.Add(uint64(n))
	return n, c.wrap("read", err)
}

// Write blocks until all of b is on its way. Concurrent Writes do not interleave.
func (c *Conn) Write(b []byte) (n int, err error) {
	s := c.out.Load()
	if s == nil {
		n, s, err = c.writeSocket(b)
		if n > 0 && c.dialer != nil {
			c.noteTraffic(n)
		}
	}
	if s != nil {
		n, err = s.Write(b)
	}
	c.written.Add(uint64(n))
	return n, c.wrap("write", err)
}

// CloseWrite makes the peer's Read return [io.EOF] after what has been written.
// It does not wait for the peer. Blocked and later Writes fail with EPIPE.
func (c *Conn) CloseWrite() error {
	c.mu.Lock()
	c.shut = true
	c.mu.Unlock()
	err := c.sock.CloseWrite()
	if s := c.out.Load(); s != nil {
		err = s.CloseWrite()
	}
	return c.wrap("close", err)
}

// Close ends the connection. Blocked calls return [net.ErrClosed]. So does a second Close, once the
// first has finished.
func (c *Conn) Close() error {
	err := net.ErrClosed
	c.closing.Do(func() { err = c.close() })
	return c.wrap("close", err)
}

func (c *Conn) close() error {
	c.mu.Lock()
	s, shared := c.stream, c.peerReady
	c.closed = true
	if c.upgrading {
		c.abortUpgrade()
	}
	c.mu.Unlock()
	if c.listener != nil {
		c.listener.forget(c, shared)
	}
	err := c.sock.Close()
	if s != nil {
		err = errors.Join(err, s.Close())
	}
	return err
}

// LocalAddr returns the socket's path at the listener's end, and "@" at the other.
func (c *Conn) LocalAddr() net.Addr { return c.local }

// RemoteAddr returns the peer's LocalAddr.
func (c *Conn) RemoteAddr() net.Addr { return c.remote }

func (c *Conn) address() string {
	if c.listener != nil {
		return c.local.String()
	}
	return c.remote.String()
}

// SetDeadline implements [net.Conn].
func (c *Conn) SetDeadline(t time.Time) error {
	if err := c.SetReadDeadline(t); err != nil {
		return err
	}
	return c.SetWriteDeadline(t)
}

// SetReadDeadline implements [net.Conn].
func (c *Conn) SetReadDeadline(t time.Time) error {
	if s := c.in.Load(); s != nil {
		return c.wrap("set", s.reader.setDeadline(t))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.readDeadline = t
	if c.stream != nil {
		_ = c.stream.reader.setDeadline(t) // if it is closed, so is the socket
	}
	return c.wrap("set", c.sock.SetReadDeadline(t))
}

// SetWriteDeadline implements [net.Conn].
func (c *Conn) SetWriteDeadline(t time.Time) error {
	if s := c.out.Load(); s != nil {
		return c.wrap("set", s.writer.setDeadline(t))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.writeDeadline = t
	if c.stream != nil {
		_ = c.stream.writer.setDeadline(t)
	}
	return c.wrap("set", c.sock.SetWriteDeadline(t))
}

// Transport names the component that carries the connection. If the name is "socket", fallback
// says why it is not shared memory. That can change to a component's name, and never back.
func (c *Conn) Transport() (name string, fallback error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pollLocked()
	if c.peerReady {
		return c.stream.name, nil
	}
	return "socket", c.fallback
}

// Peer returns the credentials of the other process.
func (c *Conn) Peer() Credentials { return c.peer }

// Stats is a snapshot of one connection's counters.
type Stats struct {
	// Transport and Fallback are the results of [Conn.Transport], as text.
	Transport, Fallback string
	// BytesRead and BytesWritten count what Read and Write have moved.
	BytesRead, BytesWritten uint64

	_ struct{}
}

// Stats returns the counters so far. It works after Close too.
func (c *Conn) Stats() Stats {
	name, fallback := c.Transport()
	stats := Stats{Transport: name, BytesRead: c.read.Load(), BytesWritten: c.written.Load()}
	if fallback != nil {
		stats.Fallback = fallback.Error()
	}
	return stats
}
