package collective

import (
	"context"
	"errors"
	"fmt"

	"github.com/gomca/gomca/framework/coll"
	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/ranks"
	"github.com/gomca/gomca/framework/internal/wire"
)

// Every rank numbers its collective calls, and a call's messages carry its number as
// their tag. A call can succeed on one rank and fail on another, and then nobody could
// tell a repeated call from the next one. So a call that fails breaks the communicator: its
// number goes round in a notice, and every later call fails on every rank.

// A state is the number of a communicator's latest call, and its kind while it runs:
//
//	| number, 56 bits | kind + 1, or 0, 8 bits |
type state uint64

func (s state) number() uint64  { return uint64(s >> 8) }
func (s state) running() bool   { return uint8(s) != 0 }
func (s state) kind() coll.Kind { return coll.Kind(s) - 1 }
func (s state) tag() int        { return int(s.number() & (wakeTag - 1)) }

// wakeTag is the tag of a message that only wakes a rank; see [coll.Shared]. It has no call's number, since
// the sleeper may be a call ahead of the rank that wakes it.
const wakeTag = 1 << 30

var (
	errOverlap = errors.New("a collective call began while another was running on the same communicator; " +
		"give each goroutine its own with Dup")
	errPanic = errors.New("its reduction function or algorithm did not return")
)

// Run makes this rank's next collective call, outside the monitor. Any failure but a mismatch of
// arguments, which every rank sees alike, breaks the communicator.
//
// The deferred function ends the call, however that came about. The error is errPanic until the
// algorithm returns, so if a user's function panics, the call fails on the other ranks and the
// panic goes on. No request is pending on return, so the buffers are the caller's again.
//
// Run stores the state and then reads the notice, and Hear does the reverse. So a notice that comes
// as the call begins is either seen here, or breaks the tag space under the call.
func (c *Communicator) Run(ctx context.Context, call *coll.Call) (err error) {
	before := state(c.state.Load())
	number, n := before.number()+1, &c.network
	during := state(number<<8 | uint64(call.Kind+1))
	alone := !before.running() && c.state.CompareAndSwap(uint64(before), uint64(during))
	if !alone {
		// The ranks may have begun the two calls in different orders, so neither can be trusted.
		_ = c.fail(state(c.state.Load()).number(), errOverlap)
		return fmt.Errorf("comm: %w: %w", ErrBroken, errOverlap)
	}
	sendHold, recvHold := c.job.Heap.Hold(call.Send), c.job.Heap.Hold(call.Recv)
	n.ctx, n.tag, err = ctx, during.tag(), errPanic
	defer func() {
		if err == nil && c.failedAt(number) {
			err = ErrBroken // two calls that overlapped may have been crossed
		}
		if err != nil && !errors.Is(err, coll.ErrMismatch) {
			err = c.fail(number, err)
			_, _ = n.Wait() // what the algorithm left pending has now been aborted
		}
		sendHold.Release()
		recvHold.Release()
		n.ctx = nil
		c.state.Store(number << 8)
		c.closeModuleIfDone()
	}()
	if c.failedAt(number) {
		return ErrBroken
	}
	if err := n.messages.Err(); err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	err = c.driver.Run(call)
	if err != nil && errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("comm: %v: %w", call.Kind, err)
	}
	return err
}

// CallName implements [p2p.Owner].
func (c *Communicator) CallName(tag int) string {
	s, number := state(c.state.Load()), tag
	if tag == wakeTag {
		number = s.tag()
	}
	switch {
	case !s.running() || s.tag() != number:
		return fmt.Sprintf("collective call %d", number)
	case c.network.awaited != nil:
		return fmt.Sprintf("%v, collective call %d, which lacks %s", s.kind(), number, ranks.Text(c.network.awaited()))
	}
	return fmt.Sprintf("%v, collective call %d", s.kind(), number)
}

// failedAt reports whether a call, or an earlier one, is known to have failed.
func (c *Communicator) failedAt(number uint64) bool { return fails(c.notice.Load(), number) }

// fails reports whether a notice, which may be nil, says that a call or an earlier one has failed.
func fails(notice *wire.Notice, number uint64) bool {
	return notice != nil && notice.Call != 0 && notice.Call <= number
}

// fail breaks the communicator from a call on, and returns that call's error. If a notice already explains
// the failure, the error is the notice's, so that all ranks name the same cause. Otherwise this rank
// is the first to know, and sends a notice that names itself, or the rank that it found gone.
func (c *Communicator) fail(number uint64, err error) error {
	if errors.Is(c.network.messages.Err(), link.ErrClosed) {
		return link.ErrClosed
	}
	if notice := c.notice.Load(); c.failedAt(number) || notice != nil && stopsAll(notice) {
		c.job.Poller.Do(func() { c.network.messages.Break(ErrBroken) })
		return noticeError(c.notice.Load(), number)
	}
	notice := wire.Notice{Call: number, Rank: c.members.Rank(), Cause: err.Error()}
	if peerErr, ok := errors.AsType[*link.PeerError](err); ok && errors.Is(err, link.ErrPeerGone) {
		notice.Gone, notice.Rank, notice.Cause = true, peerErr.Rank, peerErr.Err.Error()
	}
	c.members.Tell(notice)
	return err
}
