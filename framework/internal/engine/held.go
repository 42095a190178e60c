package engine

// A backlog is the messages for one peer that wait here for credit, in order.
//
// The peer may be waiting for one of them, and so never consume the earlier
// ones that would return credit. So a sender that finds itself stuck says that
// it is holding. The peer then names the tags that it wants, and the sender
// offers the first message with such a tag out of turn: a pick. A pick takes no
// credit, because it is never kept. It meets a receive for that very tag, or it
// is sent back and keeps its place. One is in flight at a time, and the backlog
// stands still meanwhile.
type backlog struct {
	requests list[request]
	stale    bool // something has changed that may let it move

	// These exist while the peer knows that we are holding.
	byTag      map[int]*list[request]
	wanted     map[int]bool
	candidates []int // tags that may be both wanted and held

	pick uint64 // id of the pick in flight
}

// maxWanted bounds the tags that a peer can make us remember.
const maxWanted = 1 << 22

func (p *peer) hold(r *request) {
	r.stage = held
	p.backlog.requests.push(&r.heldLink)
	if p.backlog.byTag != nil {
		p.backlog.index(r)
	}
}

func (b *backlog) index(r *request) {
	l := b.byTag[r.tag]
	if l == nil {
		l = &list[request]{}
		b.byTag[r.tag] = l
		if b.wanted[r.tag] {
			b.candidates = append(b.candidates, r.tag)
		}
	}
	l.push(&r.tagLink)
}

func (p *peer) unhold(r *request) {
	r.heldLink.unlink()
	if l := r.tagLink.in; l != nil {
		if r.tagLink.unlink(); l.empty() {
			delete(p.backlog.byTag, r.tag)
		}
	}
}

// endPick is for a pick that never left: its tag is still wanted.
func (b *backlog) endPick(tag int) {
	b.pick = 0
	b.want(tag)
}

func (b *backlog) want(tag int) {
	if b.wanted != nil && !b.wanted[tag] {
		b.wanted[tag] = true
		b.candidates = append(b.candidates, tag)
	}
}

// release queues the held messages for which there is credit, or else a pick.
func (e *Engine) release(p *peer) {
	b := &p.backlog
	if b.stale = false; b.pick != 0 {
		return
	}
	for r := b.requests.first(); r != nil; r = b.requests.first() {
		cost := messageCost
		if len(r.buf) <= p.eagerLimit {
			cost += len(r.buf)
		}
		if cost > p.credit {
			e.pick(p)
			return
		}
		p.unhold(r)
		p.credit -= cost
		r.stage, r.cost = queued, cost
		p.sends.push(&r.link)
	}
	if b.byTag != nil {
		b.byTag, b.wanted, b.candidates = nil, nil, nil
		e.control(p, header(frameHolding, 0, 0), nil)
	}
}

func (e *Engine) pick(p *peer) {
	b := &p.backlog
	for len(b.candidates) > 0 {
		tag := b.candidates[0]
		b.candidates = b.candidates[1:]
		if l := b.byTag[tag]; l != nil && b.wanted[tag] {
			delete(b.wanted, tag)
			r := l.first()
			e.prepareOffer(p, r)
			r.stage, r.cost, b.pick = queued, 0, r.id
			p.sends.push(&r.link)
			return
		}
	}
}

// announceHeld tells the peers for which we are stuck. It is called when this
// side is about to sleep, and now and then if it never does, so that a sender
// that merely runs ahead of its receiver costs neither side anything.
func (e *Engine) announceHeld() {
	for _, p := range e.poller.known {
		if b := &p.backlog; p.out != nil && b.byTag == nil && !b.requests.empty() {
			b.byTag, b.wanted = map[int]*list[request]{}, map[int]bool{}
			for n := b.requests.head; n != nil; n = n.next {
				b.index(n.item)
			}
			e.debug(p, "holding messages back", "cause", "no credit")
			e.control(p, header(frameHolding, 1, 0), nil)
		}
	}
}

func (e *Engine) onCredit(p *peer, bytes uint64) error {
	if bytes > maxCredit {
		return violation("a credit of %d bytes", bytes)
	}
	p.addCredit(bytes)
	return nil
}

// addCredit takes any number: a peer that gives too much burdens only itself.
func (p *peer) addCredit(bytes uint64) {
	p.credit = min(p.credit+int(min(bytes, maxCredit)), maxCredit)
	if !p.backlog.requests.empty() || p.backlog.byTag != nil {
		p.backlog.stale = true
	}
}

func (e *Engine) onWant(p *peer, tag uint64) error {
	if tag > MaxTag || len(p.backlog.wanted) >= maxWanted {
		return violation("it wants tag %d, after %d others", tag, len(p.backlog.wanted))
	}
	p.backlog.want(int(tag))
	p.backlog.stale = true
	return nil
}

func (e *Engine) onPicked(p *peer, id uint64, matched bool) error {
	if id == 0 || id != p.backlog.pick {
		return violation("an answer to no pick")
	}
	p.backlog.pick, p.backlog.stale = 0, true
	switch r := p.offered.get(id); {
	case r == nil:
	case r.stage != offered:
		return violation("an answer to a pick out of turn")
	case matched:
		p.unhold(r)
	default:
		e.forgetOffer(r)
		r.stage = held
	}
	return nil
}

// The rest is the receiver's side.

func (e *Engine) onHolding(p *peer, holding bool) {
	if holding == p.holding {
		return
	}
	if p.holding = holding; !holding {
		e.holding--
		return
	}
	e.holding++
	for _, r := range e.probes.appendTo(e.matches.appendPosted(nil)) {
		e.ask(p, r)
	}
}

// askAll names a new receive's tag to the peers that are holding.
func (e *Engine) askAll(r *request) {
	if r.peer != nil {
		e.ask(r.peer, r)
		return
	}
	for _, p := range e.poller.known {
		e.ask(p, r)
	}
}

// ask names a receive's tag, unless an earlier receive of its queue has. A
// receive for any tag need not ask: it consumes messages, and credit returns.
func (e *Engine) ask(p *peer, r *request) {
	if p.holding && uint(r.tag) <= MaxTag && (r.peer == p || r.peer == nil) && (r.queue == nil || r.link.prev == nil) {
		e.control(p, header(frameWant, uint64(r.tag), 0), nil)
	}
}

func (e *Engine) onPick(p *peer, tag int, o offer, size int) {
	r := e.firstLive(p, tag)
	if r != nil && r.tag == tag {
		e.control(p, header(framePicked, 1, o.id), nil)
		e.match(r, p, tag, size)
		e.acceptOffer(r, o)
	} else {
		e.control(p, header(framePicked, 0, o.id), nil)
		for _, probe := range e.probes.appendTo(nil) {
			if r == nil && probe.tag == tag {
				e.answerProbe(probe, p, tag, size)
			}
		}
	}
	if e.matches.older(e.matches.older(nil, p.rank, tag), Any, tag) != nil || e.probed(p, tag) {
		e.control(p, header(frameWant, uint64(tag), 0), nil)
	}
}

func (e *Engine) probed(p *peer, tag int) bool {
	for n := e.probes.head; n != nil; n = n.next {
		if r := n.item; r.tag == tag && (r.peer == nil || r.peer == p) {
			return true
		}
	}
	return false
}

// maxAhead bounds the waiting messages of collective calls, which take no credit.
// An honest peer is ahead by one call at most, and so by two messages per rank.
func (e *Engine) maxAhead() int { return 2*len(e.peers) + 64 }

// charge accounts for a message that the peer sent unasked.
func (e *Engine) charge(p *peer, cost int) error {
	if p.charged += cost; p.charged > e.window || p.ahead > e.maxAhead() {
		return violation("it sent beyond its credit")
	}
	return nil
}

// repay returns a consumed message's credit, a quarter of the window at a time
// unless a message takes it along first.
func (e *Engine) repay(p *peer, cost int) {
	if p.owed += cost; p.owed >= e.window/4 {
		e.returnCredit(p)
	}
}

func (e *Engine) returnCredit(p *peer) {
	e.control(p, header(frameCredit, 0, uint64(p.owed)), nil)
	p.charged -= p.owed
	p.owed = 0
}
