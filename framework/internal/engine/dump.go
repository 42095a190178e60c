package engine

import (
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// maxDumped bounds the requests, and the messages of each peer, that a dump lists.
const maxDumped = 50

var stageTexts = [...]string{
	held:       "send, waiting for credit or a connection",
	queued:     "send, waiting for room",
	streaming:  "send, streaming",
	offered:    "send, waiting for its receive",
	granted:    "send, waiting for room",
	helping:    "send, copying",
	committing: "send, waiting for room",
	posted:     "receive, waiting for a message",
	probing:    "probe, waiting for a message",
	filling:    "receive, streaming",
	accepted:   "receive, waiting for the sender",
	pulling:    "receive, copying",
	connecting: "one-sided call, connecting",
	opening:    "one-sided call, waiting for the owner",
	copying:    "one-sided call, copying",
	putting:    "one-sided call, streaming",
	awaiting:   "one-sided call, waiting for the owner",
	serving:    "the peer's Get, streaming",
}

func tagText(tag int) string {
	switch {
	case tag == Any:
		return "any tag"
	case tag >= internalTag:
		return "collective call " + strconv.Itoa(tag-internalTag)
	}
	return "tag " + strconv.Itoa(tag)
}

func (r *request) describe() string {
	rank := "any rank"
	if r.peer != nil {
		rank = "rank " + strconv.Itoa(r.peer.rank)
	}
	what := tagText(r.tag)
	if r.stage >= connecting {
		what = "window " + strconv.FormatUint(r.access.window, 10)
	}
	return fmt.Sprintf("%s: %s, %s, %d bytes", stageTexts[r.stage], rank, what, len(r.buf))
}

// Dump describes what the rank is waiting for, and its peers.
func (e *Engine) Dump() string {
	e.mu.Lock()
	defer e.mu.Unlock()
	var b strings.Builder
	pending := e.pending()
	slices.SortStableFunc(pending, func(x, y *request) int { return cmp.Compare(x.stage, y.stage) })
	fmt.Fprintf(&b, "gomca: rank %d of %d: %d pending, %d windows\n", e.config.Rank, len(e.peers), len(pending), len(e.windows.all))
	for _, r := range pending[:min(len(pending), maxDumped)] {
		fmt.Fprintf(&b, "  %s\n", r.describe())
	}
	if len(pending) > maxDumped {
		fmt.Fprintf(&b, "  and %d more\n", len(pending)-maxDumped)
	}
	for rank := range e.peers {
		if p := &e.peers[rank]; p.known {
			e.dumpPeer(&b, p)
		}
	}
	return b.String()
}

func (e *Engine) dumpPeer(b *strings.Builder, p *peer) {
	state := "not connected"
	switch {
	case p.gone != nil:
		state = p.gone.Error()
	case p.out != nil:
		state = fmt.Sprintf("over %s; credit left: ours %d, its %d", p.route, p.credit, e.window-p.charged)
	case p.cancelDial != nil:
		state = "being dialled"
	}
	t := &p.traffic
	fmt.Fprintf(b, "  rank %d: %s; sent %d messages, %d bytes; received %d, %d",
		p.rank, state, t.messagesSent, t.bytesSent, t.messagesReceived, t.bytesReceived)
	counters := p.counters()
	for _, name := range slices.Sorted(maps.Keys(counters)) {
		fmt.Fprintf(b, "; %s %d", name, counters[name])
	}
	b.WriteByte('\n')
	if p.holding {
		b.WriteString("    it holds messages back for want of credit\n")
	}
	waiting := p.unexpected.appendTo(p.internal.appendTo(nil))
	for _, msg := range waiting[:min(len(waiting), maxDumped)] {
		fmt.Fprintf(b, "    message with no receive: %s, %d bytes\n", tagText(msg.tag), msg.size)
	}
	if len(waiting) > maxDumped {
		fmt.Fprintf(b, "    and %d more\n", len(waiting)-maxDumped)
	}
}

// debug logs an event that concerns a peer, under the parameter verbose.
func (e *Engine) debug(p *peer, event, key, value string) {
	if e.verbose {
		slog.Info("gomca: "+event, "rank", e.config.Rank, "peer", p.rank, key, value)
	}
}
