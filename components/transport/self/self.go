// Package self is the transport by which a rank sends to itself. It is always
// selected, and runs on every system. Import it for its side effect, or through
// components/all.
//
// A connection is two rings of package shm in ordinary memory, one each way, of
// transport_self_ring_size bytes. It has no socket and no goroutine: the side that
// publishes a frame, or makes room, calls the other's wake itself. It is the
// shortest complete transport, and so the one to read first.
package self

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"

	"github.com/gomca/gomca/framework/shm"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/params"
)

var ringSize = params.Size("transport_self_ring_size", 64<<10, 4<<10, 1<<30,
	"the size of the ring that carries a rank's messages to itself")

func init() {
	transport.Register(transport.Component{
		Name:     "self",
		Priority: 100,
		Help:     "a rank to itself, through a ring in private memory",
		Params:   []params.Decl{ringSize},
		New:      open,
	})
}

type endpoint struct {
	addr     []byte
	capacity int

	mu      sync.Mutex
	backlog []*shm.Conn   // dialled and not yet accepted
	changed chan struct{} // closed and replaced when backlog or closed changes
	closed  bool
}

func open(env transport.Env) (transport.Transport, error) {
	return &endpoint{
		addr:     []byte(rand.Text()),
		capacity: ringSize.Get(env.Params) &^ 63,
		changed:  make(chan struct{}),
	}, nil
}

func (e *endpoint) Addr() []byte { return e.addr }

func (e *endpoint) Reaches(addr []byte) bool { return bytes.Equal(addr, e.addr) }

func (e *endpoint) Dial(ctx context.Context, addr []byte) (transport.Conn, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if !e.Reaches(addr) {
		return nil, errors.New("self: reaches only its own address")
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closed {
		return nil, fmt.Errorf("self: %w: %w", transport.ErrGone, transport.ErrClosed)
	}
	near, far := shm.NewPipe("self", e.capacity)
	e.backlog = append(e.backlog, far)
	e.signal()
	return near, nil
}

func (e *endpoint) Accept(ctx context.Context) (transport.Conn, error) {
	for {
		c, changed, err := e.take()
		if err != nil {
			return nil, err
		}
		if c != nil {
			return c, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (e *endpoint) take() (*shm.Conn, <-chan struct{}, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closed {
		return nil, nil, transport.ErrClosed
	}
	if len(e.backlog) == 0 {
		return nil, e.changed, nil
	}
	c := e.backlog[0]
	e.backlog = e.backlog[1:]
	return c, nil, nil
}

func (e *endpoint) signal() {
	close(e.changed)
	e.changed = make(chan struct{})
}

func (e *endpoint) Close() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, c := range e.backlog {
		_ = c.Close()
	}
	e.backlog, e.closed = nil, true
	e.signal()
	return nil
}
