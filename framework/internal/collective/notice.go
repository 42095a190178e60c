package collective

import (
	"errors"
	"fmt"

	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/p2p"
	"github.com/gomca/gomca/framework/internal/wire"
)

// ErrBroken is documented in package comm.
var ErrBroken = errors.New("the communicator is broken")

// merge returns what two notices say together: the earliest call that failed, the latest election that
// was decided, and whether any rank has called Shrink.
func merge(known, news wire.Notice) wire.Notice {
	earlier := news.Call != 0 && (known.Call == 0 || news.Call < known.Call)
	if earlier {
		known.Call = news.Call
	}
	if !known.Revoked && (earlier || news.Revoked) {
		known.Gone, known.Rank, known.Cause, known.Revoked = news.Gone && !news.Revoked, news.Rank, news.Cause, news.Revoked
	}
	for p, election := range news.Elections {
		if election.Number > known.Elections[p].Number {
			known.Elections[p] = election
		}
	}
	known.Shrinking = known.Shrinking || news.Shrinking
	return known
}

// Hear implements [p2p.Owner]. It records a notice, passes it on and acts on it, unless it brings no news.
// It runs inside the monitor.
//
// A failed call breaks the collective calls from that one on. A Shrink breaks them all, and the
// program's messages too, so that every rank comes to call Shrink. A decision ends the election.
func (c *Communicator) Hear(news wire.Notice) {
	known := c.known()
	c.record(news)
	if news.Revoked && !known.Revoked {
		c.job.revokeDescendants(c.members.Serial(), news)
	}
}

// known returns what the notices so far say.
func (c *Communicator) known() wire.Notice {
	if notice := c.notice.Load(); notice != nil {
		return *notice
	}
	return wire.Notice{}
}

// record is Hear for this communicator and its Starts, without the communicators that derive from it.
func (c *Communicator) record(news wire.Notice) {
	known := c.known()
	notice := merge(known, news)
	if notice == known {
		return
	}
	c.notice.Store(&notice)
	c.members.Announce(notice)
	// Unless all is to stop, an earlier call that is still running may finish.
	s := state(c.state.Load())
	if stopsAll(&notice) || notice.Call != 0 && (!s.running() || s.number() >= notice.Call) {
		c.network.messages.Break(ErrBroken)
		go c.closeModuleIfDone() // a component's code must not hold up the rank's messages
	}
	if stopsAll(&notice) {
		c.members.TagSpace(p2p.Messages).Break(noticeError(&notice, 0))
	}
	if notice.Shrinking && !notice.Revoked {
		c.revokeDuplicateForShrink()
	}
	for p, election := range notice.Elections {
		if election.Number > known.Elections[p].Number {
			c.series[p].interrupt()
		}
	}
}

// stopsAll reports whether a notice ends the communicator's messages and every collective call.
func stopsAll(notice *wire.Notice) bool { return notice.Shrinking || notice.Revoked }

// noticeError returns the error of the call with this number, which a notice has failed. The call that
// the notice is about fails with the cause itself, and any other with [ErrBroken].
func noticeError(notice *wire.Notice, number uint64) error {
	if notice.Revoked {
		return fmt.Errorf("comm: %w since rank %d of the job has revoked it: %q", ErrBroken, notice.Rank, notice.Cause)
	}
	if notice.Call == 0 {
		return fmt.Errorf("comm: %w since a rank has called Shrink: call Shrink here too", ErrBroken)
	}
	cause := &reportedError{p2p.ErrAborted, fmt.Sprintf("it gave up the collective call: %q", notice.Cause)}
	if notice.Gone {
		cause = &reportedError{link.ErrPeerGone, fmt.Sprintf("a collective call found it gone: %q", notice.Cause)}
	}
	var first error = &link.PeerError{Rank: notice.Rank, Err: cause}
	if number == notice.Call && !notice.Shrinking {
		return first
	}
	if !notice.Gone {
		first = errors.New(first.Error()) // a later call was not itself aborted
	}
	if notice.Shrinking {
		return fmt.Errorf("comm: %w since a rank has called Shrink, after collective call %d failed: %w", ErrBroken, notice.Call, first)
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
