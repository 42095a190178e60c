package rma

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/progress"
	"github.com/gomca/gomca/framework/internal/wire"
)

// A call is an access that needs an answer from the window's owner.
type call struct {
	slot        link.Slot
	done        progress.Event
	peer        *peer
	request     wire.Access
	buf         []byte // of a Put or Get
	moved       int    // how many bytes of buf have been sent or received
	requestSent bool   // the Access frame has gone

	writable bool // of the lease or view that it asks for
	forCache bool // the lease is for the calls that take a key
	result   wire.Result
	lease    *lease
	view     *View
	err      error
}

// perform sends a call's request, and waits for the owner's Result. An outcome other than Done and
// Indirect is an error. If ctx ends first, the call is abandoned. Either way its buffer is not
// touched once perform has returned.
func (p *peer) perform(ctx context.Context, c *call) error {
	poller := p.table.poller
	poller.Do(func() {
		c.err = p.usable()
		if c.err != nil {
			return
		}
		p.lastID++
		c.peer, c.slot.Item, c.request.ID = p, c, p.lastID
		p.calls[p.lastID] = c
		if c.request.Op == wire.OpPutEnd {
			p.link.EnqueueBulk(&c.slot)
		} else {
			p.link.Enqueue(&c.slot)
		}
		p.link.Expect()
		if err := poller.Await(ctx, &c.done); err != nil {
			c.abandon(err)
		}
	})
	return c.err
}

// usable returns why no call can be made.
func (p *peer) usable() error {
	if p.table.closed.Load() {
		return link.ErrClosed
	}
	if fate := p.link.Fate(); fate != nil {
		return p.blame(fate.Cause)
	}
	if len(p.calls) >= maxWindows {
		return fmt.Errorf("comm: %d one-sided calls are waiting for rank %d, which is the limit", maxWindows, p.link.Info().Rank)
	}
	return nil
}

// Advance implements [link.Item]. It sends the next piece of a Put, or the Access frame once there is
// none left. A view fails here if the transport cannot map, since only now is the transport known.
func (c *call) Advance() (n int, ok bool) {
	l := c.peer.link
	if c.request.Op == wire.OpView && !canAttach(l) {
		c.finish(cannotAttach(l))
		return 0, true
	}
	if c.request.Op == wire.OpPutEnd && c.moved < len(c.buf) {
		n = min(len(c.buf)-c.moved, l.Info().Chunk)
		piece := wire.Piece{Kind: wire.KindPut, Of: c.request.Window, Offset: c.request.Offset + c.moved}
		ok = l.Send(piece.Header(), c.buf[c.moved:c.moved+n])
		if ok {
			c.moved += n
		}
		return n, ok
	}
	c.requestSent = l.SendFrame(c.request.Encode())
	if c.requestSent {
		c.slot.Remove()
	}
	return 0, c.requestSent
}

// finish forgets the call, and wakes its caller.
func (c *call) finish(err error) {
	p := c.peer
	c.slot.Remove()
	delete(p.calls, c.request.ID)
	c.err = err
	p.table.poller.Complete(&c.done)
}

// abandon fails a call that has had no Result.
//
// What a write has sent cannot be called back, and may take effect until its Result comes. Until then
// it is recorded in abandonedWrites, and no direct access to that window may overtake it. A Put that
// has sent only some pieces sends its Access now, so that there will be a Result.
//
// Any other call whose Access has gone is followed by a Release. Frames are handled in order, so that
// finds whatever the Access has brought about: a lease, a view, or the reply to a Get.
func (c *call) abandon(cause error) {
	p, op := c.peer, c.request.Op
	switch writes := op == wire.OpPutEnd || op == wire.OpAdd || op == wire.OpSwap; {
	case writes && (c.requestSent || c.moved > 0):
		if !c.requestSent {
			p.link.Post(c.request.Encode())
		}
		p.abandonedWrites[c.request.ID] = c.request.Window
		p.anyAbandoned.Store(true)
	case c.requestSent:
		p.link.Post(wire.Signal(wire.KindRelease, c.request.ID))
	}
	c.finish(cause)
}

// hasAbandonedWrite reports whether an abandoned write to the window may still take effect.
func (p *peer) hasAbandonedWrite(window uint64) (found bool) {
	p.table.poller.Do(func() { found = slices.Contains(slices.Collect(maps.Values(p.abandonedWrites)), window) })
	return found
}

// onGot copies the next piece of a Get to its buffer. It drops the pieces of an abandoned one.
func (p *peer) onGot(piece wire.Piece, payload []byte) error {
	c := p.calls[piece.Of]
	if c == nil {
		return nil
	}
	if c.request.Op != wire.OpGet || piece.Offset != c.request.Offset+c.moved || len(payload) > len(c.buf)-c.moved {
		return wire.Violation("a piece of no Get")
	}
	c.moved += p.link.CopyOut(c.buf[c.moved:], payload)
	return nil
}

// onResult finishes the call that an answer is for. If there is none, it has been abandoned, and if
// it was a write, that has now taken effect or been refused.
//
// A lease or a view is made here and not by the caller, because a Revoke may be the very next frame,
// and because a handler may use the connection's direct calls.
func (p *peer) onResult(result wire.Result) error {
	c := p.calls[result.ID]
	if c == nil {
		delete(p.abandonedWrites, result.ID)
		p.anyAbandoned.Store(len(p.abandonedWrites) > 0)
		return nil
	}
	word, ok := p.link.PeerWord(result.Word, 0)
	leasing := c.request.Op == wire.OpLease || c.request.Op == wire.OpView
	if !ok || !c.requestSent || result.Outcome == wire.Indirect && !leasing || result.Outcome == wire.Done && c.moved != len(c.buf) {
		return wire.Violation("an answer out of turn")
	}
	var err error
	c.result = result
	switch {
	case result.Outcome == wire.Full && c.forCache: // frames will do
	case result.Outcome != wire.Done && result.Outcome != wire.Indirect:
		err = refusal(result.Outcome, p.link.Info().Rank)
	case c.request.Op == wire.OpView:
		c.view, err = p.newView(result, c.writable)
		if errors.Is(err, link.ErrEnding) {
			return nil // the end of the connection fails the call, with the true cause
		}
	case c.request.Op == wire.OpLease && result.Outcome == wire.Done:
		c.lease = p.newLease(result, leaseWord{word}, c)
	}
	c.finish(err)
	return nil
}
