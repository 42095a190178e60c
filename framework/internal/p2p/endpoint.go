// Package p2p moves tagged messages between ranks.
//
// A group is some of the job's ranks, numbered from 0, and a [Membership] is this rank's part in one.
// A group has a few tag spaces, and a message matches only receives of its own [TagSpace]. What is
// shared by all groups, such as credit, belongs to the [Endpoint] and its peers.
//
// # A message
//
// Every message is announced at once, in the order of the sends. If it is short and has credit
// (flow.go), its bytes follow unasked, and it is eager. Any other is an offer, whose bytes stay
// with the sender until they are wanted. A send that needs more than one frame is followed by an
// outbound (outbound.go), and at the other end by an inbound (inbound.go), which may copy
// straight from the sender's memory (direct.go).
//
// Whoever is waiting polls the links, which hand each frame to its peer (peer.go). A message that
// arrives takes the oldest receive that matches, or waits for one (matching.go). Cancelling loses
// nothing and reorders nothing.
//
// # Locks
//
// The package has none. All its state is inside the monitor of the rank's [progress.Poller]. Exported
// functions enter that themselves, except those of handlers and those that say otherwise.
package p2p

import (
	"cmp"
	"errors"
	"maps"
	"slices"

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
	// Missing, if set, is told of the frames for groups that the endpoint lacks.
	Missing MissingGroups

	poller               *progress.Poller
	heap                 *heap.Heap
	peers                []*peer // by rank in the job
	eagerLimit, shareMin int

	groups     map[uint64]*Membership // by serial number
	diedIn     map[uint64]bool        // the groups that were closed during a panic, for members that bind them later
	lastSerial uint64
	freeIDs    []int
	closed     bool

	finished uint64 // counts the requests that have, so that WaitAny can take them in that order

	requests  spares[request]
	messages  spares[message]
	outbounds spares[outbound]
	inbounds  spares[inbound]
	buffers   spareBuffers
}

// New returns an endpoint whose handlers must be given to the mesh's links.
func New(set *params.Set, mesh *link.Mesh, h *heap.Heap) *Endpoint {
	e := &Endpoint{
		poller: mesh.Poller, heap: h, eagerLimit: eagerLimit.Get(set), shareMin: shareMin.Get(set),
		groups: map[uint64]*Membership{}, diedIn: map[uint64]bool{},
	}
	for rank := range mesh.Links {
		e.peers = append(e.peers, &peer{endpoint: e, link: &mesh.Links[rank], maxWhole: -1, receiveWindow: receiveWindow{size: mesh.Credit}})
	}
	return e
}

// Handler returns the handler for the link to a rank.
func (e *Endpoint) Handler(rank int) link.MessageHandler { return e.peers[rank] }

// Close fails every call of every group. The mesh's goodbye tells the other ranks.
func (e *Endpoint) Close() error {
	var errs []error
	e.poller.Do(func() {
		e.closed = true
		for _, g := range e.allGroups() {
			errs = append(errs, g.failCalls())
			g.tellNeighbours()
		}
	})
	return errors.Join(errs...)
}

// allGroups returns a snapshot of the groups, oldest first.
func (e *Endpoint) allGroups() []*Membership {
	return slices.SortedFunc(maps.Values(e.groups), func(a, b *Membership) int { return cmp.Compare(a.serial, b.serial) })
}
