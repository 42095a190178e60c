package collective

import (
	"context"
	"errors"
	"fmt"

	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/p2p"
	"github.com/gomca/gomca/framework/internal/wire"
)

// Every rank numbers its collective calls, and a call's messages carry its number as
// their tag. A call can succeed on one rank and fail on another, and then nobody could
// tell a repeated call from the next one. So a call that fails breaks the group: its
// number goes round in a notice, and every later call fails on every rank.

// The errors of collective calls. Package comm documents them.
var (
	ErrMismatch = errors.New("the arguments of a collective call do not match")
	ErrBroken   = errors.New("the communicator is broken")
)

var (
	errOverlap = errors.New("a collective call began while another was running on the same communicator; " +
		"give each goroutine its own with Dup")
	errPanic = errors.New("its reduction function did not return")
)

// run makes body this rank's next collective call, which uses the buffers. If a user's
// function panics in it, the call fails on the other ranks and the panic goes on.
func (g *Group) run(ctx context.Context, send, recv []byte, body func() error) (err error) {
	state := g.state.Load()
	if state&running != 0 || !g.state.CompareAndSwap(state, state+2+running) {
		// The ranks may have begun the two calls in different orders, so neither can be trusted.
		_ = g.fail(g.state.Load()/2, errOverlap)
		return fmt.Errorf("comm: %w: %w", ErrBroken, errOverlap)
	}
	number := state/2 + 1
	sendHold, recvHold := g.heap.Hold(send), g.heap.Hold(recv)
	g.ctx, g.tag, err = ctx, int(number&(1<<31-1)), errPanic
	defer func() {
		sendHold.Release()
		recvHold.Release()
		g.ctx = nil
		if err == nil && g.brokenAt(number) {
			err = ErrBroken // two calls that overlapped may have been crossed
		}
		if err != nil && !errors.Is(err, ErrMismatch) {
			err = g.fail(number, err)
		}
		g.state.Store(2 * number)
	}()
	if g.brokenAt(number) {
		return ErrBroken
	}
	if err := g.context.Err(); err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return body()
}

// brokenAt reports whether a call, or an earlier one, is known to have failed.
func (g *Group) brokenAt(number uint64) bool {
	notice := g.notice.Load()
	return notice != nil && notice.Call <= number
}

// fail breaks the group from a call on, and returns that call's error.
func (g *Group) fail(number uint64, err error) error {
	if errors.Is(g.context.Err(), link.ErrClosed) {
		return link.ErrClosed
	}
	if g.brokenAt(number) {
		g.context.Abort(ErrBroken)
		return noticeError(g.notice.Load(), number)
	}
	notice := wire.Notice{Call: number, Rank: g.rank, Cause: err.Error()}
	if peerErr, ok := errors.AsType[*link.PeerError](err); ok && errors.Is(err, link.ErrPeerGone) {
		notice.Gone, notice.Rank, notice.Cause = true, peerErr.Rank, peerErr.Err.Error()
	}
	g.hear(notice)
	return err
}

// hear records a notice and passes it on, unless it brings no news.
func (g *Group) hear(notice wire.Notice) {
	g.noticeMu.Lock()
	defer g.noticeMu.Unlock()
	if known := g.notice.Load(); known != nil && known.Call <= notice.Call {
		return
	}
	g.notice.Store(&notice)
	g.group.Announce(notice)
	// An earlier call that is still running may finish.
	if state := g.state.Load(); state&running == 0 || state/2 >= notice.Call {
		g.context.Abort(ErrBroken)
	}
}

// noticeError returns the error of a call that a notice has failed.
func noticeError(notice *wire.Notice, number uint64) error {
	cause := &reportedError{p2p.ErrAborted, fmt.Sprintf("it gave up the collective call: %q", notice.Cause)}
	if notice.Gone {
		cause = &reportedError{link.ErrPeerGone, fmt.Sprintf("a collective call found it gone: %q", notice.Cause)}
	}
	var first error = &link.PeerError{Rank: notice.Rank, Err: cause}
	if number == notice.Call {
		return first
	}
	if !notice.Gone {
		first = errors.New(first.Error()) // a later call was not itself aborted
	}
	return fmt.Errorf("comm: %w since collective call %d failed: %w", ErrBroken, notice.Call, first)
}

// A reportedError is an error of which another rank has told us.
type reportedError struct {
	kind error
	text string
}

func (e *reportedError) Error() string { return e.text }

func (e *reportedError) Unwrap() error { return e.kind }
