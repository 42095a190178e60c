package tcp

import (
	"errors"
	"fmt"
	"net"
	"sync"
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

	readable, writable watcher
	watching           sync.WaitGroup
	closed             bool
}

type descriptor struct {
	sock *net.TCPConn
	raw  syscall.RawConn
	fd   int // valid until Close, which runs beside no other call
}

func (d *descriptor) open(sock *net.TCPConn) (err error) {
	d.sock = sock
	if d.raw, err = sock.SyscallConn(); err != nil {
		return err
	}
	return d.raw.Control(func(fd uintptr) { d.fd = int(fd) })
}

// newConn takes over two sockets.
func newConn(in, out *net.TCPConn) (transport.Conn, error) {
	c := &conn{}
	if err := errors.Join(c.in.open(in), c.out.open(out)); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	tune(c.in.fd, c.out.fd)
	hasRoom := c.hasRoom
	c.readable.await = func() { _ = c.in.raw.Read(hasInput) }
	c.writable.await = func() { _ = c.out.raw.Write(hasRoom) }
	return c, nil
}

func (c *conn) Limits() transport.Limits {
	return transport.Limits{MaxFrame: maxFrame, ShortFrame: shortFrame}
}

func gone(cause error) error { return fmt.Errorf("tcp: %w: %w", transport.ErrGone, cause) }

func again(err error) bool { return errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR) }

// A watcher is a goroutine that waits for an event whenever it is asked to.
type watcher struct {
	asked chan struct{} // nil until the goroutine is needed
	await func()

	mu   sync.Mutex
	wake func()
}

// watch has the watcher await its event, and then call wake or, if that is nil,
// whichever it has.
func (c *conn) watch(w *watcher, wake func()) {
	if w.asked == nil {
		w.asked = make(chan struct{}, 1)
		c.watching.Go(w.run)
	}
	if wake != nil {
		w.mu.Lock()
		w.wake = wake
		w.mu.Unlock()
	}
	select {
	case w.asked <- struct{}{}:
	default:
	}
}

func (w *watcher) run() {
	for range w.asked {
		w.await()
		w.mu.Lock()
		wake := w.wake
		w.wake = nil
		w.mu.Unlock()
		if wake != nil {
			wake()
		}
	}
}

// has reports whether the socket is ready for an event, or has failed.
func has(fd uintptr, event int16) bool {
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: event}}, 0)
		if !errors.Is(err, unix.EINTR) {
			return n != 0
		}
	}
}

func hasInput(fd uintptr) bool { return has(fd, unix.POLLIN) }

func (c *conn) Arm(e transport.Events, wake func()) (ready bool) {
	if c.closed || e&transport.Readable != 0 && c.buffered() {
		return true
	}
	// The watchers look at the socket before they sleep, so nothing is missed.
	if e&transport.Readable != 0 {
		c.discardPeeked()
		c.watch(&c.readable, wake)
	}
	if e&transport.Writable != 0 {
		c.watch(&c.writable, wake)
	}
	return false
}

func (c *conn) Close() error {
	if c.closed {
		return nil
	}
	c.closed, c.readErr = true, transport.ErrClosed
	err := errors.Join(c.in.sock.Close(), c.out.sock.Close())
	for _, w := range [...]*watcher{&c.readable, &c.writable} {
		if w.asked != nil {
			close(w.asked)
		}
	}
	c.watching.Wait()
	if errors.Is(err, net.ErrClosed) {
		return nil
	}
	return err
}
