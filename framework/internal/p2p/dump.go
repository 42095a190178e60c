package p2p

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/gomca/gomca/framework/internal/match"
)

var (
	outboundTexts = [...]string{
		held: "send, waiting for credit or a connection", queued: "send, waiting for room",
		streaming: "send, streaming", offered: "send, waiting for its receive",
		copying: "send, copying", confirming: "send, waiting for room",
	}
	inboundTexts = [...]string{
		announced: "receive, starting", arriving: "receive, streaming", pulling: "receive, copying",
		awaiting: "receive, waiting for the sender", arrived: "receive, finishing",
	}
)

// A Pending is a send, receive or probe that has not ended, or a message that has no receive.
type Pending struct {
	Context *Context
	Peer    int  // a world rank, or Any
	Moving  bool // it will end whatever the peer's program does

	request   *request
	state     string
	tag, size int
}

// PendingOf returns those of all that belong to the requests.
func PendingOf[R ~handle](all []Pending, requests []R) (own []Pending) {
	wanted := map[*request]bool{}
	for _, r := range requests {
		wanted[Request(r).request] = true
	}
	for _, p := range all {
		if p.request != nil && wanted[p.request] {
			own = append(own, p)
		}
	}
	return own
}

func (p Pending) String() string {
	c, rank, tag := p.Context, "rank "+strconv.Itoa(p.Peer), "tag "+strconv.Itoa(p.tag)
	if p.Peer == Any {
		rank = "any rank"
	}
	switch {
	case c.index == Collectives:
		tag = c.group.owner.CallName(p.tag)
	case c.index == Agreements:
		tag = "Shrink"
	case p.tag == Any:
		tag = "any tag"
	}
	if c.group.serial > 1 {
		tag += " in communicator " + strconv.FormatUint(c.group.serial, 10)
	}
	if c.index != Messages { // the sizes are not the program's
		return fmt.Sprintf("%s: %s, %s", p.state, rank, tag)
	}
	return fmt.Sprintf("%s: %s, %s, %d bytes", p.state, rank, tag, p.size)
}

// Group returns the group that the context belongs to.
func (c *Context) Group() *Group { return c.group }

// pending takes a rank of the group.
func (c *Context) pending(state string, r *request, pattern match.Pattern, size int) Pending {
	p := Pending{Context: c, Peer: Any, request: r, state: state, tag: pattern.Tag(), size: size}
	if pattern.Source() != Any {
		p.Peer = c.group.WorldRank(pattern.Source())
	}
	return p
}

// Pending lists the requests that have not ended, and the messages that have no receive.
func (e *Endpoint) Pending() (requests, unmatched []Pending) {
	groups := e.allGroups()
	slices.SortFunc(groups, func(a, b *Group) int { return cmp.Compare(a.serial, b.serial) })
	for _, g := range groups {
		for i := range g.contexts {
			requests, unmatched = g.contexts[i].appendPending(requests, unmatched)
		}
	}
	for _, p := range e.peers {
		requests = p.appendTransfers(requests)
	}
	return requests, unmatched
}

func (c *Context) appendPending(requests, unmatched []Pending) (_, _ []Pending) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range c.posted.Items() {
		requests = append(requests, c.pending("receive, waiting for a message", r, r.pattern, len(r.buf)))
	}
	for _, r := range c.probes.Items() {
		requests = append(requests, c.pending("probe, waiting for a message", r, r.pattern, 0))
	}
	for _, m := range append(c.unexpected.Items(), c.early.Items()...) {
		unmatched = append(unmatched,
			Pending{Context: c, Peer: m.peer.link.Rank(), state: "message with no receive", tag: m.envelope.Tag(), size: m.size})
	}
	return requests, unmatched
}

func (p *peer) appendTransfers(requests []Pending) []Pending {
	p.link.Lock()
	defer p.link.Unlock()
	for _, o := range p.outbounds.Items() {
		send := o.context.pending(outboundTexts[o.stage], o.request, match.NewPattern(o.to, int(o.envelope.Tag)), len(o.buf))
		send.Moving = o.stage != held && o.stage != offered
		requests = append(requests, send)
	}
	for _, in := range p.inbounds.Items() {
		in.context.mu.Lock()
		if in.receive != nil {
			receive := in.context.pending(inboundTexts[in.stage], in.receive, in.message.envelope, in.message.size)
			receive.Moving = true
			requests = append(requests, receive)
		}
		in.context.mu.Unlock()
	}
	return requests
}

// DescribePeers gives the state and counters of each peer that has been in touch, one to a line.
func (e *Endpoint) DescribePeers() (lines []string) {
	for _, p := range e.peers {
		if line := p.describe(); line != "" {
			lines = append(lines, line)
		}
	}
	return lines
}

func (p *peer) describe() string {
	l := p.link
	l.Lock()
	defer l.Unlock()
	if l.Route() == "" && l.Fate() == nil {
		return ""
	}
	counters := l.Counters()
	l.LockSend()
	defer l.UnlockSend()
	state := fmt.Sprintf("over %s; credit left: ours %d, its %d", l.Route(), p.credit, int64(p.endpoint.window)+p.allowed.Load()-p.charged-int64(p.gathered))
	if fate := l.Fate(); fate != nil {
		state = fate.Cause.Error()
	}
	line := fmt.Sprintf("rank %d: %s; sent %d messages, %d bytes; received %d, %d",
		l.Rank(), state, p.messagesSent, p.bytesSent, p.messagesReceived, p.bytesReceived)
	for _, name := range slices.Sorted(maps.Keys(counters)) {
		line += fmt.Sprintf("; %s %d", name, counters[name])
	}
	if p.blocked.Load() {
		line += "; it holds messages back for want of credit"
	}
	return line
}
