package tcp

import (
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/transport"
)

// A conn reads and writes its non-blocking sockets directly. Go's network poller
// comes in only when a side must sleep, through a watcher.
type conn struct {
	in, out descriptor
	receiver
	sender

	watcher *transport.Watcher
	closed  bool
}

// A descriptor is a socket that a watcher can wait for.
type descriptor struct {
	sock interface {
		syscall.Conn
		io.Closer
	}
	fd int // valid until Close, which runs beside no other call
}

// open takes over a socket.
func (d *descriptor) open(sock *net.TCPConn) error {
	d.sock = sock
	if quiet, ok := leaveNetworkPoller(sock); ok {
		d.sock = quiet
	}
	raw, err := d.sock.SyscallConn()
	if err != nil {
		return err
	}
	return raw.Control(func(fd uintptr) { d.fd = int(fd) })
}

// newConn takes over two sockets.
func newConn(in, out *net.TCPConn) (transport.Conn, error) {
	c := &conn{}
	err := errors.Join(c.in.open(in), c.out.open(out))
	if err == nil {
		c.watcher, err = transport.NewWatcher(c.in.sock, c.out.sock, transport.WatcherHooks{Buffered: c.buffered, Drain: c.drain})
	}
	if err != nil {
		return nil, errors.Join(err, c.in.sock.Close(), c.out.sock.Close())
	}
	tune(c.in.fd, c.out.fd)
	return c, nil
}

func (c *conn) Limits() transport.Limits {
	return transport.Limits{MaxFrame: maxFrame, ShortFrame: shortFrame}
}

func gone(cause error) error { return fmt.Errorf("tcp: %w: %w", transport.ErrGone, cause) }

func again(err error) bool { return errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR) }

func (c *conn) Arm(e transport.Events, wake func()) (ready bool) {
	if e&transport.Readable != 0 && !c.closed {
		c.discardPeeked()
	}
	return c.watcher.Arm(e, wake)
}

func (c *conn) Close() error {
	if c.closed {
		return nil
	}
	c.closed, c.readErr = true, transport.ErrClosed
	err := errors.Join(c.in.sock.Close(), c.out.sock.Close())
	c.watcher.Stop()
	if errors.Is(err, net.ErrClosed) {
		return nil
	}
	return err
}
