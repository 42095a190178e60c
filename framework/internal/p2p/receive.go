package p2p

import (
	"context"
	"fmt"
)

// Recv waits for a message and copies it into buf.
func (c *Context) Recv(ctx context.Context, source, tag int, buf []byte) (status Status, err error) {
	c.endpoint.poller.Do(func() { status, err = c.startReceive(ctx, opReceive, source, tag, buf).collect() })
	return status, err
}

// Irecv starts a Recv.
func (c *Context) Irecv(ctx context.Context, source, tag int, buf []byte) (h Request) {
	c.endpoint.poller.Do(func() { h = c.startReceive(ctx, opReceive, source, tag, buf).handle() })
	return h
}

// RecvNew is Recv into a buffer that is allocated when the size is known.
func (c *Context) RecvNew(ctx context.Context, source, tag int) (buf []byte, status Status, err error) {
	c.endpoint.poller.Do(func() {
		r := c.startReceive(ctx, opReceiveNew, source, tag, nil)
		r.wait()
		if r.err == nil {
			buf = r.buffer(r.status.Size)
		}
		status, err = r.collect()
	})
	return buf, status, err
}

// Probe waits for a message and leaves it to be received.
func (c *Context) Probe(ctx context.Context, source, tag int) (status Status, err error) {
	c.endpoint.poller.Do(func() { status, err = c.startReceive(ctx, opProbe, source, tag, nil).collect() })
	return status, err
}

// Iprobe is Probe that handles what has arrived, and does not wait.
func (c *Context) Iprobe(source, tag int) (status Status, found bool, err error) {
	c.endpoint.poller.Do(func() {
		r := c.startReceive(context.Background(), opProbe, source, tag, nil)
		if !r.done.Done() {
			c.endpoint.poller.Poll(&r.done)
			r.cancel(nil)
		}
		status, err = r.collect()
	})
	return status, err == nil && status.Source != Any, err
}

// startReceive posts a receive or probe, and sees that it will get its message or learn that it cannot.
func (c *Context) startReceive(ctx context.Context, op operation, source, tag int, buf []byte) *request {
	g := c.group
	if uint(source+1) > uint(len(g.members)) || uint(tag+1) > maxTag+1 || ctx.Err() != nil {
		return c.finished(c.skipReceive(ctx, op, source, tag))
	}
	if source == Any && g.allOthersGone() {
		g.members[g.rank].peer.link.Drain() // what we have sent to ourselves still counts
	}
	r := c.newRequest(ctx, op, source, tag, buf)
	c.post(r)
	switch {
	case r.done.Done():
	case source != Any:
		g.bind(source).link.Expect()
	case !g.watchingAll:
		g.watchAll()
	}
	return r
}

// skipReceive returns the outcome of a receive that must not start.
func (c *Context) skipReceive(ctx context.Context, op operation, source, tag int) (Status, error) {
	switch size := len(c.group.members); {
	case tag < Any || tag > maxTag:
		return noStatus, fmt.Errorf("comm: tag %d is out of range: use 0 to %d, or AnyTag", tag, maxTag)
	case source == Nobody:
		return nobodyStatus, c.Err()
	case source < Any || source >= size:
		return noStatus, fmt.Errorf("comm: no rank %d to receive from: use 0 to %d, or AnySource", source, size-1)
	}
	return noStatus, c.explainTimeout(ctx.Err(), op, source, tag)
}
