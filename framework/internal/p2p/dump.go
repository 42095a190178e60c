package p2p

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/gomca/gomca/framework/internal/match"
	"github.com/gomca/gomca/framework/internal/wire"
)

var (
	outboundTexts = [...]string{
		queued: "send, waiting for room or a connection", offered: "send, waiting for its receive",
		streaming: "send, streaming", writing: "send, copying", confirming: "send, waiting for room",
	}
	inboundTexts = [...]string{
		arriving: "receive, streaming", pulling: "receive, copying", awaitHalf: "receive, waiting for the sender",
		awaitAnswer: "receive, waiting for the sender", awaitCancel: "receive, waiting for the sender",
	}
)

// A Pending is a send, receive or probe that has not ended, or a message that has no receive.
type Pending struct {
	TagSpace  *TagSpace
	Peer, Tag int  // a world rank and a tag, either of which may be Any
	Moving    bool // it goes on whatever the peer's program does

	request *request
	state   string
	size    int
}

// PendingOf returns those of all that belong to the requests.
func PendingOf[R ~handle](all []Pending, requests []R) []Pending {
	wanted := map[*request]bool{}
	for _, r := range requests {
		wanted[Request(r).request] = true
	}
	return slices.DeleteFunc(slices.Clone(all), func(p Pending) bool { return p.request == nil || !wanted[p.request] })
}

// IsSend reports whether it is a send.
func (p Pending) IsSend() bool { return p.request != nil && p.request.op == opSend }

// Election returns the name of the call whose election the request is part of, or "".
func (p Pending) Election() string {
	if p.TagSpace.index != Agreements {
		return ""
	}
	return wire.Purposes[p.Tag%len(wire.Purposes)]
}

// numbered names a rank or a tag, which may be Any.
func numbered(noun string, n int) string {
	if n == Any {
		return "any " + noun
	}
	return noun + " " + strconv.Itoa(n)
}

func (p Pending) String() string {
	ts, rank, tag := p.TagSpace, numbered("rank", p.Peer), numbered("tag", p.Tag)
	switch ts.index {
	case Collectives:
		tag = ts.group.owner.CallName(p.Tag)
	case Agreements:
		tag = p.Election()
	}
	if ts.group.serial > 1 {
		tag += " in " + ts.group.owner.String()
	}
	if ts.index != Messages { // the sizes are not the program's
		return fmt.Sprintf("%s: %s, %s", p.state, rank, tag)
	}
	return fmt.Sprintf("%s: %s, %s, %d bytes", p.state, rank, tag, p.size)
}

// pending takes a rank of the group.
func (ts *TagSpace) pending(state string, r *request, pattern match.Pattern, size int) Pending {
	p := Pending{TagSpace: ts, Peer: Any, request: r, state: state, Tag: pattern.Tag(), size: size}
	if pattern.Source() != Any {
		p.Peer = ts.group.WorldRank(pattern.Source())
	}
	return p
}

// Pending lists the requests that have not ended, and the messages that have no receive.
func (e *Endpoint) Pending() (requests, unmatched []Pending) {
	e.poller.Do(func() {
		for _, g := range e.allGroups() {
			for i := range g.spaces {
				requests, unmatched = append(requests, g.spaces[i].pendingRequests()...), append(unmatched, g.spaces[i].unmatched()...)
			}
		}
	})
	return requests, unmatched
}

func (ts *TagSpace) pendingRequests() (requests []Pending) {
	for _, r := range ts.receives.Items() {
		p := ts.pending("receive, waiting for a message", r, r.pattern, len(r.buf))
		if in := r.inbound; in != nil {
			p = ts.pending(inboundTexts[in.stage], r, in.message.entry.Pattern(), in.message.size)
			p.Moving = true
		} else if r.op == opProbe {
			p.state = "probe, waiting for a message"
		}
		requests = append(requests, p)
	}
	for n := ts.sends.Front(); n != nil; n = n.Next() {
		o := n.Item
		p := ts.pending(outboundTexts[o.stage], o.request, o.request.pattern, len(o.buf))
		if o.inBlocked.Listed() {
			p.state = "send, waiting for credit or its receive"
		}
		p.Moving = o.stage != offered
		requests = append(requests, p)
	}
	return requests
}

func (ts *TagSpace) unmatched() (messages []Pending) {
	for _, m := range ts.messages.Items() {
		if m.inbound == nil || m.inbound.receive == nil {
			messages = append(messages,
				Pending{TagSpace: ts, Peer: m.peer.link.Info().Rank, state: "message with no receive", Tag: m.entry.Pattern().Tag(), size: m.size})
		}
	}
	return messages
}

// DescribePeers gives the state and counters of each peer that has been in touch, one to a line.
func (e *Endpoint) DescribePeers() (lines []string) {
	e.poller.Do(func() {
		for _, p := range e.peers {
			if p.link.Info().Transport != "" || p.link.Fate() != nil {
				lines = append(lines, p.describe())
			}
		}
	})
	return lines
}

func (p *peer) describe() string {
	info, counters := p.link.Info(), p.link.Counters()
	state := fmt.Sprintf("over %s; credit left: ours %d, its %d", info.Transport, p.sendWindow.available, p.receiveWindow.available())
	if fate := p.link.Fate(); fate != nil {
		state = fate.Cause.Error()
	}
	line := fmt.Sprintf("rank %d: %s; sent %d messages, %d bytes; received %d, %d",
		info.Rank, state, p.messagesSent, p.bytesSent, p.messagesReceived, p.bytesReceived)
	for _, name := range slices.Sorted(maps.Keys(counters)) {
		line += fmt.Sprintf("; %s %d", name, counters[name])
	}
	return line
}
