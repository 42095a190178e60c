package comm

import (
	"errors"

	"github.com/gomca/gomca/framework/internal/collective"
	"github.com/gomca/gomca/framework/internal/p2p"
	"github.com/gomca/gomca/framework/pool"
)

// A Comm is this process's part in a job.
type Comm struct {
	job         *job
	members     *p2p.Group
	messages    *p2p.Context
	collectives *collective.Group
}

func newComm(j *job, g *collective.Group) *Comm {
	return &Comm{job: j, members: g.Members(), messages: g.Members().Context(p2p.Messages), collectives: g}
}

// Rank returns this process's number, from 0 to Size()-1.
func (c *Comm) Rank() int { return c.members.Rank() }

// Size returns the number of ranks in the job, living or not.
func (c *Comm) Size() int { return c.members.Size() }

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

// Close leaves the job. Pending calls fail with [ErrClosed], and messages whose sends
// have returned are delivered. It does not wait for other ranks to finish. It returns
// an error if it had to drop a send to a living rank, or if a peer was still using a
// window after comm_linger. A second Close does nothing.
func (c *Comm) Close() error { return c.job.close() }
