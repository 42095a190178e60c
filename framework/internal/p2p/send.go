package p2p

import (
	"context"
	"fmt"

	"github.com/gomca/gomca/framework/internal/match"
	"github.com/gomca/gomca/framework/internal/wire"
)

const maxTag = 1<<31 - 1

// checkSend returns the error of a send that must not start.
func (c *Context) checkSend(ctx context.Context, to, tag int) error {
	if uint(to) >= uint(len(c.members)) {
		return fmt.Errorf("comm: no rank %d to send to: the ranks are 0 to %d", to, len(c.members)-1)
	}
	if uint(tag) > maxTag {
		return fmt.Errorf("comm: tag %d is out of range: send with a tag from 0 to %d", tag, maxTag)
	}
	return ctx.Err()
}

// Send returns once buf may be reused.
func (c *Context) Send(ctx context.Context, to, tag int, buf []byte) error {
	if _, sent := c.sendAtOnce(ctx, to, tag, buf, false); sent {
		return nil
	}
	if err := c.checkSend(ctx, to, tag); err != nil {
		return err
	}
	_, err := c.startSend(ctx, to, tag, buf, true).collect()
	return err
}

// Isend starts a Send.
func (c *Context) Isend(ctx context.Context, to, tag int, buf []byte) Request {
	r, sent := c.sendAtOnce(ctx, to, tag, buf, true)
	if !sent {
		if err := c.checkSend(ctx, to, tag); err != nil {
			return c.Finished(noStatus, err)
		}
		r = c.startSend(ctx, to, tag, buf, false)
	}
	return Request{r, r.generation}
}

// Exchange sends to one rank while it receives from one. Either may be Any, for none.
// It returns the size of the message received.
func (c *Context) Exchange(ctx context.Context, tag, to int, out []byte, from int, in []byte) (size int, err error) {
	var send *request
	if to != Any {
		if _, sent := c.sendAtOnce(ctx, to, tag, out, false); !sent {
			send = c.startSend(ctx, to, tag, out, true)
		}
	}
	if from != Any {
		var status Status
		status, err = c.Recv(ctx, from, tag, in)
		size = status.Size
	}
	if send != nil {
		if err != nil {
			send.cancel(err)
		}
		if _, sendErr := send.collect(); err == nil {
			err = sendErr
		}
	}
	return size, err
}

// sendAtOnce sends a message as one frame, if it is valid and short and has credit and
// room. If a receipt is wanted, it returns a finished request for that.
func (c *Context) sendAtOnce(ctx context.Context, to, tag int, buf []byte, receipt bool) (r *request, sent bool) {
	if uint(to) >= uint(len(c.members)) || uint(tag) > maxTag || ctx != background && ctx.Err() != nil {
		return nil, false
	}
	m := &c.members[to]
	p := m.peer
	p.link.LockSend()
	// The context is checked under the lock, so that its id cannot pass to another first.
	conn := p.link.InTurnLocked()
	if conn == nil || len(buf) > p.maxAtOnce || messageCost+len(buf) > p.credit || !m.usable.Load() || c.failure.Load() != nil {
		p.link.UnlockSend()
		return nil, false
	}
	frame := wire.Eager{Envelope: wire.Envelope{Context: c.number, Tag: int32(tag)}, Size: len(buf), Credit: p.returningLocked()}
	if sent = conn.Send(frame.Header(), buf) == nil; sent {
		p.credit, p.returning = p.credit-messageCost-len(buf), 0
		p.messagesSent, p.bytesSent = p.messagesSent+1, p.bytesSent+uint64(len(buf))
		p.notePath(byEager)
		if receipt {
			r = p.receipts.getLocked()
			r.status = Status{Source: c.rank, Tag: tag, Size: len(buf)}
		}
	} else {
		p.keepOwingLocked()
	}
	p.link.UnlockSend()
	return r, sent
}

// startSend makes the request for a message that cannot go at once. Waiting says that
// the caller has nothing else to do.
func (c *Context) startSend(ctx context.Context, to, tag int, buf []byte, waiting bool) *request {
	g := c.group
	hold := c.endpoint.heap.Hold(buf)
	c.mu.Lock()
	r := c.newRequestLocked(cancellable(ctx), opSend, match.NewPattern(to, tag), buf)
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
		return r
	}
	o := p.newOutbound(r, waiting)
	if p.link.Connected() && p.backlog.held.Empty() && p.hasCredit(o) {
		o.queue(false)
		p.link.Flush()
	} else {
		p.hold(o)
		p.release()
	}
	p.link.Unlock()
	p.link.Connect()
	return r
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
