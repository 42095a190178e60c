package plugin

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"

	"github.com/gomca/gomca/framework/internal/progress"
	"github.com/gomca/gomca/framework/shm"
	"github.com/gomca/gomca/framework/transport"
)

// The segment of one connection between a host and its plugin:
//
//	0             128             256       384       1536
//	+-------------+---------------+---------+---------+-------------+-------------+
//	| host's bell | plugin's bell | flushes | outcome | host's ring | plugin's    |
//	+-------------+---------------+---------+---------+-------------+-------------+
//
// Flushes is two words: the count of frames that the host wants flushed, and the
// count that the plugin has. Outcome is a reply, which the plugin writes before
// it hangs up, to say why the real connection ended.
const (
	pluginBellAt = 128
	flushesAt    = 256
	outcomeAt    = 384
	ringsAt      = 1536

	minRing = 256 << 10
	maxRing = 256 << 20
)

// A ringConn is either end of that connection.
type ringConn struct {
	shm.Conn
	mem             []byte
	wanted, flushed *atomic.Uint64
	sent            uint64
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
	ours, theirs := mem, mem[pluginBellAt:]
	out, in := mem[ringsAt:][:shm.RingSize(capacity)], mem[ringsAt+shm.RingSize(capacity):]
	if !host {
		ours, theirs, out, in = theirs, ours, in, out
	}
	bell, err := shm.NewDoorbell(sock, ours, theirs)
	if err != nil {
		return nil, errors.Join(err, shm.Unmap(mem))
	}
	c := &ringConn{mem: mem, wanted: &words[flushesAt/8], flushed: &words[flushesAt/8+1]}
	c.Out, c.In, c.Bell = shm.NewProducer(out), shm.NewConsumer(in), bell
	c.FrameLimits.MaxFrame = shm.MaxPayload(capacity)
	return c, nil
}

// explain replaces the news that the other end has hung up by its reason.
func (c *ringConn) explain(err error) error {
	if err != transport.ErrGone { //nolint:errorlint // it comes unwrapped
		return err
	}
	_, err = readOutcome(bytes.NewReader(c.mem[outcomeAt:ringsAt]))
	if c.mem[outcomeAt] == 0 || err == nil {
		err = errors.New("the plugin has died")
	}
	return fmt.Errorf("%s: %w", c.Name, err)
}

func (c *ringConn) count(err error) error {
	if err == nil {
		c.sent++
	}
	return c.explain(err)
}

func (c *ringConn) Send(h transport.Header, p []byte) error { return c.count(c.Conn.Send(h, p)) }

func (c *ringConn) SendReserved(h transport.Header, p []byte) error {
	return c.count(c.Conn.SendReserved(h, p))
}

func (c *ringConn) Poll() (transport.Header, []byte, bool, error) {
	h, p, ok, err := c.Conn.Poll()
	return h, p, ok, c.explain(err)
}

// Flush waits for the plugin to flush the real connection.
func (c *ringConn) Flush(ctx context.Context) error {
	if c.Failed() {
		return c.Err()
	}
	c.wanted.Store(c.sent)
	c.Bell.Ring(transport.Readable)
	for woken := progress.NewSignal(); ; {
		c.Bell.Arm(transport.Writable, woken.Notify)
		gone := c.Bell.Gone()
		switch {
		case c.flushed.Load() == c.sent:
			return nil
		case gone:
			return c.explain(transport.ErrGone)
		}
		notified := woken.Await(ctx.Done())
		if !notified {
			return ctx.Err()
		}
	}
}

func (c *ringConn) Close() error {
	first := c.Shutdown()
	if !first {
		return nil
	}
	return errors.Join(c.Bell.Close(), shm.Unmap(c.mem))
}
