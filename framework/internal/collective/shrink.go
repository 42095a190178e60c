package collective

import (
	"context"
	"errors"
	"fmt"

	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/p2p"
	"github.com/gomca/gomca/framework/internal/wire"
)

var (
	errShrinking = errors.New("comm: another goroutine is in Shrink on this communicator")
	errLeftOut   = fmt.Errorf("comm: Shrink has left this rank out, since another rank lost its connection to it: %w", link.ErrPeerGone)
)

func noQuorumError(d wire.Decision) error {
	return fmt.Errorf("comm: no quorum: %d of the %d ranks that may still be running are in touch, and the others may go on "+
		"without them; it takes more than half, or half with the lowest rank (see comm_quorum): %w", d.Voters, d.Electorate, link.ErrPeerGone)
}

// Shrink returns a group of the living members. The members elect them in the background,
// so a Shrink that repeats a cancelled one only has to wait for the same election.
func (g *Group) Shrink(ctx context.Context) (*Group, error) {
	alone := g.shrinking.TryLock()
	if !alone {
		return nil, errShrinking
	}
	defer g.shrinking.Unlock()
	if err := g.members.Context(p2p.Agreements).Err(); err != nil {
		return nil, err
	}
	if g.election == nil {
		g.members.Tell(wire.Notice{Shrinking: true})
		child, err := g.job.newGroup()
		if err != nil {
			return nil, err
		}
		g.election = startElection(g, child, g.shrinks+1)
	}
	e := g.election
	select {
	case <-e.done:
	case err := <-e.transientErrs:
		return nil, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	g.election, g.shrinks = nil, g.shrinks+1
	if e.err != nil {
		_ = e.child.Close(false) // it has no sends to drop
		return nil, e.err
	}
	return e.child, nil
}

// openElected opens a new group with the members that have a serial number in a roll.
func (g *Group) openElected(child *Group, elected roll) {
	var members []p2p.Member
	own := 0
	for rank, serial := range elected {
		if rank == g.members.Rank() {
			own = len(members)
		}
		if serial > ended {
			members = append(members, p2p.Member{WorldRank: g.members.WorldRank(rank), Serial: serial})
		}
	}
	child.open(own, members)
}
