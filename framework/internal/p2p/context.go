package p2p

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/match"
)

const (
	// Any is the wildcard for a source or a tag.
	Any = match.Any
	// Nobody is a rank with which every call succeeds at once, and moves nothing.
	Nobody = -2
)

// A Context is a space of messages within a group. Ranks are the group's.
type Context struct {
	endpoint *Endpoint
	group    *Group
	index    int    // in the group
	number   uint32 // in our frames
	// These are the group's, one step nearer.
	rank    int
	members []member

	failure atomic.Pointer[error] // set under mu; every call then fails
	version atomic.Uint32         // changed under mu; see bypass.go

	mu             sync.Mutex
	clock          uint64 // numbers receives and messages
	posted, probes match.Receives[request]
	unexpected     match.Messages[message]
	// Early messages are kept apart, since only a receive that names their tag may
	// match them. See credit.go.
	early    match.Messages[message]
	deaths   []int // members whose deaths no receive from any source has reported
	departed int   // members that are gone

	spareRequests []*request
	spareMessages spareMessages
}

// Err returns why the context has failed, or nil.
func (c *Context) Err() error {
	if failure := c.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

// firstReceiveLocked returns the posted receive that a message would match. It fails
// those whose contexts ended while nobody was waiting for them.
func (c *Context) firstReceiveLocked(envelope match.Pattern) *request {
	for {
		r := c.posted.Match(envelope)
		if r == nil {
			return nil
		}
		err := r.ctx.Err()
		if err == nil {
			return r
		}
		c.unpostLocked(r)
		r.finish(err)
	}
}

// unpostLocked takes a receive or probe out of its table.
func (c *Context) unpostLocked(r *request) {
	if r.op == opProbe {
		c.probes.Remove(&r.node)
		return
	}
	c.posted.Remove(&r.node)
	if r.pattern.Tag() == Any && !c.early.Empty() {
		c.rematchEarlyLocked()
	}
}

func (c *Context) tableOf(m *message) *match.Messages[message] {
	if m.early {
		return &c.early
	}
	return &c.unexpected
}

// receiveForLocked takes the receive that a message matches out of its table, if there is one.
func (c *Context) receiveForLocked(envelope match.Pattern, early bool) *request {
	for !early && c.early.Empty() {
		r := c.posted.Take(envelope)
		if r == nil {
			return nil
		}
		err := r.ctx.Err()
		if err == nil {
			return r
		}
		r.finish(err)
	}
	r := c.firstReceiveLocked(envelope)
	if r == nil || early && r.pattern.Tag() == Any {
		return nil
	}
	c.unpostLocked(r)
	return r
}

// arriveLocked matches a message that is in no table, or keeps it.
func (c *Context) arriveLocked(m *message) {
	if r := c.receiveForLocked(m.envelope, m.early); r != nil {
		c.tieLocked(r, m)
	} else {
		c.keepLocked(m)
	}
}

// keepLocked files a message that matches no receive, and answers the probes for it.
func (c *Context) keepLocked(m *message) {
	c.markLocked(changed)
	c.tableOf(m).Add(&m.entry, m, m.envelope, m.order)
	for !c.probes.Empty() {
		probe := c.probes.Match(m.envelope)
		if m.early {
			probe = c.probes.MatchTagged(m.envelope)
		}
		if probe == nil {
			return
		}
		c.probes.Remove(&probe.node)
		probe.finishReceive(m.envelope, m.size)
	}
}

// tieLocked gives a message to a receive. Both are in no table. If the message has an
// inbound, the caller must then advance that.
func (c *Context) tieLocked(r *request, m *message) {
	m.peer.repay(m.cost)
	m.cost = 0
	if in := m.inbound; in != nil {
		r.inbound, in.receive = in, r
		return
	}
	m.peer.notePath(m.path)
	r.message = m
	r.finishReceive(m.envelope, m.size)
}

// rematchEarlyLocked is called when a receive for any tag no longer stands between the
// early messages and the receives that were posted after it.
func (c *Context) rematchEarlyLocked() {
	for _, m := range c.early.Items() {
		if r := c.firstReceiveLocked(m.envelope); r != nil && r.pattern.Tag() != Any && m.entry.Filed() {
			c.unpostLocked(r)
			c.early.Remove(&m.entry)
			c.tieLocked(r, m)
			go m.inbound.lockAndAdvance()
		}
	}
}

// postLocked matches a receive or probe that is in no table, or posts it, or fails it.
// It returns the inbound that the caller must advance, and whether the request waits.
func (c *Context) postLocked(r *request) (in *inbound, posted bool) {
	if err := c.Err(); err != nil {
		r.finish(err)
		return nil, false
	}
	var m *message
	if !c.unexpected.Empty() || !c.early.Empty() {
		m = c.firstMessageLocked(r)
	}
	if m != nil {
		if r.op == opProbe {
			r.finishReceive(m.envelope, m.size)
			return nil, false
		}
		in = m.inbound
		c.tableOf(m).Remove(&m.entry)
		c.tieLocked(r, m)
		return in, false
	}
	if source := r.pattern.Source(); c.departed > 0 && source != Any && c.members[source].gone.Load() != nil {
		c.blame(r, source, c.group.failure(source))
		return nil, false
	}
	table := &c.posted
	if r.op == opProbe {
		table = &c.probes
	}
	table.Add(&r.node, r, r.pattern, r.order)
	c.markLocked(occupied)
	if len(c.deaths) > 0 {
		c.reportDeathsLocked()
	}
	return nil, true
}

func (c *Context) firstMessageLocked(r *request) *message {
	if m := c.unexpected.Match(r.pattern); m != nil {
		return m
	}
	if c.early.Empty() || r.pattern.Tag() == Any {
		return nil
	}
	m := c.early.Match(r.pattern)
	if m == nil || r.op == opProbe {
		return m
	}
	if rival := c.posted.Match(m.envelope); rival != nil && rival.order < r.order {
		return nil // a receive for any tag, which may yet get this message
	}
	return m
}

// blame fails a request because of a member.
func (c *Context) blame(r *request, rank int, err error) {
	r.status.Source = rank
	r.finish(err)
}

// waitingLocked returns the receives and probes that wait for a source, or for Any,
// receives first and oldest first.
func (c *Context) waitingLocked(source int) (requests []*request) {
	for _, r := range append(c.posted.Items(), c.probes.Items()...) {
		if r.pattern.Source() == source {
			requests = append(requests, r)
		}
	}
	return requests
}

// failWaitingLocked fails a request from waitingLocked, and reports whether that was
// still waiting for somebody to hear of it.
func (c *Context) failWaitingLocked(r *request, rank int, err error) bool {
	if !r.node.Filed() || r.ctx.Err() != nil {
		return false
	}
	c.unpostLocked(r)
	c.blame(r, rank, err)
	return true
}

// lose fails what waits for a member that has gone, or has now proved to be dead.
func (c *Context) lose(rank int, departed, died bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range c.waitingLocked(rank) {
		c.failWaitingLocked(r, rank, c.group.failure(rank))
	}
	if died {
		c.deaths = append(c.deaths, rank)
		c.reportDeathsLocked()
	}
	if departed {
		c.departed++
	}
	if c.desertedLocked() && c.group.watchingAll.Load() {
		go c.failIfDeserted() // it takes a link's lock, and our caller may hold one
	}
}

// reportDeathsLocked fails one receive or probe from any source for each death.
func (c *Context) reportDeathsLocked() {
	if !c.posted.HasAnySource() && !c.probes.HasAnySource() {
		return
	}
	for _, r := range c.waitingLocked(Any) {
		if len(c.deaths) > 0 && c.failWaitingLocked(r, c.deaths[0], c.group.failure(c.deaths[0])) {
			c.deaths = c.deaths[1:]
		}
	}
}

func (c *Context) desertedLocked() bool {
	return c.departed > 0 && c.departed == len(c.group.members)-1
}

var errDeserted = fmt.Errorf("%w, as is every other rank", link.ErrPeerGone)

// failIfDeserted fails the receives from any source, once nobody else is left to send.
func (c *Context) failIfDeserted() {
	g := c.group
	g.members[g.rank].peer.link.Drain() // what we have sent to ourselves still counts
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.desertedLocked() {
		for _, r := range c.waitingLocked(Any) {
			c.failWaitingLocked(r, Any, &link.PeerError{Rank: (g.rank + 1) % len(g.members), Err: errDeserted})
		}
	}
}

// unreachable returns a function that fails what now waits for a member that could not be
// dialled, and no later receive. With wildcard, that includes every receive from any source,
// since none of them would learn of the member's death.
func (c *Context) unreachable(rank int, err error, wildcard bool) (fail func()) {
	c.mu.Lock()
	now := c.clock
	c.mu.Unlock()
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		waiting := c.waitingLocked(rank)
		if wildcard {
			waiting = append(waiting, c.waitingLocked(Any)...)
		}
		for _, r := range waiting {
			if r.order <= now {
				c.failWaitingLocked(r, rank, err)
			}
		}
	}
}

// Abort fails the context's calls, pending and later, and drops its messages. The
// caller may hold a link's lock.
func (c *Context) Abort(cause error) {
	if !c.fail(cause, false) {
		return
	}
	go func() {
		for _, p := range c.group.transferPeers() {
			p.link.Lock()
			p.endFailedTransfers()
			p.link.Unlock()
		}
	}()
}

// fail is the part of Abort that needs no link's lock. It reports whether the context
// had not failed before. If it had, the first cause stands unless replace is set.
func (c *Context) fail(cause error, replace bool) (first bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if first = c.failure.Load() == nil; first || replace {
		c.failure.Store(&cause)
		c.markLocked(changed)
	}
	for _, table := range []*match.Messages[message]{&c.early, &c.unexpected} {
		for _, m := range table.Items() {
			table.Remove(&m.entry)
			m.peer.repay(m.cost)
			m.cost = 0
		}
	}
	for _, r := range append(c.posted.Items(), c.probes.Items()...) {
		c.unpostLocked(r)
		r.finish(cause)
	}
	c.spareRequests, c.spareMessages = nil, spareMessages{} // a peer's binding may keep the context for long
	return first
}
