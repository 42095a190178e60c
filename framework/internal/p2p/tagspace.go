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

	// A Status has these where it names no rank or no tag. As in MPI's empty status, they equal the wildcard.
	noRank, noTag = -1, -1
)

// A TagSpace holds the messages and receives of a group that can match each other. Ranks are the group's.
type TagSpace struct {
	endpoint *Endpoint
	group    *Membership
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

// Membership returns this rank's part in the tag space's group.
func (ts *TagSpace) Membership() *Membership { return ts.group }

// Err returns why the tag space has failed, or nil. It may be called inside the monitor or outside.
func (ts *TagSpace) Err() error {
	if failure := ts.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

// Break fails the tag space's calls, pending and later, unless it has failed already. In the tag space of
// a program's messages, a receive still takes one that has come whole. It is called inside the monitor.
func (ts *TagSpace) Break(cause error) {
	if ts.Err() == nil {
		ts.fail(cause, ts.index != Messages)
	}
}

// fail records the tag space's failure, and ends what is pending: every send, every message that is not
// whole, and with discard the whole ones too. Then each receive takes a message that is left, or fails.
//
// A call must not return while its buffer is still being copied. So a transfer that is in the middle of a
// piece is left to end itself afterwards, and one whose sender is writing its half runs to its end.
func (ts *TagSpace) fail(cause error, discard bool) {
	ts.failure.Store(&cause)
	ts.discards = discard
	ts.abandonSends(Any, cause)
	for _, r := range ts.receives.Items() {
		if stopped := r.inbound != nil && r.inbound.stopWriters(); stopped {
			r.inbound.message.drop()
		}
		ts.contend(r)
	}
	for _, m := range ts.messages.Items() {
		if stopped := m.inbound != nil && m.inbound.stopWriters(); stopped || m.inbound == nil && (discard || !m.whole()) {
			m.drop()
		}
	}
	ts.settle()
}

// abandonSends ends the sends to a member, or with Any to all, except one whose buffer is being copied.
// Ending one may break the tag space and so end the rest, which is why the next may have no request any more.
func (ts *TagSpace) abandonSends(to int, cause error) {
	for n := ts.sends.Front(); n != nil; {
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
func (ts *TagSpace) lose(rank int, died bool) {
	ts.abandonSends(rank, ts.group.failure(rank))
	if died {
		ts.deaths = append(ts.deaths, rank)
	}
	for _, r := range ts.receives.Items() {
		ts.contend(r)
	}
	ts.settle()
}

// unreachable fails what waits for a member that could not be dialled. With wildcard, that includes
// the receives from any source, since none of them would learn of the member's death.
func (ts *TagSpace) unreachable(rank int, err error, wildcard bool) {
	ts.abandonSends(rank, err)
	for _, r := range ts.receives.Items() {
		if source := r.pattern.Source(); r.entry.Filed() && r.inbound == nil && (source == rank || source == Any && wildcard) {
			ts.failReceive(r, rank, err)
		}
	}
	ts.settle()
}
