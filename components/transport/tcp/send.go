package tcp

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/transport"
)

// gatherMax is the longest payload that is cheaper to copy behind its head than
// to write from where it is.
const gatherMax = 2 << 10

type sender struct {
	head []byte

	// mu guards what follows, which the watcher writes out when the socket has
	// taken only part of a frame.
	mu       sync.Mutex
	rest     []byte
	spare    []byte // the memory of rest
	writeErr error
}

func (c *conn) Send(h transport.Header, p []byte) error {
	switch {
	case c.closed:
		return transport.ErrClosed
	case len(p) > maxFrame:
		return fmt.Errorf("tcp: a frame of %d bytes is over the limit of %d", len(p), maxFrame)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.finishFrame() {
		return transport.ErrFull
	}
	if c.writeErr != nil {
		return c.writeErr
	}
	if c.head = appendHead(c.head[:0], h, len(p)); len(p) <= gatherMax {
		c.head, p = append(c.head, p...), nil
	}
	n, err := writeTwo(c.fd, c.head, p)
	switch {
	case err == nil && n == len(c.head)+len(p):
		return nil
	case again(err):
		return transport.ErrFull
	case err != nil:
		c.writeErr = gone(err)
		return c.writeErr
	}
	c.spare = append(append(c.spare[:0], c.head[min(n, len(c.head)):]...), p[max(0, n-len(c.head)):]...)
	c.rest = c.spare
	c.watch(&c.writable, nil)
	return nil
}

// finishFrame writes what it can of a frame that was cut, and reports whether
// nothing is left of it.
func (c *conn) finishFrame() bool {
	for len(c.rest) > 0 {
		n, err := writeTwo(c.fd, c.rest, nil)
		switch {
		case again(err):
			return false
		case err != nil:
			c.rest, c.writeErr = nil, gone(err)
		default:
			c.rest = c.rest[n:]
		}
	}
	return true
}

func (c *conn) hasRoom(fd uintptr) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.finishFrame() && has(fd, unix.POLLOUT)
}

// Flush waits until the peer's host has acknowledged every byte. No event tells
// that, so it looks at growing intervals.
func (c *conn) Flush(ctx context.Context) error {
	if c.closed {
		return transport.ErrClosed
	}
	for pause := 50 * time.Microsecond; ; pause = min(2*pause, 10*time.Millisecond) {
		c.mu.Lock()
		whole, err := c.finishFrame(), c.writeErr
		c.mu.Unlock()
		switch {
		case err != nil:
			return err
		case whole && unacknowledged(c.fd) == 0:
			return nil
		case has(uintptr(c.fd), 0): // it has been reset
			return gone(unix.ECONNRESET)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
