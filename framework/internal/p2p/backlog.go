package p2p

import (
	"cmp"
	"math"

	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/match"
	"github.com/gomca/gomca/framework/internal/wire"
)

// A backlog is the messages for one peer that are held for want of credit, or of a
// connection. This is the sender's side of the protocol in credit.go.
type backlog struct {
	held       match.Messages[outbound] // with the context's number as the source
	lastPlace  uint64
	lastWanted uint64 // the place of the message that the peer last asked for
	// overtaken has the highest place that was sent early, for each context in which
	// the peer may still keep messages apart.
	overtaken map[uint32]uint64

	blocked  bool      // the peer knows that we hold messages, or will
	unlisted wire.Held // what it has yet to be told
	slot     link.Slot
}

func (b *backlog) first(context uint32, tag int) *outbound {
	return b.held.Match(match.NewPattern(int(context), tag))
}

// hold puts a message at the end of the backlog.
func (p *peer) hold(o *outbound) {
	b := &p.backlog
	if b.held.Empty() {
		p.setMaxAtOnce(-1)
	}
	b.lastPlace++
	o.stage, o.place = held, b.lastPlace
	b.held.Add(&o.entry, o, match.NewPattern(int(o.envelope.Context), int(o.envelope.Tag)), o.place)
	if b.blocked {
		p.listIfFirst(o)
	}
}

// unhold takes a message out of the backlog. If it has been queued, the peer's early
// messages follow it.
func (p *peer) unhold(o *outbound) {
	b, context := &p.backlog, o.envelope.Context
	highest, overtaken := b.overtaken[context]
	wasFirst := overtaken && b.first(context, Any) == o
	b.held.Remove(&o.entry)
	if !wasFirst {
		return
	}
	turn := wire.Turn{Context: context, Place: math.MaxUint64}
	if next := b.first(context, Any); next != nil {
		turn.Place = next.place
	}
	if turn.Place > highest {
		delete(b.overtaken, context)
	}
	p.link.Post(turn.Encode())
}

// release queues the held messages for which there is credit, and tells the peer
// whether any are left.
func (p *peer) release() {
	b := &p.backlog
	if !p.link.Connected() {
		return
	}
	for !b.held.Empty() {
		o := b.held.Match(match.NewPattern(Any, Any))
		if !p.reserve(o, 0) {
			p.block()
			return
		}
		o.queue(false)
		p.unhold(o)
	}
	if b.blocked {
		b.blocked, b.unlisted = false, nil
		p.link.Dequeue(&b.slot)
		p.link.Post(wire.Held{}.Encode())
	}
	p.setMaxAtOnce(min(p.eagerLimit, p.link.Limits().Short, p.link.Limits().DirectMin-1))
}

func (p *peer) block() {
	if b := &p.backlog; !b.blocked {
		b.blocked = true
		p.link.Log("holding messages back", "cause", "no credit")
		for _, o := range b.held.Items() {
			p.listIfFirst(o)
		}
	}
}

func (p *peer) listIfFirst(o *outbound) {
	for _, tag := range []int32{Any, o.envelope.Tag} {
		if p.backlog.first(o.envelope.Context, int(tag)) == o {
			p.list(wire.Envelope{Context: o.envelope.Context, Tag: tag})
		}
	}
}

// list has the peer told of a tag, after everything that is queued now.
func (p *peer) list(e wire.Envelope) {
	b := &p.backlog
	if n := len(b.unlisted); n == 0 || b.unlisted[n-1] != e {
		b.unlisted = append(b.unlisted, e)
	}
	p.link.Enqueue(&b.slot)
}

// An announcer is the queued item that sends a peer's unlisted tags.
type announcer peer

func (a *announcer) Advance() (n int, ok bool) {
	b := &a.backlog
	batch := b.unlisted[:min(len(b.unlisted), wire.MaxHeld)]
	if !a.link.SendFrame(batch.Encode()) {
		return 0, false
	}
	if b.unlisted = b.unlisted[len(batch):]; len(b.unlisted) == 0 {
		a.link.Dequeue(&b.slot)
	}
	return 0, true
}

func (p *peer) onWant(want wire.Want) {
	g, b := p.endpoint.group(want.Group), &p.backlog
	if g == nil {
		return
	}
	context, tag := g.contexts[want.Context].number, int(want.Tag)
	o := b.first(context, tag)
	if o == nil {
		return
	}
	forwards := o.place > b.lastWanted
	b.lastWanted = o.place
	// A receiver that passes over our messages tends to go on as it has begun. So that not
	// each costs a round trip, the likeliest next ones go too, on an overdraft.
	window := p.link.Limits().Credit
	for budget := window / 4; o != nil; {
		next := b.held.Beside(&o.entry, forwards)
		p.sendOutOfTurn(o)
		budget -= o.cost
		o = cmp.Or(b.first(context, tag), next)
		if o == nil || tag == Any || b.first(o.envelope.Context, int(o.envelope.Tag)) != o || o.envelope.Context != context ||
			messageCost+len(o.buf) > budget || !p.reserve(o, window/2) {
			break
		}
	}
	if tag == Any && b.first(context, Any) != nil {
		p.list(wire.Envelope{Context: context, Tag: Any})
	}
	p.release()
}

// sendOutOfTurn queues a held message that is the first with its tag, credit or not.
func (p *peer) sendOutOfTurn(o *outbound) {
	b, context := &p.backlog, o.envelope.Context
	early := b.first(context, Any) != o
	if early {
		if b.overtaken == nil {
			b.overtaken = map[uint32]uint64{}
		}
		b.overtaken[context] = max(b.overtaken[context], o.place)
	}
	o.queue(early)
	p.unhold(o)
	if b.first(context, int(o.envelope.Tag)) != nil {
		p.list(o.envelope)
	}
}

// addCredit takes any amount: a peer that gives too much burdens only itself.
func (p *peer) addCredit(bytes int) {
	p.link.LockSend()
	p.credit = min(p.credit+bytes, wire.MaxCredit)
	p.link.UnlockSend()
	if !p.backlog.held.Empty() {
		p.release()
	}
}

// reserve takes the most credit that a message can need, if there is that much. The check
// and the taking are one step, since a short send may take credit at any time.
func (p *peer) reserve(o *outbound, overdraft int) bool {
	cost := messageCost
	if len(o.buf) <= p.eagerLimit {
		cost += len(o.buf)
	}
	p.link.LockSend()
	defer p.link.UnlockSend()
	if cost > p.credit+overdraft {
		return false
	}
	p.credit, o.cost = p.credit-cost, cost
	return true
}

func (p *peer) setMaxAtOnce(size int) {
	p.link.LockSend()
	defer p.link.UnlockSend()
	p.maxAtOnce = size
}
