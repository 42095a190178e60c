package collective

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/p2p"
	"github.com/gomca/gomca/framework/internal/wire"
)

// A purpose is what an election is for. Elections match only those of the same purpose.
type purpose int

const (
	forShrink purpose = iota // each member enters its serial number for the new group
	forAgree                 // each enters its vote
)

func (p purpose) String() string { return wire.Purposes[p] }

// The entries of an Agree.
const (
	votesNo = ended + 1 + iota
	votesYes
)

// A series is a communicator's elections of one purpose. They run in the background, one at a time, so a call
// that repeats a cancelled one only has to wait for the same election.
type series struct {
	stop atomic.Pointer[context.CancelFunc] // called when another has been decided, and by Close

	mu       sync.Mutex    // held by the goroutine that waits
	returned uint64        // how many have given their outcome
	current  *election     // under way, or not yet returned
	child    *Communicator // which a Shrink's current election opens
}

func (s *series) interrupt() {
	if stop := s.stop.Load(); stop != nil {
		(*stop)()
	}
}

// elect returns the roll that the next election of a purpose decides on. Unless that is under way already,
// it calls enter for this rank's entry. The caller holds the series' lock.
func (c *Communicator) elect(ctx context.Context, p purpose, enter func() (uint64, error)) (roll, error) {
	s := &c.series[p]
	if err := c.members.TagSpace(p2p.Agreements).Err(); err != nil {
		return nil, err
	}
	if s.current == nil {
		entry, err := enter()
		if err != nil {
			return nil, err
		}
		s.current = startElection(c, p, s.returned+1, entry)
	}
	e := s.current
	select {
	case <-e.done:
	case err := <-e.transientErrs:
		return nil, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	s.current, s.returned = nil, s.returned+1
	return e.own.roll(), e.err
}

func (c *Communicator) lockSeries(p purpose) error {
	alone := c.series[p].mu.TryLock()
	if !alone {
		return fmt.Errorf("comm: another goroutine is in %v on this communicator", p)
	}
	return nil
}

// Shrink returns a communicator of the living members.
func (c *Communicator) Shrink(ctx context.Context) (*Communicator, error) {
	if err := c.lockSeries(forShrink); err != nil {
		return nil, err
	}
	s := &c.series[forShrink]
	defer s.mu.Unlock()
	elected, err := c.elect(ctx, forShrink, func() (serial uint64, err error) {
		c.members.Tell(wire.Notice{Shrinking: true})
		if s.child, err = c.job.newCommunicator(nil); err != nil {
			return 0, err
		}
		return s.child.members.Serial(), nil
	})
	child := s.child
	if s.current != nil || child == nil {
		return nil, err
	}
	s.child = nil
	if err != nil {
		_ = child.Close(false) // it has no sends to drop
		return nil, err
	}
	c.openElected(child, elected)
	return child, nil
}

// Agree returns whether every member that is present has passed true.
func (c *Communicator) Agree(ctx context.Context, ok bool) (bool, error) {
	if err := c.lockSeries(forAgree); err != nil {
		return false, err
	}
	defer c.series[forAgree].mu.Unlock()
	votes, err := c.elect(ctx, forAgree, func() (uint64, error) {
		if ok {
			return votesYes, nil
		}
		return votesNo, nil
	})
	return err == nil && !slices.Contains(votes, votesNo), err
}

// openElected opens a new communicator with the members that have a serial number in a roll.
func (c *Communicator) openElected(child *Communicator, elected roll) {
	var members []p2p.Member
	own := 0
	for rank, serial := range elected {
		if rank == c.members.Rank() {
			own = len(members)
		}
		if serial > ended {
			members = append(members, p2p.Member{WorldRank: c.members.WorldRank(rank), Serial: serial})
		}
	}
	child.open(own, members)
}

// endElections ends those that are under way, and closes the result of a Shrink that was cancelled.
func (c *Communicator) endElections(died bool) {
	for p := range c.series {
		s := &c.series[p]
		s.interrupt()
		s.mu.Lock()
		if s.current != nil {
			<-s.current.done
		}
		if s.child != nil {
			_ = s.child.Close(died) // it has no sends to drop
		}
		s.current, s.child = nil, nil
		s.mu.Unlock()
	}
}

func leftOutError(p purpose) error {
	return fmt.Errorf("comm: %v has left this rank out, since another rank lost its connection to it: %w", p, link.ErrPeerGone)
}

func noQuorumError(d decision) error {
	return fmt.Errorf("comm: no quorum: %d of the %d ranks that may still be running are in touch, and the others may go on "+
		"without them; it takes more than half, or half with the lowest rank (see comm_quorum): %w", d.voters, d.electorate, link.ErrPeerGone)
}
