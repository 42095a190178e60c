package p2p

import (
	"cmp"
	"context"
	"fmt"

	"github.com/gomca/gomca/framework/internal/match"
	"github.com/gomca/gomca/framework/internal/wire"
)

const maxTag = 1<<31 - 1

// A sendMode says what the caller does while a send is pending.
type sendMode uint8

const (
	blocking    sendMode = iota // it waits, and so can stream the message whenever that is asked for
	immediate                   // it may compute
	synchronous                 // likewise, and the send must last until a receive has taken the message
)

// Send returns once buf may be reused.
func (ts *TagSpace) Send(ctx context.Context, to, tag int, buf []byte) (err error) {
	ts.endpoint.poller.Do(func() {
		if r := ts.startSend(ctx, to, tag, buf, blocking); r != nil {
			_, err = r.collect()
		}
	})
	return err
}

// Isend starts a Send.
func (ts *TagSpace) Isend(ctx context.Context, to, tag int, buf []byte) (h Request) {
	e := ts.endpoint
	e.poller.Do(func() {
		if r := ts.startSend(ctx, to, tag, buf, immediate); r != nil {
			h = r.handle()
			return
		}
		e.finished++
		h = Request{serial: e.finished, envelope: match.NewPattern(ts.group.rank, tag), size: len(buf)}
	})
	return h
}

// Issend is an Isend that finishes only when a receive has taken the message.
func (ts *TagSpace) Issend(ctx context.Context, to, tag int, buf []byte) (h Request) {
	ts.endpoint.poller.Do(func() { h = ts.startSend(ctx, to, tag, buf, synchronous).handle() })
	return h
}

// Exchange sends to one rank while it receives from one. A negative rank is none.
// It returns the size of the message received, or an error and the rank that it was waiting for.
func (ts *TagSpace) Exchange(ctx context.Context, tag, to int, out []byte, from int, in []byte) (size, awaited int, err error) {
	ts.endpoint.poller.Do(func() {
		var send *request
		if to >= 0 {
			send = ts.startSend(ctx, to, tag, out, blocking)
		}
		if from >= 0 {
			var status Status
			status, err = ts.startReceive(ctx, opReceive, from, tag, in).collect()
			size, awaited = status.Size, from
		}
		if send == nil {
			return
		}
		if err != nil {
			send.cancel(err)
		}
		if _, sendErr := send.collect(); err == nil {
			awaited, err = to, sendErr
		}
	})
	return size, awaited, err
}

// startSend returns the send's request, or nil if the whole message has gone in one frame. That takes a
// short message with credit, a connection with room, and nothing queued that it would overtake.
func (ts *TagSpace) startSend(ctx context.Context, to, tag int, buf []byte, mode sendMode) *request {
	g := ts.group
	if uint(to) >= uint(len(g.members)) || uint(tag) > maxTag || ctx.Err() != nil || ts.Err() != nil || g.members[to].fate != nil {
		return ts.finished(ts.skipSend(ctx, to, tag))
	}
	p := g.bind(to)
	if len(buf) <= p.maxWhole && mode != synchronous && p.link.InTurn() && p.hasCredit(len(buf)) {
		if sent := p.sendEager(wire.Envelope{TagSpace: ts.number, Tag: int32(tag)}, len(buf), buf); sent {
			p.countSent(len(buf), byEager)
			return nil
		}
	}
	r := ts.newRequest(ctx, opSend, to, tag, buf)
	r.status = Status{Source: g.rank, Tag: tag, Size: len(buf)}
	p.startOutbound(r, mode)
	return r
}

// skipSend returns the outcome of a send that must not start.
func (ts *TagSpace) skipSend(ctx context.Context, to, tag int) (Status, error) {
	switch size := len(ts.group.members); {
	case uint(to) >= uint(size) && to != Nobody:
		return noStatus, fmt.Errorf("comm: no rank %d to send to: the ranks are 0 to %d", to, size-1)
	case uint(tag) > maxTag:
		return noStatus, fmt.Errorf("comm: tag %d is out of range: send with a tag from 0 to %d", tag, maxTag)
	case to == Nobody:
		return nobodyStatus, ts.Err()
	}
	return noStatus, cmp.Or(ts.explainTimeout(ctx.Err(), opSend, to, tag), ts.Err(), ts.group.failure(to))
}

// hasCredit reports whether a message may be sent unasked. Older ones that lack credit get it first.
func (p *peer) hasCredit(size int) bool {
	return cost(size) <= p.sendWindow.available && p.blockedOnCredit.Front() == nil
}

// sendEager sends the first frame of a message that has credit, if there is room for that.
func (p *peer) sendEager(envelope wire.Envelope, size int, piece []byte) (sent bool) {
	returned := p.receiveWindow.unreturned(piggybackDivisor)
	sent = p.link.Send(wire.EagerHeader(envelope, size, returned), piece)
	if sent {
		p.receiveWindow.bytesReturned += returned
		p.sendWindow.available -= cost(size)
	}
	return sent
}
