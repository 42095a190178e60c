package p2p

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/gomca/gomca/framework/internal/match"
)

// maxDumped bounds the requests, and the messages of each peer, that a dump lists.
const maxDumped = 50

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

func (c *Context) tagText(tag int) string {
	text := "tag " + strconv.Itoa(tag)
	switch {
	case c.index == Collectives:
		text = "collective call " + strconv.Itoa(tag)
	case c.index == Agreements:
		text = "Shrink"
	case tag == Any:
		text = "any tag"
	}
	if c.group.serial > 1 {
		text += " of communicator " + strconv.FormatUint(c.group.serial, 10)
	}
	return text
}

func (c *Context) describe(state string, pattern match.Pattern, size int) string {
	rank := "any rank"
	if pattern.Source() != Any {
		rank = "rank " + strconv.Itoa(pattern.Source())
	}
	return fmt.Sprintf("%s: %s, %s, %d bytes", state, rank, c.tagText(pattern.Tag()), size)
}

// Dump describes the pending requests, one to a line, and then each peer.
func (e *Endpoint) Dump() (pending []string, peers string) {
	unexpected := map[*peer][]string{}
	groups := e.allGroups()
	slices.SortFunc(groups, func(a, b *Group) int { return cmp.Compare(a.serial, b.serial) })
	for _, g := range groups {
		for i := range g.contexts {
			pending = g.contexts[i].dump(pending, unexpected)
		}
	}
	var text strings.Builder
	for _, p := range e.peers {
		pending = p.dump(pending, &text)
		text.WriteString(Excerpt("    ", unexpected[p]))
	}
	return pending, text.String()
}

// Excerpt returns the first of some lines, indented.
func Excerpt(indent string, lines []string) string {
	var text strings.Builder
	for _, line := range lines[:min(len(lines), maxDumped)] {
		text.WriteString(indent + line + "\n")
	}
	if len(lines) > maxDumped {
		fmt.Fprintf(&text, "%sand %d more\n", indent, len(lines)-maxDumped)
	}
	return text.String()
}

func (c *Context) dump(pending []string, unexpected map[*peer][]string) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range c.posted.Items() {
		pending = append(pending, c.describe("receive, waiting for a message", r.pattern, len(r.buf)))
	}
	for _, r := range c.probes.Items() {
		pending = append(pending, c.describe("probe, waiting for a message", r.pattern, 0))
	}
	for _, m := range append(c.unexpected.Items(), c.early.Items()...) {
		unexpected[m.peer] = append(unexpected[m.peer],
			fmt.Sprintf("message with no receive: %s, %d bytes", c.tagText(m.envelope.Tag()), m.size))
	}
	return pending
}

func (p *peer) dump(pending []string, text *strings.Builder) []string {
	l := p.link
	l.Lock()
	defer l.Unlock()
	for _, o := range p.outbounds.Items() {
		pending = append(pending, o.context.describe(outboundTexts[o.stage], match.NewPattern(o.to, int(o.envelope.Tag)), len(o.buf)))
	}
	for _, in := range p.inbounds.Items() {
		in.context.mu.Lock()
		if in.receive != nil {
			pending = append(pending, in.context.describe(inboundTexts[in.stage], in.message.envelope, in.message.size))
		}
		in.context.mu.Unlock()
	}
	if l.Route() == "" && l.Fate() == nil {
		return pending
	}
	counters := l.Counters()
	l.LockSend()
	defer l.UnlockSend()
	state := fmt.Sprintf("over %s; credit left: ours %d, its %d", l.Route(), p.credit, int64(p.endpoint.window)+p.allowed.Load()-p.charged-int64(p.gathered))
	if fate := l.Fate(); fate != nil {
		state = fate.Cause.Error()
	}
	fmt.Fprintf(text, "  rank %d: %s; sent %d messages, %d bytes; received %d, %d",
		l.Rank(), state, p.messagesSent, p.bytesSent, p.messagesReceived, p.bytesReceived)
	for _, name := range slices.Sorted(maps.Keys(counters)) {
		fmt.Fprintf(text, "; %s %d", name, counters[name])
	}
	text.WriteByte('\n')
	if p.blocked.Load() {
		text.WriteString("    it holds messages back for want of credit\n")
	}
	return pending
}
