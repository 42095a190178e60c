package rma

import (
	"context"
	"errors"
	"fmt"

	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/progress"
	"github.com/gomca/gomca/framework/internal/wire"
)

// A call is an access that needs an answer from the window's owner.
type call struct {
	slot   link.Slot
	done   progress.Event
	peer   *peer
	access wire.Access
	buf    []byte // of a Put or Get
	moved  int
	asked  bool // the Access frame has gone

	writable bool // of the lease or view that it asks for
	forCache bool // the lease is for the calls that take a key
	result   wire.Result
	lease    *lease
	view     *View
	err      error
}

// perform makes a call and waits for it. An outcome other than Done and Indirect is an error.
func (p *peer) perform(ctx context.Context, c *call) error {
	poller := p.table.poller
	poller.Do(func() {
		c.err = p.usable()
		if c.err != nil {
			return
		}
		if p.calls == nil {
			p.calls = map[uint64]*call{}
		}
		p.lastID++
		c.peer, c.slot.Item, c.access.ID, p.calls[p.lastID] = p, c, p.lastID, c
		if c.access.Op == wire.OpPutEnd {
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

// Advance implements [link.Item].
func (c *call) Advance() (n int, ok bool) {
	l := c.peer.link
	if c.access.Op == wire.OpView && !canAttach(l) {
		c.finish(cannotAttach(l))
		return 0, true
	}
	if c.access.Op == wire.OpPutEnd && c.moved < len(c.buf) {
		n = min(len(c.buf)-c.moved, l.Info().Chunk)
		piece := wire.Piece{Kind: wire.KindPut, Of: c.access.Window, Offset: c.access.Offset + c.moved}
		ok = l.Send(piece.Header(), c.buf[c.moved:c.moved+n])
		if ok {
			c.moved += n
		}
		return n, ok
	}
	c.asked = l.SendFrame(c.access.Encode())
	if c.asked {
		c.slot.Remove()
	}
	return 0, c.asked
}

func (c *call) finish(err error) {
	p := c.peer
	c.slot.Remove()
	delete(p.calls, c.access.ID)
	c.err = err
	p.table.poller.Complete(&c.done)
}

// abandon gives the call up. What a write has sent cannot be called back, so it is unsettled
// until its Result comes, and no direct access to that window may overtake it. Any other call
// is released: frames are handled in order, so the Release finds whatever the Access has brought about.
func (c *call) abandon(cause error) {
	p, op := c.peer, c.access.Op
	switch writes := op == wire.OpPutEnd || op == wire.OpAdd || op == wire.OpSwap; {
	case writes && (c.asked || c.moved > 0):
		if !c.asked {
			p.link.Post(c.access.Encode())
		}
		p.unsettled[c.access.ID] = c.access.Window
		p.anyUnsettled.Store(true)
	case c.asked:
		p.link.Post(wire.Signal(wire.KindRelease, c.access.ID))
	}
	c.finish(cause)
}

// isUnsettled reports whether a write to the window that was given up may still take effect.
func (p *peer) isUnsettled(window uint64) (unsettled bool) {
	p.table.poller.Do(func() {
		for _, w := range p.unsettled {
			unsettled = unsettled || w == window
		}
	})
	return unsettled
}

func (p *peer) onGot(piece wire.Piece, payload []byte) error {
	c := p.calls[piece.Of]
	if c == nil {
		return nil
	}
	if c.access.Op != wire.OpGet || piece.Offset != c.access.Offset+c.moved || len(payload) > len(c.buf)-c.moved {
		return wire.Violation("a piece of no Get")
	}
	c.moved += p.link.CopyOut(c.buf[c.moved:], payload)
	return nil
}

// onResult finishes the call that an answer is for. If there is none, it has been given up, and a write
// that was unsettled has now taken effect or been refused.
func (p *peer) onResult(result wire.Result) error {
	c := p.calls[result.ID]
	if c == nil {
		delete(p.unsettled, result.ID)
		p.anyUnsettled.Store(len(p.unsettled) > 0)
		return nil
	}
	word, ok := p.link.PeerWord(result.Word, 0)
	leasing := c.access.Op == wire.OpLease || c.access.Op == wire.OpView
	if !ok || !c.asked || result.Outcome == wire.Indirect && !leasing || result.Outcome == wire.Done && c.moved != len(c.buf) {
		return wire.Violation("an answer out of turn")
	}
	var err error
	c.result = result
	switch {
	case result.Outcome == wire.Full && c.forCache: // frames will do
	case result.Outcome != wire.Done && result.Outcome != wire.Indirect:
		err = refusal(result.Outcome, p.link.Info().Rank)
	case c.access.Op == wire.OpView:
		c.view, err = p.newView(result, c.writable)
		if errors.Is(err, link.ErrEnding) {
			return nil // the end of the connection fails the call, with the true cause
		}
	case c.access.Op == wire.OpLease && result.Outcome == wire.Done:
		c.lease = p.newLease(result, leaseWord{word}, c)
	}
	c.finish(err)
	return nil
}
