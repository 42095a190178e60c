package comm

import (
	"errors"
	"sync/atomic"

	"github.com/gomca/gomca/framework/internal/collective"
	"github.com/gomca/gomca/framework/internal/p2p"
	"github.com/gomca/gomca/framework/pool"
)

// A Comm is a communicator: some of a job's ranks, numbered from 0, with tags and an
// order of collective calls of their own. [Init] returns the one that holds all ranks, and
// [Comm.Split] and its like derive others from it.
//
// Memory from Alloc, windows and their keys belong to the job. Any of its communicators
// serves for them, even one that is broken or closed.
type Comm struct {
	job      *job
	group    *collective.Communicator
	members  *p2p.Membership
	messages messenger
	observer *observer // the job's

	background *Comm // what its Starts run on; only their goroutine uses the field

	ops [8]atomic.Pointer[knownOp] // the first functions of its reductions, which are slow to recognise
}

func newComm(j *job, g *collective.Communicator) *Comm {
	c := &Comm{job: j, group: g, members: g.Members(), messages: g.Members().TagSpace(p2p.Messages), observer: j.observer}
	if j.observer != nil {
		c.messages = observedMessenger{c.messages, c}
	}
	return c
}

// Rank returns this process's number, from 0 to Size()-1.
func (c *Comm) Rank() int { return c.members.Rank() }

// Size returns the number of ranks, living or not.
func (c *Comm) Size() int { return c.members.Size() }

// WorldRank returns the number that a rank has in the communicator from [Init]. It
// returns [ProcNull] and [AnySource] as they are, and ProcNull for any other number
// that is not a rank.
func (c *Comm) WorldRank(rank int) int {
	switch {
	case rank == AnySource:
		return AnySource
	case rank < 0 || rank >= c.Size():
		return ProcNull
	}
	return c.members.WorldRank(rank)
}

// Alloc returns size zeroed bytes, aligned to 64, that ranks on this host can
// map. They stay valid until [Comm.Free], whoever closes or dies. The collector
// does not scan them, so they must not hold Go pointers.
func (c *Comm) Alloc(size int) ([]byte, error) {
	buf, err := c.job.heap.Alloc(size)
	if errors.Is(err, pool.ErrClosed) {
		err = ErrClosed
	}
	return buf, err
}

// Free gives back a slice from Alloc, before or after Close. It refuses one that
// a call of this rank still uses. It closes the windows over it, and never waits
// for a peer: the memory is reused only when the last one has left it.
func (c *Comm) Free(buf []byte) error { return c.job.heap.Free(buf) }
