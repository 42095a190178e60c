// Package collective holds the algorithms behind comm's collective calls.
//
// A call has three parts. It checks its own arguments. It runs the agreement,
// whose pattern of messages depends only on the number of ranks, so that ranks
// that disagree still meet and find out. Only then does it choose an algorithm
// by size, and move data. Any error goes to [engine.Call.End], which fails the
// ranks that would otherwise wait for this one.
//
// Collective messages take no credit, so no algorithm may send a peer more than
// about one message per rank without hearing from it.
package collective

import (
	"context"
	"fmt"
	"math/bits"

	"github.com/gomca/gomca/framework/internal/engine"
)

// none stands for the absent side of an exchange.
const none = engine.Any

// A Group is one rank's state for collective calls. Its buffers belong to the
// call under way, of which the engine allows one.
type Group struct {
	engine     *engine.Engine
	rank, size int
	cube       cube
	call       engine.Call

	// The messages of the agreement.
	mine, theirs []byte
	// spare grows as needed, to a segment and a half at most.
	spare []byte
}

// New returns the group of all an engine's ranks.
func New(e *engine.Engine) *Group {
	return &Group{
		engine: e, rank: e.Rank(), size: e.Size(), cube: newCube(e.Rank(), e.Size()),
		mine: make([]byte, termsSize+maxRider), theirs: make([]byte, termsSize+maxRider),
	}
}

// run makes body this rank's next collective call. If a user's function panics
// in it, the call fails on the other ranks and the panic goes on.
func (g *Group) run(ctx context.Context, body func() error) (err error) {
	call, err := g.engine.Begin(ctx)
	if err != nil {
		return err
	}
	g.call, err = call, errPanic
	defer func() {
		g.call = engine.Call{}
		err = call.End(err)
	}()
	return body()
}

var errPanic = fmt.Errorf("%w: its reduction function did not return", engine.ErrAborted)

// scratch returns n bytes, aligned for any number, until the next use.
func (g *Group) scratch(n int) []byte {
	if n > len(g.spare) {
		g.spare = make([]byte, min(max(4<<10, 2*n), max(n, segment*3/2)))
	}
	return g.spare[:n]
}

// exchange sends out and fills in, at once.
func (g *Group) exchange(to int, out []byte, from int, in []byte) error {
	size, err := g.call.Exchange(to, out, from, in)
	if err == nil && size != len(in) {
		return mismatch("rank %d sent %d bytes where %d were agreed", from, size, len(in))
	}
	return err
}

func (g *Group) send(to int, out []byte) error { return g.exchange(to, out, none, nil) }

func (g *Group) receive(from int, in []byte) error { return g.exchange(none, nil, from, in) }

// wrap brings a number from -size up into the ranks.
func (g *Group) wrap(rank int) int { return (rank + g.size) % g.size }

func (g *Group) checkRoot(op operation, root int) error {
	if uint(root) >= uint(g.size) {
		return mismatch("%v has root %d, but the ranks are 0 to %d", op, root, g.size-1)
	}
	return nil
}

func mismatch(format string, args ...any) error {
	return fmt.Errorf("comm: %w: %s", engine.ErrMismatch, fmt.Sprintf(format, args...))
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
