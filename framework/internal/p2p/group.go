package p2p

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/wire"
)

// Ranks do not agree on the numbers of their contexts. Each rank gives a group a
// serial number, which it never uses again, and an id, which is short enough for a
// frame's header. Before a rank first uses a group with a peer, it binds its id to the
// peer's serial number. Frames are in order, so an id can be used again as soon as its
// group has closed, and nothing of a closed group has to be remembered.

// The contexts of a group.
const (
	Messages = iota
	Collectives
	Agreements
)

// A Group is this rank's part in a set of ranks.
type Group struct {
	endpoint *Endpoint
	id       int
	serial   uint64
	owner    Owner
	contexts [wire.GroupContexts]Context

	// These are set by Open, and fixed once opened is.
	opened  atomic.Bool
	rank    int
	members []member

	watchingAll atomic.Bool // every member has been bound and dialled

	mu          sync.Mutex
	subscribers []subscriber
	notice      *wire.Notice
	closed      bool
}

// A Member names one rank of a group.
type Member struct {
	WorldRank int
	Serial    uint64 // of that rank's own Group
}

type member struct {
	peer   *peer
	serial uint64
	bound  atomic.Bool // our Bind has been posted
	usable atomic.Bool // it is bound and not gone
	gone   atomic.Pointer[link.Fate]
}

// A subscriber is a member that has bound the group, and so may be waiting for us.
type subscriber struct {
	peer          *peer
	serial        uint64
	rank, ourRank int
}

var (
	errLeftGroup = fmt.Errorf("%w: it has closed this communicator", link.ErrPeerGone)
	errPanicked  = fmt.Errorf("%w: it closed this communicator during a panic", link.ErrPeerGone)
	errBadBind   = wire.Violation("it binds a group as another rank")
)

// An Owner makes a group's collective calls.
type Owner interface {
	// Hear takes another member's notice, under the lock of the link that brought it.
	Hear(wire.Notice)
	// CallName describes the collective call whose messages have this tag.
	CallName(tag int) string
}

// NewGroup returns a group that keeps what arrives for it until Open.
func (e *Endpoint) NewGroup(owner Owner) (*Group, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closed {
		return nil, link.ErrClosed
	}
	g := &Group{endpoint: e, id: len(e.groups), owner: owner}
	if n := len(e.freeIDs); n > 0 {
		g.id, e.freeIDs = e.freeIDs[n-1], e.freeIDs[:n-1]
	} else if g.id == wire.MaxGroups {
		return nil, fmt.Errorf("comm: %d communicators are open, which is the limit; close some", wire.MaxGroups)
	}
	e.lastSerial++
	g.serial = e.lastSerial
	for i := range g.contexts {
		c := &g.contexts[i]
		c.endpoint, c.group, c.index, c.number = e, g, i, uint32(g.id*wire.GroupContexts+i)
	}
	e.groups[g.serial] = g
	return g, nil
}

// Serial returns the number that the other members need for their Open.
func (g *Group) Serial() uint64 { return g.serial }

// Open says who the members are, and which of them this rank is.
func (g *Group) Open(rank int, members []Member) {
	g.rank, g.members = rank, make([]member, len(members))
	for i, m := range members {
		g.members[i].peer, g.members[i].serial = g.endpoint.peers[m.WorldRank], m.Serial
	}
	for i := range g.contexts {
		g.contexts[i].rank, g.contexts[i].members = rank, g.members
	}
	g.mu.Lock()
	g.opened.Store(true)
	subscribers := slices.Clone(g.subscribers)
	g.mu.Unlock()
	for _, s := range subscribers {
		if !g.isMember(s) {
			g.expel(s)
		}
	}
	for i := range g.members {
		if l := g.members[i].peer.link; l.Fate() != nil {
			l.Lock() // its handler may still be putting the last messages in order
			g.lose(i, *l.Fate())
			l.Unlock()
		}
	}
	g.tellNeighbours()
}

// isMember reports whether a subscriber of an open group has given its true rank, and ours.
func (g *Group) isMember(s subscriber) bool {
	return s.ourRank == g.rank && s.rank < len(g.members) && g.members[s.rank].peer == s.peer
}

// expel cuts off a peer that bound the group under a false rank before Open could check that,
// and drops what it has sent there.
func (g *Group) expel(s subscriber) {
	l := s.peer.link
	l.Lock()
	l.Fail(errBadBind)
	l.Unlock()
	l.Drain()
	for i := range g.contexts {
		c := &g.contexts[i]
		c.mu.Lock()
		for _, m := range c.unexpected.Items() {
			if m.peer == s.peer {
				c.unexpected.Remove(&m.entry)
			}
		}
		c.mu.Unlock()
	}
}

// Context returns one of the group's contexts.
func (g *Group) Context(index int) *Context { return &g.contexts[index] }

// Rank returns this process's rank in the group.
func (g *Group) Rank() int { return g.rank }

// Size returns the number of members.
func (g *Group) Size() int { return len(g.members) }

// WorldRank returns a member's rank in the job.
func (g *Group) WorldRank(rank int) int { return g.members[rank].peer.link.Rank() }

// RankOf returns the rank in the group of a rank of the job, or -1.
func (g *Group) RankOf(worldRank int) int {
	if !g.opened.Load() {
		return -1
	}
	if worldRank < len(g.members) && g.WorldRank(worldRank) == worldRank {
		return worldRank
	}
	for rank := range g.members {
		if g.WorldRank(rank) == worldRank {
			return rank
		}
	}
	return -1
}

// Gone reports whether a member is known to have died or closed.
func (g *Group) Gone(rank int) bool { return g.Fate(rank) != nil }

// Fate returns nil unless a member is gone.
func (g *Group) Fate(rank int) *link.Fate {
	m := &g.members[rank]
	return cmp.Or(m.gone.Load(), m.peer.link.Fate())
}

// failure returns the error for a call that needs a member, if that is gone.
func (g *Group) failure(rank int) error {
	if fate := g.Fate(rank); fate != nil {
		return &link.PeerError{Rank: rank, Err: fate.Cause}
	}
	return nil
}

// bind sees that a member knows our id before anything else that we send it.
func (g *Group) bind(rank int) {
	m := &g.members[rank]
	if m.bound.Load() {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if !m.bound.Load() && !g.closed {
		m.peer.link.Post(wire.Bind{ID: g.id, Group: m.serial, SenderGroup: g.serial, SenderRank: g.rank, ReceiverRank: rank}.Encode())
		m.bound.Store(true)
		m.usable.Store(m.gone.Load() == nil)
	}
}

// reach binds and dials a member, so that we hear from it or of its end. Whatever
// waits for the member must be in place first, to be failed if the dial is.
func (g *Group) reach(rank int) {
	g.bind(rank)
	g.members[rank].peer.link.Connect()
}

// lose fails what waits for a member that has gone.
func (g *Group) lose(rank int, fate link.Fate) {
	m := &g.members[rank]
	g.mu.Lock()
	before := m.gone.Load()
	news := before == nil || fate.Died && !before.Died && before.Cause != errLeftGroup //nolint:errorlint // as it was stored
	if news {
		m.gone.Store(&fate)
		m.usable.Store(false)
	}
	g.mu.Unlock()
	if !news {
		return
	}
	for i := range g.contexts {
		g.contexts[i].lose(rank, before == nil, fate.Died)
	}
	g.tellNeighbours()
}

// Announce sets the group's notice. Every member that waits for this rank
// gets it, now or when it first does. So do our two neighbours, and if each member
// announces what it hears, the notice goes round the whole group.
func (g *Group) Announce(notice wire.Notice) {
	g.mu.Lock()
	g.notice = &notice
	for _, s := range g.subscribers {
		s.peer.notify(s.serial, notice)
	}
	g.mu.Unlock()
	g.tellNeighbours()
}

func (p *peer) notify(group uint64, notice wire.Notice) {
	notice.Group = group
	p.link.Post(notice.Encode())
}

func (g *Group) tellNeighbours() {
	g.mu.Lock()
	notice, closed := g.notice, g.closed
	g.mu.Unlock()
	if notice == nil || closed || !g.opened.Load() {
		return
	}
	size := len(g.members)
	for _, step := range []int{1, size - 1} {
		rank := (g.rank + step) % size
		for rank != g.rank && g.Gone(rank) {
			rank = (rank + step) % size
		}
		if m := &g.members[rank]; rank != g.rank {
			m.peer.notify(m.serial, *notice)
			g.reach(rank)
		}
	}
}

// subscribe handles a member's Bind, and reports false if the group has closed.
func (g *Group) subscribe(s subscriber) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed {
		return false
	}
	g.subscribers = append(g.subscribers, s)
	if g.notice != nil {
		s.peer.notify(s.serial, *g.notice)
	}
	return true
}

// Close fails the group's calls, and tells the members that need this rank. It never
// waits for them. If died is set, they take it for a death. The error names the sends that it
// had to drop.
func (g *Group) Close(died bool) error {
	err, e := g.abort(), g.endpoint
	e.mu.Lock()
	g.mu.Lock()
	subscribers, again := g.subscribers, g.closed
	g.subscribers, g.closed = nil, true
	if died && !again {
		e.diedIn[g.serial] = true
	}
	g.mu.Unlock()
	e.mu.Unlock()
	if again {
		return nil
	}
	for _, s := range subscribers {
		s.peer.link.Post(wire.Leave{Group: s.serial, Rank: s.ourRank, Died: died}.Encode())
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.groups, g.serial)
	e.freeIDs = append(e.freeIDs, g.id)
	return err
}

// abort fails every call of the group with ErrClosed.
func (g *Group) abort() error {
	for i := range g.contexts {
		g.contexts[i].fail(link.ErrClosed, true)
	}
	var errs []error
	for _, p := range g.transferPeers() {
		p.link.Lock()
		dropped := p.pendingSends(&g.contexts[Messages])
		p.endFailedTransfers()
		p.link.Unlock()
		if rank := g.RankOf(p.link.Rank()); dropped > 0 && rank != g.rank && !g.Gone(rank) {
			errs = append(errs, &link.PeerError{Rank: rank, Err: fmt.Errorf(
				"%d of our sends had not finished, and Close dropped them; wait for each request first", dropped)})
		}
	}
	return errors.Join(errs...)
}

// transferPeers returns the peers that may have a transfer in the group.
func (g *Group) transferPeers() (peers []*peer) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, s := range g.subscribers {
		if rank := s.rank; !g.opened.Load() || rank >= len(g.members) || !g.members[rank].bound.Load() {
			peers = append(peers, s.peer)
		}
	}
	for rank := 0; g.opened.Load() && rank < len(g.members); rank++ {
		if m := &g.members[rank]; m.bound.Load() {
			peers = append(peers, m.peer)
		}
	}
	return peers
}
