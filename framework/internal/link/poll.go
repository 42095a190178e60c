package link

import (
	"github.com/gomca/gomca/framework/internal/lines"
	"github.com/gomca/gomca/framework/internal/progress"
	"github.com/gomca/gomca/framework/internal/wire"
	"github.com/gomca/gomca/framework/transport"
)

// One poll moves about pollBytes each way, so that it holds the lock briefly and
// other links get their turn. A frame counts frameCost more than its payload.
const (
	pollBytes = 256 << 10
	frameCost = 2 << 10
)

// Poll implements [progress.Pollable].
func (l *Link) Poll(until *progress.Event) (worked bool) {
	return l.recvMu.TryLock() && l.pollAndUnlock(until)
}

func (l *Link) pollAndUnlock(until *progress.Event) (worked bool) {
	for budget := pollBytes; budget > 0 && l.in != nil; budget -= frameCost {
		if l.filler != nil {
			n, idle := l.fill()
			if budget -= n; n > 0 {
				worked = true
				continue
			}
			if idle {
				break
			}
		}
		h, payload, ok := l.Next()
		if !ok {
			break
		}
		var err error
		n := len(payload)
		switch kind := wire.KindOf(h); {
		case l.loan.state == failed:
			err = l.loan.err
		case kind == wire.KindEager:
			n = l.messages.Eager(h, payload, until)
		case kind < wire.KindEager:
			err = l.onDepartureFrame(h, payload)
		case kind < wire.KindAccess:
			err = l.messages.Frame(h, payload)
		default:
			err = l.windows.Frame(h, payload)
		}
		if err != nil {
			l.end(err)
		}
		worked, budget = true, budget-n
		if until.Done() {
			break
		}
	}
	if l.queued.Load() && l.advanceQueues(true) {
		worked = true
	}
	if worked {
		l.source.NoteWork()
	}
	l.recvMu.Unlock()
	return worked
}

// Drain handles whatever has arrived by now, waiting for the lock if need be.
func (l *Link) Drain() {
	// A peer that keeps sending must not keep us here. No connection holds this much.
	for worked, polls := true, 0; worked && polls < 1024; polls++ {
		l.recvMu.Lock()
		worked = l.pollAndUnlock(&progress.Never)
	}
}

// fill receives pieces of a message straight into their place.
func (l *Link) fill() (n int, idle bool) {
	if h, dst := l.messages.Sink(); len(dst) > 0 && l.loan.state <= handled {
		l.endLoan()
		if n, idle = l.filler.Fill(h, dst); n > 0 {
			l.messages.Filled(n)
		}
	}
	return n, idle
}

// A loan is the frame that the connection has lent. It is released only when the next is
// wanted, so that the answer to a short message need not wait for that.
type loan struct {
	state loanState
	err   error // why it has failed
	// These are set by PutBack.
	header  transport.Header
	payload []byte
}

type loanState uint8

const (
	none loanState = iota
	handled
	putBack
	failed
)

func (l *Link) endLoan() {
	if l.loan.state == handled {
		l.in.Release()
		l.loan.state = none
	}
}

// Next returns the next frame of a connected link, whose payload is lent until the receive lock
// is released or Next is called again. The caller handles the frame or gives it to PutBack. A
// failed connection yields frames of no kind.
func (l *Link) Next() (h transport.Header, payload []byte, ok bool) {
	switch l.loan.state {
	case handled:
		l.in.Release()
	case putBack:
		l.loan.state = handled
		return l.loan.header, l.loan.payload, true
	case failed:
		return h, nil, true
	}
	h, payload, ok, err := l.in.Poll()
	if ok {
		l.loan.state = handled
		return h, payload, true
	}
	l.loan.state = none
	if err != nil {
		l.Fail(err)
	}
	return transport.Header{}, nil, err != nil
}

// PutBack leaves a frame from Next to be returned again.
func (l *Link) PutBack(h transport.Header, payload []byte) {
	if l.loan.state == handled {
		l.loan.state, l.loan.header, l.loan.payload = putBack, h, payload
	}
	l.source.Activate()
}

// Fail has the next poll end the link. It needs the receive lock.
func (l *Link) Fail(cause error) { l.loan.state, l.loan.err = failed, cause }

// NextBriefly is the start of a wait, for a caller that can handle the likeliest frames in fewer
// steps than Poll. It polls the active links for a moment, and returns the first frame as
// [Link.Next] does, with the receive lock held. It returns nil when the moment has passed, the
// event is done, or a link has other work.
func (m *Mesh) NextBriefly(until *progress.Event) (*Link, transport.Header, []byte) {
	poller := m.config.Poller
	for round := range poller.Brief() {
		for i := range poller.ActiveCount() {
			l := poller.Active(i).(*Link)
			if !l.recvMu.TryLock() {
				continue
			}
			if l.queued.Load() || l.in == nil {
				l.recvMu.Unlock()
				return nil, transport.Header{}, nil
			}
			if h, payload, ok := l.Next(); ok {
				if l.source.NoteWork(); round > 0 {
					poller.Earn()
				}
				return l, h, payload
			}
			l.recvMu.Unlock()
		}
		if until.Done() {
			break
		}
	}
	return nil, transport.Header{}, nil
}

// CopyOut is copy, for the payload of the frame that is being handled.
func (l *Link) CopyOut(dst, payload []byte) int {
	if len(payload) < extractMin {
		return copy(dst, payload)
	}
	return l.extractor.Extract(dst, payload)
}

// plainExtractor stands in for a connection that has no way of its own.
type plainExtractor struct{}

func (plainExtractor) Extract(dst, payload []byte) int { return lines.Read(dst, payload) }

// extractMin is the length below which nothing beats the built-in copy.
const extractMin = 256

// Arm implements [progress.Pollable].
func (l *Link) Arm() (armed bool) {
	if !l.recvMu.TryLock() {
		return false
	}
	defer l.recvMu.Unlock()
	if l.goodbye.said {
		l.closeIfUnused()
	}
	if l.in == nil {
		return true
	}
	// Writable is about the frame that Send last refused, so that is tried first.
	l.endLoan()
	if l.loan.state != none || l.messages.Idle() || l.advanceQueues(true) || l.in.Arm(transport.Readable, l.wake) {
		return false
	}
	l.sendMu.Lock()
	defer l.sendMu.Unlock()
	return !l.queued.Load() || l.paused || !l.out.Arm(transport.Writable, l.wake)
}
