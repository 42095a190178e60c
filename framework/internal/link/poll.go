package link

import (
	"time"

	"github.com/gomca/gomca/framework/internal/lines"
	"github.com/gomca/gomca/framework/internal/progress"
	"github.com/gomca/gomca/framework/internal/wire"
	"github.com/gomca/gomca/framework/transport"
)

// One poll moves about pollBytes each way, so that other links and other goroutines get their
// turn. A frame counts frameCost more than its payload.
const (
	pollBytes = 256 << 10
	frameCost = 2 << 10
)

// Poll implements [progress.Pollable]. It is the only place where frames are taken from a connection
// after the hello. It hands each to the handler that its kind belongs to, until none is left, the
// budget is spent or the caller's event is done. An error of the connection or of a handler ends the
// link. Then it advances the queues, for which it may leave the monitor.
//
// If the connection is a [transport.Filler] and the next pieces of a message have a known place,
// they are received straight into it, and the handler sees no frames for them.
//
// A frame is released only when the next is wanted, so that the answer to a short message need not
// wait for that.
func (l *Link) Poll(until *progress.Event) (worked bool) {
	for budget := pollBytes; budget > 0 && l.in != nil && !l.inUse; budget -= frameCost {
		l.releaseFrame()
		if l.filler != nil {
			n, idle := l.fill()
			if n > 0 {
				worked, budget = true, budget-n
				continue
			}
			if idle {
				break
			}
		}
		h, payload, ok, err := l.in.Poll()
		l.lent = ok
		if !ok && err == nil {
			break
		}
		switch kind := wire.KindOf(h); {
		case err != nil:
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
		worked, budget = true, budget-len(payload)
		if until.Done() {
			break
		}
	}
	if l.queued() || l.silentAt != 0 || l.goodbye.done {
		worked = l.advance(worked)
	}
	return worked
}

// advance is the part of Poll that no frame causes. It sends what is queued. Then it closes a
// connection that has outlasted Close and is held no more, or else attends to the watch for silence:
// any work starts that afresh, and when its time is up the handler is told.
//
// It is told whether the poll has found work so far, and reports the same.
func (l *Link) advance(worked bool) bool {
	worked = l.advanceQueues(true) || worked
	switch {
	case l.inUse:
	case l.goodbye.done && l.holds == 0:
		l.disconnect()
	case l.silentAt == 0:
	case worked:
		l.WatchForSilence()
	case progress.Now() >= l.silentAt:
		if again := l.messages.Silent(); !again {
			l.silentAt = 0
		}
		return true
	}
	return worked
}

// releaseFrame gives the connection back the latest frame, if that is still lent.
func (l *Link) releaseFrame() {
	if l.lent {
		l.lent = false
		l.in.Release()
	}
}

// fill receives pieces of a message straight into their place, and returns their length. Idle says
// that nothing else has arrived, so that polling the connection would be in vain.
func (l *Link) fill() (n int, idle bool) {
	h, dst := l.messages.Sink()
	if len(dst) == 0 {
		return 0, false
	}
	n, idle = l.filler.Fill(h, dst)
	if n > 0 {
		l.messages.Filled(n)
	}
	return n, idle
}

// Drain handles whatever has arrived by now. It may leave the monitor.
func (l *Link) Drain() {
	// A peer that keeps sending must not keep us here. No connection holds this much.
	for worked, polls := true, 0; worked && polls < 1024; polls++ {
		l.awaitUnused()
		worked = l.Poll(new(progress.Event))
	}
}

// Expect says that a caller is about to wait for the peer. The link is dialled if need be, and polled.
func (l *Link) Expect() {
	if l.in == nil {
		l.connect()
	}
	l.source.Activate()
}

// silence is how long a peer that is polling takes to answer, at the most.
const silence = 20 * time.Microsecond

// WatchForSilence has the handler of messages told once the link has had no work for a moment.
func (l *Link) WatchForSilence() {
	l.silentAt = progress.Now() + silence
	l.source.Activate()
}

// CopyOut is copy, for the payload of the frame that is being handled.
func (l *Link) CopyOut(dst, payload []byte) int {
	switch {
	case len(payload) < extractMin:
		return copy(dst, payload)
	case l.extractor == nil:
		return lines.Read(dst, payload)
	}
	return l.extractor.Extract(dst, payload)
}

// extractMin is the length below which nothing beats the built-in copy.
const extractMin = 256

// Arm implements [progress.Pollable]. It asks the connection for a wake-up when a frame arrives, and
// also when there is room if anything waits to be sent.
//
// It refuses while the link has work that no wake-up would announce: a queued item that has not been
// tried, a watch for silence, or a connection that is due to be closed.
func (l *Link) Arm() (armed bool) {
	if l.inUse {
		return true // its user wakes the source afterwards
	}
	l.releaseFrame()
	// Writable is about the frame that Send last refused, so the item that is due must have been tried.
	sending := l.queued() && !l.paused
	if sending && !l.refused || l.silentAt != 0 || l.goodbye.done && l.holds == 0 {
		return false
	}
	return !l.in.Arm(transport.Readable, l.wake) && (!sending || !l.out.Arm(transport.Writable, l.wake))
}

// Disarm implements [progress.Pollable]. It spares the peer the cost of waking us for its next frame.
func (l *Link) Disarm() {
	if l.disarmer != nil && !l.inUse {
		l.disarmer.Disarm(transport.Readable)
	}
}
