package p2p

import (
	"context"
	"fmt"

	"github.com/gomca/gomca/framework/internal/match"
	"github.com/gomca/gomca/framework/internal/wire"
)

const maxTag = 1<<31 - 1

// skipSend returns the outcome of a send that must not start.
func (c *Context) skipSend(ctx context.Context, to, tag int) (Status, error) {
	switch {
	case uint(to) >= uint(len(c.members)) && to != Nobody:
		return noStatus, fmt.Errorf("comm: no rank %d to send to: the ranks are 0 to %d", to, len(c.members)-1)
	case uint(tag) > maxTag:
		return noStatus, fmt.Errorf("comm: tag %d is out of range: send with a tag from 0 to %d", tag, maxTag)
	case to == Nobody:
		return nobodyStatus, c.Err()
	}
	return noStatus, ctx.Err()
}

// Send returns once buf may be reused.
func (c *Context) Send(ctx context.Context, to, tag int, buf []byte) (err error) {
	if r := c.start(ctx, to, tag, buf, true).request; r != nil {
		_, err = r.collect()
	}
	return err
}

// Isend starts a Send.
func (c *Context) Isend(ctx context.Context, to, tag int, buf []byte) Request {
	return c.start(ctx, to, tag, buf, false)
}

// Exchange sends to one rank while it receives from one. Either may be Any, for none.
// It returns the size of the message received, or an error and the rank that it was waiting for.
func (c *Context) Exchange(ctx context.Context, tag, to int, out []byte, from int, in []byte) (size, awaited int, err error) {
	var send *request
	if to != Any {
		send = c.start(ctx, to, tag, out, from == Any || len(out) <= maxLockedCopy).request
	}
	if from != Any {
		var status Status
		status, err = c.Recv(ctx, from, tag, in)
		size, awaited = status.Size, from
	}
	if send != nil {
		if err != nil {
			send.cancel(err)
		}
		if _, sendErr := send.collect(); err == nil {
			awaited, err = to, sendErr
		}
	}
	return size, awaited, err
}

// start sends a message as one frame, if it is valid and short and has credit and room.
// Waiting says that the caller has nothing else to do, and then needs no handle for such a send.
func (c *Context) start(ctx context.Context, to, tag int, buf []byte, waiting bool) (h Request) {
	if uint(to) >= uint(len(c.members)) || uint(tag) > maxTag || ctx.Err() != nil {
		return c.finished(c.skipSend(ctx, to, tag))
	}
	m := &c.members[to]
	p := m.peer
	l := p.link
	l.LockSend()
	// The context is checked under the lock, so that its id cannot pass to another first.
	conn := l.InTurnLocked()
	if conn == nil || len(buf) > p.maxAtOnce || messageCost+len(buf) > p.credit || !m.usable.Load() || c.failure.Load() != nil {
		l.UnlockSend()
		return c.startOutbound(ctx, to, tag, buf, waiting)
	}
	returning := p.returningLocked()
	if conn.Send(wire.EagerHeader(c.number, tag, len(buf), returning), buf) != nil {
		p.keepOwing(returning)
		l.UnlockSend()
		return c.startOutbound(ctx, to, tag, buf, waiting)
	}
	p.credit -= messageCost + len(buf)
	p.messagesSent++
	p.bytesSent += uint64(len(buf))
	p.notePath(byEager)
	if !waiting {
		h = p.receipts.issue(Status{Source: c.rank, Tag: tag, Size: len(buf)})
	}
	l.UnlockSend()
	return h
}

// startOutbound makes the request for a message that cannot go at once.
func (c *Context) startOutbound(ctx context.Context, to, tag int, buf []byte, waiting bool) Request {
	g := c.group
	hold := c.endpoint.heap.Hold(buf)
	c.mu.Lock()
	r := c.newRequestLocked(ctx, opSend, match.NewPattern(to, tag), buf)
	c.mu.Unlock()
	r.hold, r.status = hold, Status{Source: g.rank, Tag: tag, Size: len(buf)}

	g.bind(to)
	p := g.members[to].peer
	p.link.Lock()
	err := c.Err()
	if err == nil {
		err = g.failure(to)
	}
	if err != nil {
		p.link.Unlock()
		r.finish(err)
		return r.handle()
	}
	o := p.newOutbound(r, waiting)
	if p.link.Connected() && p.backlog.held.Empty() && p.reserve(o, 0) {
		o.queue(false)
		p.link.Flush()
	} else {
		p.hold(o)
		p.release()
	}
	p.link.Unlock()
	p.link.Connect()
	return r.handle()
}

func (r *request) cancelSend(cause error) {
	l := r.context.group.members[r.pattern.Source()].peer.link
	l.Lock()
	defer l.Unlock()
	if o := r.outbound; o != nil {
		p := o.peer
		o.abandon(cause)
		p.release()
		l.Flush()
	}
}
