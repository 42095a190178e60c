package tcp

import (
	"bytes"
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/framework/transport/netsock"
)

// gatherMax is the longest payload that is cheaper to copy behind its head than
// to write from where it is.
const gatherMax = 2 << 10

var validTrailer, voidTrailer = []byte{trailerValid}, []byte{trailerVoid}

type sender struct {
	head []byte

	// mu guards what follows, which the watcher writes out when the socket has
	// taken only part of a frame.
	mu       sync.Mutex
	cut      []byte // a copy of that frame's head and payload, or of their end
	rest     []byte // what is left to write of it
	pending  bool   // it is a short frame, and still lacks its trailer
	writeErr error
}

// Send first writes the rest of a frame that the socket took only in part. If that was a short frame, its
// Send returned ErrFull and its trailer is still to come. When this call repeats that frame, a valid trailer
// completes it. Otherwise a void one cancels it, and the new frame follows.
func (c *conn) Send(h transport.Header, p []byte) error {
	switch {
	case c.closed:
		return transport.ErrClosed
	case len(p) > maxFrame:
		return fmt.Errorf("tcp: a frame of %d bytes is over the limit of %d", len(p), maxFrame)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	finished := c.finishFrame()
	if !finished {
		return transport.ErrFull
	}
	if c.writeErr != nil {
		return c.writeErr
	}
	c.head = appendHead(c.head[:0], h, len(p))
	if c.pending {
		same, trailer := bytes.Equal(c.cut[:headSize], c.head) && bytes.Equal(c.cut[headSize:], p), voidTrailer
		if same {
			trailer = validTrailer
		}
		if _, err := c.write(trailer, nil, nil); err != nil {
			return err
		}
		c.pending = false
		if same {
			return nil
		}
	}
	return c.writeFrame(p)
}

func (c *conn) write(head, payload, trailer []byte) (int, error) {
	n, err := writeAll(c.out.fd, head, payload, trailer)
	switch {
	case again(err):
		return 0, transport.ErrFull
	case err != nil:
		c.writeErr = gone(err)
	}
	return n, c.writeErr
}

// writeFrame writes a payload after c.head.
func (c *conn) writeFrame(p []byte) (err error) {
	short, size := len(p) <= shortFrame, headSize+len(p)
	var n int
	switch {
	case len(p) <= gatherMax:
		c.head = append(append(c.head, p...), trailerValid)
		n, err = c.write(c.head, nil, nil)
	case short:
		n, err = c.write(c.head, p, validTrailer)
	default:
		n, err = c.write(c.head, p, nil)
	}
	if err != nil || n > size || n == size && !short {
		return err
	}
	defer c.watcher.Finish()
	if short {
		c.cut = append(append(c.cut[:0], c.head[:headSize]...), p...)
		c.rest, c.pending = c.cut[n:], true
		return transport.ErrFull
	}
	c.cut = append(append(c.cut[:0], c.head[min(n, headSize):]...), p[max(0, n-headSize):]...)
	c.rest = c.cut
	return nil
}

// finishFrame writes what it can of a frame that was cut, and reports whether
// nothing is left of it.
func (c *conn) finishFrame() bool {
	for len(c.rest) > 0 {
		n, err := writeAll(c.out.fd, c.rest, nil, nil)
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

func (c *conn) drain() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.finishFrame()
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
		case whole && unacknowledged(c.out.fd) == 0:
			return nil
		case netsock.Ready(c.out.fd, 0): // it has been reset
			return gone(unix.ECONNRESET)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
