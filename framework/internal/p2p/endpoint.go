// Package p2p moves tagged messages between ranks.
//
// A [Group] is some of the job's ranks, numbered from 0. It has a few contexts, and
// a message matches only receives of its own [Context]. What is shared by all groups,
// such as credit, belongs to the [Endpoint] and its peers.
//
// A send that is short, has credit and finds room is one frame, with no state behind
// it (send.go). Any other is an outbound (outbound.go), which goes through these stages:
//
//	held       blocked on credit, or behind a message that is    backlog.go
//	queued     waiting for room in the connection
//	streaming  its pieces are going out
//	offered    too long to send unasked, so the receiver decides how it moves
//
// A message that arrives takes the oldest posted receive that matches, or waits as an
// unexpected message (context.go). Unless it is whole in one frame, an inbound follows
// its transfer (inbound.go), which may be a direct copy (direct.go).
//
// Cancelling loses nothing. A cancelled receive gives its message back, with whatever
// has arrived in a private buffer. A cancelled send gives its receive back.
//
// # Locks
//
// They are taken in this order, between a link's receive lock and its send lock.
//
//   - The endpoint's lock guards the table of groups.
//   - A group's lock guards its subscribers and its notice.
//   - A context's lock guards its receives and messages, and the ties between them.
//
// A link's receive lock guards the peer's outbounds and inbounds. Its send lock guards
// the credit that we may spend.
package p2p

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/gomca/gomca/framework/internal/heap"
	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/progress"
	"github.com/gomca/gomca/framework/internal/wire"
	"github.com/gomca/gomca/params"
)

var (
	eagerLimit = params.Size("comm_eager_limit", 128<<10, 0, wire.MaxEager,
		"the longest message that is sent without waiting for its receive; a quarter of the peer's comm_credit also limits it")
	creditWindow = params.Size("comm_credit", 512<<10, wire.MinCredit, wire.MaxCredit,
		"how many bytes of one peer's messages may wait at this rank for their receives")
	shareMin = params.Size("comm_share_min", 32<<10, 256, 1<<40,
		"the shortest message between Alloc buffers of which the sender and the receiver each copy half")
)

func init() { params.Declare(eagerLimit, creditWindow, shareMin) }

// Credit returns the window that a rank announces to its peers.
func Credit(set *params.Set) int { return creditWindow.Get(set) }

// The errors that are particular to messages. Package comm documents them.
var (
	ErrTruncated = errors.New("the message is longer than the buffer")
	ErrAborted   = errors.New("another rank gave up")
)

// An Endpoint is one rank's messages.
type Endpoint struct {
	mesh   *link.Mesh
	poller *progress.Poller
	heap   *heap.Heap
	peers  []*peer

	eagerLimit, window, shareMin int
	blockedPeers                 atomic.Int32 // those that hold messages back
	offers                       atomic.Int32 // our own long messages under way

	mu         sync.Mutex
	groups     map[uint64]*Group // by serial number
	diedIn     map[uint64]bool   // the groups that were closed during a panic, for members that bind them later
	lastSerial uint64
	freeIDs    []int
	closed     bool
}

// New returns an endpoint whose handlers must be given to the mesh's links.
func New(set *params.Set, mesh *link.Mesh, h *heap.Heap) *Endpoint {
	e := &Endpoint{
		mesh: mesh, poller: mesh.Poller(), heap: h, peers: make([]*peer, mesh.Size()), groups: map[uint64]*Group{}, diedIn: map[uint64]bool{},
		eagerLimit: eagerLimit.Get(set), window: creditWindow.Get(set), shareMin: shareMin.Get(set),
	}
	for rank := range e.peers {
		p := &peer{endpoint: e, link: mesh.Link(rank), maxAtOnce: -1}
		e.peers[rank] = p
		p.backlog.slot.Item = (*announcer)(p)
	}
	return e
}

// Handler returns the handler for the link to a rank.
func (e *Endpoint) Handler(rank int) link.MessageHandler { return e.peers[rank] }

// Close fails every call of every group. The mesh's goodbye tells the other ranks.
func (e *Endpoint) Close() error {
	e.mu.Lock()
	e.closed = true
	e.mu.Unlock()
	var errs []error
	for _, g := range e.allGroups() {
		errs = append(errs, g.abort())
	}
	return errors.Join(errs...)
}

func (e *Endpoint) group(serial uint64) *Group {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.groups[serial]
}

func (e *Endpoint) hasDiedIn(serial uint64) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.diedIn[serial]
}

func (e *Endpoint) allGroups() []*Group {
	e.mu.Lock()
	defer e.mu.Unlock()
	groups := make([]*Group, 0, len(e.groups))
	for _, g := range e.groups {
		groups = append(groups, g)
	}
	return groups
}
