package self

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/gomca/gomca/framework/shm"
	"github.com/gomca/gomca/framework/transport"
)

type conn struct {
	out    *shm.Producer
	in     *shm.Consumer
	peer   *conn
	limits transport.Limits
	closed atomic.Bool

	readable, writable alarm
}

// An alarm holds the function to call, once, when an event happens.
type alarm struct {
	armed atomic.Bool
	wake  atomic.Value // of func(); unlike a Pointer, it takes one without allocating
}

func (a *alarm) set(wake func()) {
	a.wake.Store(wake)
	a.armed.Store(true)
}

func (a *alarm) ring() {
	if a.armed.Load() && a.armed.Swap(false) {
		a.wake.Load().(func())()
	}
}

func newPair(capacity int) (a, b *conn) {
	ab, ba := make([]byte, shm.RingSize(capacity)), make([]byte, shm.RingSize(capacity))
	limits := transport.Limits{MaxFrame: shm.MaxPayload(capacity)}
	a = &conn{out: shm.NewProducer(ab), in: shm.NewConsumer(ba), limits: limits}
	b = &conn{out: shm.NewProducer(ba), in: shm.NewConsumer(ab), limits: limits, peer: a}
	a.peer = b
	return a, b
}

func (c *conn) Limits() transport.Limits { return c.limits }

func (c *conn) Send(h transport.Header, p []byte) error {
	switch {
	case c.closed.Load():
		return transport.ErrClosed
	case c.peer.closed.Load():
		return transport.ErrGone
	case len(p) > c.limits.MaxFrame:
		return fmt.Errorf("self: a frame of %d bytes is over the limit of %d", len(p), c.limits.MaxFrame)
	case !c.out.Write(h, p):
		return transport.ErrFull
	}
	c.peer.readable.ring()
	return nil
}

func (c *conn) Poll() (transport.Header, []byte, bool, error) {
	if c.closed.Load() {
		return transport.Header{}, nil, false, transport.ErrClosed
	}
	gone := c.peer.closed.Load() // before the ring, so that its last frame is not missed
	h, p, ok, err := c.in.Read()
	if !ok && gone {
		err = transport.ErrGone
	}
	return h, p, ok, err
}

func (c *conn) Release() {
	if c.in.Release() {
		c.peer.writable.ring()
	}
}

func (c *conn) Arm(e transport.Events, wake func()) (ready bool) {
	if e&transport.Readable != 0 {
		c.readable.set(wake)
		ready = c.in.Ready()
	}
	if e&transport.Writable != 0 {
		c.writable.set(wake)
		ready = ready || c.out.Ready()
	}
	return ready || c.closed.Load() || c.peer.closed.Load()
}

func (c *conn) Flush(context.Context) error { return nil }

func (c *conn) Close() error {
	c.closed.Store(true)
	c.peer.readable.ring()
	c.peer.writable.ring()
	return nil
}
