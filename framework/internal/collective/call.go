package collective

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/gomca/gomca/framework/coll"
	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/p2p"
	"github.com/gomca/gomca/framework/internal/wire"
)

// Every rank numbers its collective calls, and a call's messages carry its number as
// their tag. A call can succeed on one rank and fail on another, and then nobody could
// tell a repeated call from the next one. So a call that fails breaks the group: its
// number goes round in a notice, and every later call fails on every rank.

// running is the lowest bit of a group's state.
const running = 1

var (
	errOverlap = errors.New("a collective call began while another was running on the same communicator; " +
		"give each goroutine its own with Dup")
	errPanic = errors.New("its reduction function or algorithm did not return")
)

// Run makes this rank's next collective call. If a user's function panics in it, the call
// fails on the other ranks and the panic goes on.
func (g *Group) Run(ctx context.Context, call *coll.Call) (err error) {
	state := g.state.Load()
	if state&running != 0 || !g.state.CompareAndSwap(state, state+2+running) {
		// The ranks may have begun the two calls in different orders, so neither can be trusted.
		_ = g.fail(g.state.Load()/2, errOverlap)
		return fmt.Errorf("comm: %w: %w", ErrBroken, errOverlap)
	}
	number, n := state/2+1, &g.network
	sendHold, recvHold := g.job.Heap.Hold(call.Send), g.job.Heap.Hold(call.Recv)
	n.ctx, n.tag, err = ctx, int(number&(1<<31-1)), errPanic
	defer func() {
		if err == nil && g.failedAt(number) {
			err = ErrBroken // two calls that overlapped may have been crossed
		}
		if err != nil && !errors.Is(err, coll.ErrMismatch) {
			err = g.fail(number, err)
			_, _ = n.Wait() // what the algorithm left pending has now been aborted
		}
		sendHold.Release()
		recvHold.Release()
		n.ctx = nil
		g.state.Store(2 * number)
	}()
	if g.failedAt(number) {
		return ErrBroken
	}
	if err := n.context.Err(); err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return g.driver.Run(call)
}

// failedAt reports whether a call, or an earlier one, is known to have failed.
func (g *Group) failedAt(number uint64) bool {
	notice := g.notice.Load()
	return notice != nil && notice.Call != 0 && notice.Call <= number
}

// fail breaks the group from a call on, and returns that call's error.
func (g *Group) fail(number uint64, err error) error {
	if errors.Is(g.network.context.Err(), link.ErrClosed) {
		return link.ErrClosed
	}
	if notice := g.notice.Load(); g.failedAt(number) || notice != nil && notice.Shrinking {
		g.network.context.Abort(ErrBroken)
		return noticeError(g.notice.Load(), number)
	}
	notice := wire.Notice{Call: number, Rank: g.members.Rank(), Cause: err.Error()}
	if peerErr, ok := errors.AsType[*link.PeerError](err); ok && errors.Is(err, link.ErrPeerGone) {
		notice.Gone, notice.Rank, notice.Cause = true, peerErr.Rank, peerErr.Err.Error()
	}
	g.hear(notice)
	return err
}

// A network is the [coll.Network] of the call under way.
type network struct {
	context         *p2p.Context
	ctx             context.Context
	tag             int
	sends, receives []p2p.Request
}

func (n *network) Exchange(to int, out []byte, from int, in []byte) (int, error) {
	return n.context.Exchange(n.ctx, n.tag, to, out, from, in)
}

func (n *network) StartSend(to int, buf []byte) {
	n.sends = append(n.sends, n.context.Isend(n.ctx, to, n.tag, buf))
}

func (n *network) StartRecv(from int, buf []byte) {
	n.receives = append(n.receives, n.context.Irecv(n.ctx, from, n.tag, buf))
}

// Wait never waits long after a request has failed, since that aborts the context.
func (n *network) Wait() (received int, first error) {
	for _, r := range n.receives {
		status, err := r.Wait()
		received, first = received+status.Size, cmp.Or(first, err)
	}
	for _, r := range n.sends {
		_, err := r.Wait()
		first = cmp.Or(first, err)
	}
	n.sends, n.receives = n.sends[:0], n.receives[:0]
	return received, first
}
