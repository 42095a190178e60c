// Package collective holds the algorithms behind comm's collective calls.
//
// A call has three parts. It checks its own arguments. It runs the agreement, whose
// pattern of messages depends only on the number of ranks, so that ranks that disagree
// still meet and find out. Only then does it choose an algorithm by size, and move data.
//
// One call runs at a time, so only the group's notice needs a lock.
package collective

import (
	"context"
	"fmt"
	"math/bits"
	"sync"
	"sync/atomic"

	"github.com/gomca/gomca/framework/internal/heap"
	"github.com/gomca/gomca/framework/internal/p2p"
	"github.com/gomca/gomca/framework/internal/wire"
)

// none stands for the absent side of an exchange.
const none = p2p.Any

// A Group is one rank's state for collective calls.
type Group struct {
	group      *p2p.Group
	context    *p2p.Context
	heap       *heap.Heap
	rank, size int
	cube       cube

	state    atomic.Uint64 // twice the number of the latest call, and running
	noticeMu sync.Mutex
	notice   atomic.Pointer[wire.Notice] // nil unless the group is broken

	// These belong to the call under way.
	ctx          context.Context
	tag          int
	mine, theirs []byte // the messages of the agreement
	spare        []byte // grows as needed, to a segment and a half at most
}

const running = 1

// New returns a group that must be opened.
func New(endpoint *p2p.Endpoint, h *heap.Heap) (*Group, error) {
	g := &Group{heap: h, mine: make([]byte, termsSize+maxRider), theirs: make([]byte, termsSize+maxRider)}
	g.noticeMu.Lock() // a notice may come before NewGroup has returned
	defer g.noticeMu.Unlock()
	var err error
	if g.group, err = endpoint.NewGroup(g.hear); err != nil {
		return nil, err
	}
	g.context = g.group.Context(p2p.Collectives)
	return g, nil
}

// Open is [p2p.Group.Open].
func (g *Group) Open(rank int, members []p2p.Member) {
	g.rank, g.size, g.cube = rank, len(members), newCube(rank, len(members))
	g.group.Open(rank, members)
}

// Members returns the group that carries the messages.
func (g *Group) Members() *p2p.Group { return g.group }

// scratch returns n bytes, aligned for any number, until the next use.
func (g *Group) scratch(n int) []byte {
	if n > len(g.spare) {
		g.spare = make([]byte, min(max(4<<10, 2*n), max(n, segment*3/2)))
	}
	return g.spare[:n]
}

// exchange sends out and fills in, at once.
func (g *Group) exchange(to int, out []byte, from int, in []byte) error {
	size, err := g.context.Exchange(g.ctx, g.tag, to, out, from, in)
	if err == nil && size != len(in) {
		return fmt.Errorf("comm: rank %d sent %d bytes where %d were agreed", from, size, len(in))
	}
	return err
}

func (g *Group) send(to int, out []byte) error { return g.exchange(to, out, none, nil) }

func (g *Group) receive(from int, in []byte) error { return g.exchange(none, nil, from, in) }

// wrap brings a number from -size up into the ranks.
func (g *Group) wrap(rank int) int { return (rank + g.size) % g.size }

func (g *Group) checkRoot(op operation, root int) error {
	if uint(root) >= uint(g.size) {
		return g.mismatch("%v has root %d, but the ranks are 0 to %d", op, root, g.size-1)
	}
	return nil
}

// A cube lays the ranks, in order, on a power of two of corners. Each of the
// first few corners has two: an even rank, the guest, hands its part to the next
// rank, the host, and takes no other.
type cube struct {
	corners, shared int
	corner          int // this rank's
	guest, host     bool
}

func newCube(rank, size int) cube {
	c := cube{corners: 1 << (bits.Len(uint(size)) - 1)}
	c.shared = size - c.corners
	c.corner = c.cornerOf(rank)
	c.guest, c.host = c.corner < c.shared && rank%2 == 0, c.corner < c.shared && rank%2 == 1
	return c
}

func (c *cube) cornerOf(rank int) int { return max(rank/2, rank-c.shared) }

// across returns the rank that acts for the corner that differs from ours in a bit.
func (c *cube) across(bit int) int {
	corner := c.corner ^ bit
	return min(2*corner+1, corner+c.shared)
}
