package vader

import (
	"context"

	"github.com/gomca/gomca/components/transport/internal/smcore"
	"github.com/gomca/gomca/components/transport/vader/internal/attach"
	"github.com/gomca/gomca/framework/shm"
	"github.com/gomca/gomca/framework/transport"
)

// A conn starts on sm's queue. Each direction moves to its fast box once and for
// good: the sender puts a mark in the queue, and the receiver looks in the box
// only after the mark. So order holds across the two, and the receiver polls
// one cache line whichever is in use.
type conn struct {
	base   *smcore.Conn
	lane   shm.Lane // Out is nil until our mark, and In until the peer's
	limits transport.Limits

	endpoint *endpoint
	boxes    [2][]byte // ours and the peer's
	untilBox int       // frames to send before we ask the budget

	latches  [2][]byte
	mappings *attach.Cache
	offered  uint64 // a bit for each of our pool's segments that the peer has
	process  process
}

func (c *conn) Limits() transport.Limits { return c.limits }

func (c *conn) Send(h transport.Header, p []byte) error {
	if c.lane.Out == nil || c.base.Failed() || c.base.Bell.Gone() || len(p) > c.limits.MaxFrame {
		return c.sendSlow(h, p)
	}
	if !c.lane.Out.Write(h, p) {
		return transport.ErrFull
	}
	c.base.Bell.Ring(transport.Readable)
	return nil
}

func (c *conn) sendSlow(h transport.Header, p []byte) error {
	if err := c.base.Err(); err != nil {
		return err
	}
	if len(p) > c.limits.MaxFrame {
		return smcore.TooLong("vader", len(p), c.limits.MaxFrame)
	}
	if c.untilBox > 0 {
		c.untilBox--
	} else if c.spend() {
		c.lane.Out = shm.NewProducer(c.boxes[0])
		if err := c.base.Mark(); err != nil {
			return err
		}
		return c.Send(h, p)
	}
	return c.base.Send(h, p)
}

func (c *conn) boxCost() int64 { return int64(len(c.boxes[0]) - shm.RingSize(0)) }

// spend takes a fast box out of the rank's budget, if it has one left.
func (c *conn) spend() bool {
	for {
		left := c.endpoint.budget.Load()
		if left < c.boxCost() {
			return false
		}
		if c.endpoint.budget.CompareAndSwap(left, left-c.boxCost()) {
			return true
		}
	}
}

func (c *conn) Poll() (transport.Header, []byte, bool, error) {
	if c.lane.In == nil || c.base.Failed() {
		return c.pollQueue()
	}
	gone := c.base.Bell.Gone() // before the ring, so that its last frame is not missed
	h, p, ok, err := c.lane.In.Read()
	switch {
	case ok:
	case err != nil:
		err = c.base.Fail(err)
	case gone:
		err = transport.ErrGone
	}
	return h, p, ok, err
}

func (c *conn) pollQueue() (transport.Header, []byte, bool, error) {
	h, p, ok, err := c.base.Poll()
	if ok || err != nil || !c.base.Marked() {
		return h, p, ok, err
	}
	c.lane.In = shm.NewConsumer(c.boxes[1])
	return c.Poll()
}

func (c *conn) Release() {
	if c.lane.In == nil {
		c.base.Release()
	} else if c.lane.In.Release() {
		c.base.Bell.Ring(transport.Writable)
	}
}

func (c *conn) Arm(e transport.Events, wake func()) bool {
	// The sender and the receiver may arm concurrently; each reads its own ring.
	var in *shm.Consumer
	var out *shm.Producer
	if e&transport.Readable != 0 {
		in = c.lane.In
	}
	if e&transport.Writable != 0 {
		out = c.lane.Out
	}
	return c.base.ArmWith(e, wake, in, out)
}

func (c *conn) Flush(ctx context.Context) error { return c.base.Flush(ctx) }

func (c *conn) Close() error {
	if c.lane.Out != nil {
		c.lane.Out = nil
		c.endpoint.budget.Add(c.boxCost())
	}
	return c.base.Close()
}

func (c *conn) Count(add func(string, uint64)) {
	stats := c.mappings.Stats()
	add("attach_hits", stats.Hits)
	add("attach_misses", stats.Misses)
	add("attach_mappings", uint64(stats.Count))
	if c.lane.Out != nil {
		add("fast_box_bytes", uint64(c.boxCost()))
	}
}

func (c *conn) Lane() *shm.Lane { return &c.lane }
