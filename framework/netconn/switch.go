package netconn

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"

	"github.com/gomca/gomca/framework/internal/progress"
	"github.com/gomca/gomca/framework/transport"
)

// Once an end has shared memory it sends frameReady there. When a writer has seen the peer's, it
// sends frameSwitch and never writes to the socket again:
//
//	socket    data data data
//	ring                Ready ... Switch data data data
//
// A write to a Unix socket is complete when it returns. So a reader that has seen frameSwitch takes
// what is left in the socket without waiting, and then goes on in the ring. Until then it waits for
// both: a frame interrupts its read of the socket.

var (
	errPlainPeer = errors.New("the other end does not use netconn")
	errQuiet     = errors.New("the connection has not been busy enough for shared memory to pay")
	errRawUse    = errors.New("the program reads or writes the socket through SyscallConn")
	errTimeout   = fmt.Errorf("the other end has not finished the handshake in %v: %w", handshakeTimeout, context.DeadlineExceeded)
)

// upgrade gives the connection the stream that connect makes, or records why not.
func (c *Conn) upgrade(ctx context.Context, await bool, connect func(context.Context) (*stream, error)) error {
	ctx, cancel := context.WithTimeoutCause(ctx, handshakeTimeout, errTimeout)
	defer cancel()
	c.mu.Lock()
	err := c.upgradableLocked()
	if err == nil && c.upgrading {
		err = errors.New("an upgrade is under way")
	}
	if err != nil {
		c.mu.Unlock()
		return err
	}
	c.upgrading, c.abortUpgrade = true, cancel
	c.mu.Unlock()

	s, err := connect(ctx)

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.upgrading = false; err == nil {
		err = c.adoptLocked(s)
	}
	if err == nil && await {
		err = c.awaitReadyLocked(ctx)
	}
	if err != nil {
		c.fallBackLocked(err)
	}
	return err
}

func (c *Conn) upgradableLocked() error {
	c.pollLocked()
	switch {
	case c.closed:
		return net.ErrClosed
	case c.rawUse:
		return errRawUse
	case c.stream != nil:
		return errors.New("the connection has shared memory already")
	}
	return nil
}

func (c *Conn) fallBackLocked(cause error) {
	if c.fallback = cause; !c.closed {
		c.endpoint.log("a connection stays on its socket", c.address(), c.peer, cause)
		if c.listener != nil {
			c.listener.fallbacks.Add(1)
		}
	}
}

func (c *Conn) adoptLocked(s *stream) error {
	err := c.upgradableLocked()
	if err == nil {
		err = s.sendControl(frameReady)
	}
	if err != nil {
		_ = s.Close()
		return err
	}
	_, _ = s.reader.setDeadline(c.readDeadline), s.writer.setDeadline(c.writeDeadline) // it is open
	c.stream = s
	c.sock.interrupt() // so that a blocked reader starts to watch the stream
	return nil
}

// awaitReadyLocked is for a connection that the program does not have yet.
func (c *Conn) awaitReadyLocked(ctx context.Context) error {
	woken := progress.NewSignal()
	for c.pollLocked(); !c.peerReady; c.pollLocked() {
		if c.stream == nil {
			return c.fallback
		}
		if c.stream.conn.Arm(transport.Readable, woken.Notify) {
			continue
		}
		c.mu.Unlock()
		notified := woken.Await(ctx.Done())
		if c.mu.Lock(); !notified {
			return context.Cause(ctx)
		}
	}
	return nil
}

// pollLocked handles the frames that come before the peer's data. It reports whether more may come.
func (c *Conn) pollLocked() (expecting bool) {
	for c.stream != nil && !c.peerSwitched && !c.closed {
		h, _, ok, err := c.stream.conn.Poll()
		if ok {
			c.stream.conn.Release()
		}
		switch {
		case err == nil && !ok:
			return true
		case ok && h.A == frameReady && !c.peerReady:
			if c.peerReady, c.fallback = true, nil; c.listener != nil {
				c.listener.shared.Add(1)
			}
		case ok && h.A == frameSwitch && c.peerReady:
			c.peerSwitched = true
		case c.peerReady:
			return false // it has gone, or is corrupt, and all its bytes are in the socket
		default:
			s := c.stream
			c.stream = nil
			c.fallBackLocked(errors.Join(errors.New("the other end gave up shared memory"), err, s.Close()))
		}
	}
	return false
}

// readSocket is Read until the peer has switched and the socket is empty. It then returns the stream.
func (c *Conn) readSocket(b []byte) (n int, next *stream, err error) {
	c.readMu.Lock()
	defer c.readMu.Unlock()
	var ended error
	for {
		c.mu.Lock()
		c.sock.resume()
		ready := c.pollLocked() && ended == nil && c.stream.conn.Arm(transport.Readable, c.sock.interrupt)
		s, switched, closed := c.stream, c.peerSwitched, c.closed
		c.mu.Unlock()
		switch {
		case closed:
			// The ring is no longer polled, so the socket's end need not be the end of the peer's bytes.
			return 0, nil, net.ErrClosed
		case switched:
			if err := s.reader.check(); err != nil || len(b) == 0 {
				return 0, nil, err
			}
			if c.in.Load() == nil {
				n, err = c.sock.readWithoutWaiting(b)
			}
			if n > 0 || err != nil {
				return n, nil, err
			}
			c.in.Store(s)
			return 0, s, nil
		case ended != nil:
			return 0, nil, ended
		case ready:
			continue
		}
		switch n, err = c.sock.Read(b); {
		case errors.Is(err, errInterrupted):
		case errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET):
			ended = err // unless the peer has switched just before
		default:
			return n, nil, err
		}
	}
}

// writeSocket is Write until the peer is ready. It then switches, and returns the stream.
func (c *Conn) writeSocket(b []byte) (n int, next *stream, err error) {
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	c.mu.Lock()
	c.pollLocked()
	if c.out.Load() == nil && c.peerReady && !c.shut && !c.closed && c.stream.sendControl(frameSwitch) == nil {
		c.out.Store(c.stream)
	}
	c.mu.Unlock()
	if s := c.out.Load(); s != nil {
		return 0, s, nil
	}
	n, err = c.sock.Write(b)
	return n, nil, err
}
