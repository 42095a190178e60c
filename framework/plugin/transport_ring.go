package plugin

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"

	"github.com/gomca/gomca/framework/shm"
	"github.com/gomca/gomca/framework/transport"
)

// The segment of one connection between a host and its plugin:
//
//	0             128             256       384       1536
//	+-------------+---------------+---------+---------+-------------+-------------+
//	| host wishes | plugin wishes | flushes | outcome | host's ring | plugin's    |
//	+-------------+---------------+---------+---------+-------------+-------------+
//
// Flushes is two words: the count of frames that the host wants flushed, and the
// count that the plugin has. Outcome is a reply, which the plugin writes before
// it hangs up, to say why the real connection ended.
const (
	pluginWishesAt = 128
	flushesAt      = 256
	outcomeAt      = 384
	ringsAt        = 1536

	minRing = 256 << 10
	maxRing = 256 << 20
)

// A ringConn is either end of that connection.
type ringConn struct {
	lane            shm.Lane
	mem             []byte // nil once closed
	capacity        int
	limits          transport.Limits
	wanted, flushed *atomic.Uint64
	sent            uint64
	name            string // of the plugin, at the host's end
}

func relaySize(capacity int) int { return ringsAt + 2*shm.RingSize(capacity) }

// newRingConn maps a segment. On success the connection owns the socket.
func newRingConn(sock *net.UnixConn, segment *shm.Segment, host bool) (*ringConn, error) {
	capacity := (segment.Size()-ringsAt)/2 - shm.RingSize(0)
	if capacity < minRing || capacity > maxRing || capacity%64 != 0 {
		return nil, fmt.Errorf("a segment of %d bytes holds no pair of rings", segment.Size())
	}
	mem, err := segment.Map(0, relaySize(capacity), true)
	if err != nil {
		return nil, err
	}
	words := shm.Words(mem)
	ours, theirs := &words[0], &words[pluginWishesAt/8]
	out, in := mem[ringsAt:][:shm.RingSize(capacity)], mem[ringsAt+shm.RingSize(capacity):]
	if !host {
		ours, theirs, out, in = theirs, ours, in, out
	}
	bell, err := shm.NewDoorbell(sock, ours, theirs)
	if err != nil {
		return nil, errors.Join(err, shm.Unmap(mem))
	}
	return &ringConn{
		lane: shm.Lane{Out: shm.NewProducer(out), In: shm.NewConsumer(in), Bell: bell},
		mem:  mem, capacity: capacity, limits: transport.Limits{MaxFrame: shm.MaxPayload(capacity)},
		wanted: &words[flushesAt/8], flushed: &words[flushesAt/8+1],
	}, nil
}

func (c *ringConn) Limits() transport.Limits { return c.limits }

// ended is the error once the other end has hung up.
func (c *ringConn) ended() error {
	_, err := readOutcome(bytes.NewReader(c.mem[outcomeAt:ringsAt]))
	if c.mem[outcomeAt] == 0 || err == nil {
		err = errors.New("the plugin has died")
	}
	return fmt.Errorf("plugin transport %s: %w", c.name, err)
}

func (c *ringConn) Send(h transport.Header, p []byte) error {
	switch {
	case c.mem == nil:
		return transport.ErrClosed
	case c.lane.Bell.Gone():
		return c.ended()
	case len(p) > c.limits.MaxFrame:
		return fmt.Errorf("plugin transport %s: a frame of %d bytes is over the limit of %d", c.name, len(p), c.limits.MaxFrame)
	case !c.lane.Out.Write(h, p):
		return transport.ErrFull
	}
	c.sent++
	c.lane.Bell.Ring(transport.Readable)
	return nil
}

func (c *ringConn) Poll() (transport.Header, []byte, bool, error) {
	if c.mem == nil {
		return transport.Header{}, nil, false, transport.ErrClosed
	}
	gone := c.lane.Bell.Gone() // before the ring, so that its last frame is not missed
	h, p, ok, err := c.lane.In.Read()
	if !ok && err == nil && gone {
		err = c.ended()
	}
	return h, p, ok, err
}

func (c *ringConn) Release() {
	if c.lane.In.Release() {
		c.lane.Bell.Ring(transport.Writable)
	}
}

func (c *ringConn) Arm(e transport.Events, wake func()) bool {
	if c.mem == nil {
		return true
	}
	c.lane.Bell.Arm(e, wake)
	return c.lane.Bell.Gone() || e&transport.Readable != 0 && c.lane.In.Ready() || e&transport.Writable != 0 && c.lane.Out.Ready()
}

// Flush waits for the plugin to flush the real connection.
func (c *ringConn) Flush(ctx context.Context) error {
	if c.mem == nil {
		return transport.ErrClosed
	}
	c.wanted.Store(c.sent)
	c.lane.Bell.Ring(transport.Readable)
	bell := newBell()
	for {
		c.lane.Bell.Arm(transport.Writable, bell.ring)
		gone := c.lane.Bell.Gone()
		switch {
		case c.flushed.Load() == c.sent:
			return nil
		case gone:
			return c.ended()
		}
		select {
		case <-bell:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (c *ringConn) Close() error {
	if c.mem == nil {
		return nil
	}
	err := errors.Join(c.lane.Bell.Close(), shm.Unmap(c.mem))
	c.mem = nil
	return err
}

// A bell is where a goroutine sleeps until a connection wakes it.
type bell chan struct{}

func newBell() bell { return make(bell, 1) }

func (b bell) ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}
