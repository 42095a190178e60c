package p2p

import (
	"sync/atomic"

	"github.com/gomca/gomca/framework/internal/list"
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

	failure  atomic.Pointer[error] // once it is set, no call waits any more
	discards bool                  // nor does any take a message

	receives  match.Receives[request] // and probes
	messages  match.Messages[message]
	contended list.List[*request] // these two are states of receives; see matching.go
	heldUp    list.List[*request]
	sends     list.List[*outbound]
	deaths    []int // members whose deaths no receive from any source has reported
}

// Group returns the group that the context belongs to.
func (c *Context) Group() *Group { return c.group }

// Err returns why the context has failed, or nil. It may be called inside the monitor or outside.
func (c *Context) Err() error {
	if failure := c.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

// Break fails the context's calls, pending and later, unless it has failed already. In the context of
// a program's messages, a receive still takes one that has come whole. It is called inside the monitor.
func (c *Context) Break(cause error) {
	if c.Err() == nil {
		c.fail(cause, c.index != Messages)
	}
}

// fail records the context's failure, and ends what is pending: every send, every message that is not
// whole, and with discard the whole ones too. Then each receive takes a message that is left, or fails.
//
// A call must not return while its buffer is still being copied. So a transfer that is in the middle of a
// piece is left to end itself afterwards, and one whose sender is writing its half runs to its end.
func (c *Context) fail(cause error, discard bool) {
	c.failure.Store(&cause)
	c.discards = discard
	c.abandonSends(Any, cause)
	for _, r := range c.receives.Items() {
		if r.inbound != nil && r.inbound.interruptible() {
			r.inbound.message.drop()
		}
		c.contend(r)
	}
	for _, m := range c.messages.Items() {
		if m.inbound == nil && (discard || !m.whole()) || m.inbound != nil && m.inbound.interruptible() {
			m.drop()
		}
	}
	c.settle()
}

// abandonSends ends the sends to a member, or to Any, except one whose buffer is being copied. Ending one
// may break the context and so end the rest, which is why the next may have no request any more.
func (c *Context) abandonSends(to int, cause error) {
	for n := c.sends.Front(); n != nil; {
		o := n.Item
		n = n.Next()
		if o.request != nil && !o.copying && (to == Any || o.to == to) {
			o.abandon(cause)
		}
	}
}

// lose fails what waits for a member that has gone, or has now proved to be dead. Every receive is tried
// again, so that it takes a message which has come whole before it fails. A death is also reported to
// one receive from any source, now or later.
func (c *Context) lose(rank int, died bool) {
	c.abandonSends(rank, c.group.failure(rank))
	if died {
		c.deaths = append(c.deaths, rank)
	}
	for _, r := range c.receives.Items() {
		c.contend(r)
	}
	c.settle()
}

// unreachable fails what waits for a member that could not be dialled. With wildcard, that includes
// the receives from any source, since none of them would learn of the member's death.
func (c *Context) unreachable(rank int, err error, wildcard bool) {
	c.abandonSends(rank, err)
	for _, r := range c.receives.Items() {
		if source := r.pattern.Source(); r.entry.Filed() && r.inbound == nil && (source == rank || source == Any && wildcard) {
			c.failReceive(r, rank, err)
		}
	}
	c.settle()
}
