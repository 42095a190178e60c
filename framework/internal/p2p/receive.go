package p2p

import (
	"context"
	"fmt"

	"github.com/gomca/gomca/framework/internal/match"
)

func (c *Context) validSource(source, tag int) bool {
	return uint(source+1) <= uint(len(c.members)) && uint(tag+1) <= maxTag+1
}

// skipReceive returns the outcome of a receive that must not start.
func (c *Context) skipReceive(source, tag int) (Status, error) {
	if tag < Any || tag > maxTag {
		return noStatus, fmt.Errorf("comm: tag %d is out of range: use 0 to %d, or AnyTag", tag, maxTag)
	}
	if source == Nobody {
		return nobodyStatus, c.Err()
	}
	return noStatus, fmt.Errorf("comm: no rank %d to receive from: use 0 to %d, or AnySource", source, len(c.members)-1)
}

// Recv waits for a message and copies it into buf.
func (c *Context) Recv(ctx context.Context, source, tag int, buf []byte) (Status, error) {
	if status, ok := c.takeNext(ctx, source, tag, buf, false); ok {
		return status, nil
	}
	return c.startReceive(ctx, opReceive, source, tag, buf).request.collect()
}

// Irecv starts a Recv.
func (c *Context) Irecv(ctx context.Context, source, tag int, buf []byte) Request {
	return c.startReceive(ctx, opReceive, source, tag, buf)
}

// RecvNew is Recv into a buffer that is allocated when the size is known.
func (c *Context) RecvNew(ctx context.Context, source, tag int) ([]byte, Status, error) {
	r := c.startReceive(ctx, opReceiveNew, source, tag, nil).request
	if !r.done.Done() {
		r.activateLink()
	}
	r.wait()
	var buf []byte
	if r.err == nil {
		buf = r.buffer(r.status.Size)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	status := r.status
	return buf, status, r.recycleLocked()
}

// Probe waits for a message and leaves it to be received.
func (c *Context) Probe(ctx context.Context, source, tag int) (Status, error) {
	if status, ok := c.takeNext(ctx, source, tag, nil, true); ok {
		return status, nil
	}
	return c.startReceive(ctx, opProbe, source, tag, nil).request.collect()
}

// Iprobe is Probe that polls once and does not wait.
func (c *Context) Iprobe(source, tag int) (Status, bool, error) {
	r := c.startReceive(context.Background(), opProbe, source, tag, nil).request
	if !r.done.Done() {
		r.activateLink()
		c.endpoint.poller.Poll(&r.done)
		r.cancelReceive(nil)
	}
	status, err := r.collect()
	return status, err == nil && status.Source != Any, err
}

func (c *Context) startReceive(ctx context.Context, op operation, source, tag int, buf []byte) Request {
	if !c.validSource(source, tag) {
		return c.finished(c.skipReceive(source, tag))
	}
	c.mu.Lock()
	r := c.newRequestLocked(ctx, op, match.NewPattern(source, tag), buf)
	c.clock++
	r.order = c.clock
	r.hold = c.endpoint.heap.Hold(r.buf)
	err := r.ctx.Err()
	if err != nil || r.op == opProbe || c.departed > 0 || !c.unexpected.Empty() || !c.early.Empty() || c.failure.Load() != nil {
		c.postAndUnlock(r, err)
		return r.handle()
	}
	// This is all that postLocked would do.
	c.posted.Push(&r.node, r, r.pattern, r.order)
	c.markLocked(occupied)
	pattern := r.pattern
	c.mu.Unlock()
	if source := pattern.Source(); source == Any || !c.members[source].inOrder() {
		c.expect(source, pattern.Tag(), false)
	}
	return r.handle()
}

func (c *Context) postAndUnlock(r *request, expired error) {
	if expired != nil {
		r.finish(expired)
		c.mu.Unlock()
		return
	}
	source, tag := r.pattern.Source(), r.pattern.Tag()
	in, posted := c.postLocked(r)
	deserted := c.desertedLocked()
	c.mu.Unlock()
	switch {
	case in != nil:
		in.lockAndAdvance()
	case posted:
		c.expect(source, tag, deserted)
	}
}

// inOrder reports whether the member's messages will come with no more ado.
func (m *member) inOrder() bool {
	return m.usable.Load() && m.peer.link.Connected() && !m.peer.blocked.Load()
}

// expect sees that a receive which has been posted will get its message, or learn
// that it cannot.
func (c *Context) expect(source, tag int, deserted bool) {
	g := c.group
	if source != Any {
		m := &g.members[source]
		if !m.usable.Load() || !m.peer.link.Connected() {
			g.reach(source)
		}
		if m.peer.blocked.Load() {
			m.peer.want(m.serial, c.index, tag)
		}
		return
	}
	// To learn of each death, it takes a connection to every member.
	if !g.watchingAll.Load() && !g.watchingAll.Swap(true) {
		for rank := range g.members {
			if rank != g.rank {
				g.reach(rank)
			}
		}
	}
	for rank := 0; c.endpoint.blockedPeers.Load() > 0 && rank < len(g.members); rank++ {
		if m := &g.members[rank]; m.peer.blocked.Load() {
			m.peer.want(m.serial, c.index, tag)
		}
	}
	if deserted {
		c.failIfDeserted()
	}
}

// repostLocked posts a receive again, in its old place, when its sender has taken the
// message back. The caller holds a link's lock, so what needs another is left to a goroutine.
func (c *Context) repostLocked(r *request) {
	if err := r.ctx.Err(); err != nil {
		r.finish(err)
		return
	}
	source, tag := r.pattern.Source(), r.pattern.Tag()
	c.markLocked(changed)
	in, posted := c.postLocked(r)
	switch {
	case in != nil:
		go in.lockAndAdvance()
	case posted:
		go c.expect(source, tag, c.desertedLocked())
	}
}

// cancelReceive finishes a receive or probe without a message, unless it is being
// finished already.
func (r *request) cancelReceive(cause error) {
	c := r.context
	for {
		c.mu.Lock()
		in, posted := r.inbound, r.node.Filed()
		if posted {
			c.unpostLocked(r)
			r.finish(cause)
		}
		c.mu.Unlock()
		if in == nil || in.giveBack(c, r, cause) {
			return
		}
	}
}
