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

// upgrade gives the connection the stream that connect makes, or records why not. Connect runs
// without the lock, so Reads and Writes go on over the socket meanwhile, and Close may cancel it.
// With await set, upgrade returns only once the peer has said that it is ready too.
func (c *Conn) upgrade(ctx context.Context, await bool, connect func(context.Context) (*stream, error)) error {
	ctx, cancel := context.WithTimeoutCause(ctx, handshakeTimeout, errTimeout)
	defer cancel()
	c.mu.Lock()
	err := c.checkUpgradeLocked()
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
	c.upgrading = false
	if err == nil {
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

// checkUpgradeLocked handles any frames that have come, and returns why the connection cannot
// take a new stream, or nil.
func (c *Conn) checkUpgradeLocked() error {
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

// fallBackLocked records why the connection stays on its socket.
func (c *Conn) fallBackLocked(cause error) {
	c.fallback = cause
	if !c.closed {
		c.endpoint.log("a connection stays on its socket", c.address(), c.peer, cause)
		if c.listener != nil {
			c.listener.fallbacks.Add(1)
		}
	}
}

// adoptLocked makes s the connection's stream and tells the peer that we are ready, or closes s.
func (c *Conn) adoptLocked(s *stream) error {
	err := c.checkUpgradeLocked()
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

// awaitReadyLocked waits for the peer's frameReady, and gives the lock up while it sleeps. It arms
// the stream as its receiver, so it is only for a connection that the program does not have yet.
func (c *Conn) awaitReadyLocked(ctx context.Context) error {
	woken := progress.NewSignal()
	for {
		c.pollLocked()
		switch {
		case c.peerReady:
			return nil
		case c.stream == nil:
			return c.fallback
		}
		arrived := c.stream.conn.Arm(transport.Readable, woken.Notify)
		if arrived {
			continue
		}
		c.mu.Unlock()
		notified := woken.Await(ctx.Done())
		c.mu.Lock()
		if !notified {
			return context.Cause(ctx)
		}
	}
}

// pollLocked handles the frames that come before the peer's data: frameReady, and then frameSwitch.
// It reports whether more of them may come.
//
// Anything else, the stream's end included, means that the peer will never switch. Before its
// frameReady we cannot have switched either, so the stream is closed and the connection falls back.
// After it our own bytes may be in the stream, which therefore stays.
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
			c.peerReady, c.fallback = true, nil
			if c.listener != nil {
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

// readSocket is Read for as long as the peer's bytes may be in the socket. Once the peer has
// switched and the socket is empty, it returns no bytes but the stream, in which to go on.
//
// It must wait for two things at once: bytes in the socket, and frameSwitch in the stream. So each
// round arms the stream to interrupt the socket, and then blocks in the socket's Read. The last
// interruption is cleared before the stream is polled, so that a later one is never lost.
//
// The socket's end is believed only after one more round, since the peer may have switched,
// written and closed while we were blocked.
func (c *Conn) readSocket(b []byte) (n int, next *stream, err error) {
	c.readMu.Lock()
	defer c.readMu.Unlock()
	var ended error
	for {
		c.mu.Lock()
		c.sock.resume()
		expecting, arrived := c.pollLocked(), false
		if expecting && ended == nil {
			arrived = c.stream.conn.Arm(transport.Readable, c.sock.interrupt)
		}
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
		case arrived:
			continue
		}
		n, err = c.sock.Read(b)
		switch {
		case errors.Is(err, errInterrupted):
		case errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET):
			ended = err // unless the peer has switched just before
		default:
			return n, nil, err
		}
	}
}

// writeSocket is Write until the peer is ready. It then sends frameSwitch, and returns the stream
// with nothing written. It holds writeMu throughout, so every earlier Write is wholly in the socket
// by then. If frameSwitch cannot be sent, the bytes go to the socket and the next Write tries again.
func (c *Conn) writeSocket(b []byte) (n int, next *stream, err error) {
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	c.mu.Lock()
	c.pollLocked()
	if c.out.Load() == nil && c.peerReady && !c.shut && !c.closed {
		if err := c.stream.sendControl(frameSwitch); err == nil {
			c.out.Store(c.stream)
		}
	}
	c.mu.Unlock()
	if s := c.out.Load(); s != nil {
		return 0, s, nil
	}
	n, err = c.sock.Write(b)
	return n, nil, err
}
