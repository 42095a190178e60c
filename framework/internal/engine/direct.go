package engine

import (
	"errors"
	"time"

	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/transport"
)

// A receiver may copy an offered message out of the sender's memory. The sender
// may cancel at any moment and reuse its buffer, so what was read counts only if
// it is then committed. With a latch, the receiver commits by itself:
//
//	offer ->   (copy, commit)   <- taken
//
// Without one it has to ask:
//
//	offer ->   (copy)   <- pulled   done ->
//
// If the receive's buffer is mapped too and the receive cannot be cancelled, the
// sender is invited to copy the second half at the same time. If it has not
// begun when the first half is in place, the receiver takes that too. Whoever
// finishes last commits, and sends taken or done. Of a short message whose sender
// is awake, the first half is empty: a line that the receiver has read is slow for
// the sender to write again, and most senders do. Where such lines are slower still,
// the halves are equal and the sender watches for those lines; see helpRecord.
//
// When setting a latch fails, the other side has decided otherwise and its frame
// is on the way.

// copyChunk bounds one direct copy, and so how long it holds the lock and the
// collector.
const copyChunk = 512 << 10

func (e *Engine) startPull(r *request) {
	if r.latch.word != nil && !r.latch.set(latchPulling, latchPushing|latchRevoked) {
		return
	}
	if r.offset, r.end = 0, r.length; e.exportForShare(r) {
		e.invite(r, r.length/2&^63)
	}
	e.startJob(r, pulling)
}

// startPush invites the sender to copy all of a message, if it may. It leaves the
// latch alone, and so in the sender's cache.
func (e *Engine) startPush(r *request) bool {
	if !e.exportForShare(r) {
		return false
	}
	r.offset = 0
	e.invite(r, 0)
	return true
}

// exportForShare reports whether the sender may write into a receive's buffer.
func (e *Engine) exportForShare(r *request) bool {
	if r.exported.Size != 0 {
		return true
	}
	if r.latch.word == nil || r.ctx != nil || r.length < e.shareMin || r.remote.Mechanism != transport.Mapped {
		return false
	}
	if region, err := r.peer.direct.Export(r.buf[:r.length], pool.Write); err == nil {
		r.exported = region
	}
	if r.exported.Mechanism != transport.Mapped {
		r.unexport()
	}
	return r.exported.Size != 0
}

// invite leaves the bytes from split on to the sender.
func (e *Engine) invite(r *request, split int) {
	r.end = split
	e.control(r.peer, header(frameShare, uint64(r.length), r.id), e.body().word(uint64(split)).region(r.exported))
}

func (e *Engine) startJob(r *request, s stage) {
	r.stage = s
	e.jobs.push(&r.link)
	e.attend(r.peer)
}

// patience is how long an idle receiver lets a sender take to start streaming
// before it copies the message itself: a fraction of what that would cost.
func (e *Engine) patience() time.Duration {
	if r := e.stealable.first(); r != nil {
		return min(time.Duration(r.length/16), 200*time.Microsecond)
	}
	return 0
}

// steal starts copying a message that was left to a sender who is busy or asleep.
func (e *Engine) steal() bool {
	for r := e.stealable.first(); r != nil; r = e.stealable.first() {
		if r.link.unlink(); r.exported.Size != 0 {
			e.takeShare(r)
		} else {
			e.startPull(r)
		}
		if r.stage == pulling {
			return true
		}
	}
	return false
}

// work copies one chunk for the oldest job.
func (e *Engine) work(r *request) {
	if err := r.expired(); err != nil {
		e.abandon(r, err)
		return
	}
	if r.stage == copying {
		e.copyChunkOf(r)
		return
	}
	chunk := r.buf[r.offset:min(r.end, r.offset+copyChunk)]
	var err error
	if r.stage == pulling {
		err = r.peer.direct.Get(r.remote, r.offset, chunk)
	} else {
		err = r.peer.help(r, chunk)
	}
	if err == nil {
		if r.offset += len(chunk); r.offset < r.end {
			return
		}
	}
	r.link.unlink()
	if r.stage == helping {
		e.endHelp(r, err)
	} else {
		e.endPull(r, err)
	}
}

func (e *Engine) endPull(r *request, err error) {
	p := r.peer
	r.stage = accepted
	switch {
	case errors.Is(err, ErrPeerGone):
		// The connection is about to say so, after the frames that it still holds.
	case errors.Is(err, transport.ErrIndirect):
		if r.latch.word != nil {
			r.latch.unset(latchPulling)
		}
		e.control(p, header(frameGrant, uint64(r.length), r.id), nil)
	case err != nil:
		e.abandon(r, e.blame(p, err))
	case r.latch.word == nil:
		e.control(p, header(framePulled, 0, r.id), nil)
	case r.end == r.length:
		e.commitPull(r)
	case !e.takeShare(r):
		if had, _ := r.latch.swap(latchPulled, 0); had&latchHelped != 0 {
			e.commitPull(r)
		}
	}
}

// takeShare goes on to the second share, unless the sender has claimed it.
func (e *Engine) takeShare(r *request) bool {
	if !r.latch.set(latchStolen|latchPulling, latchHelping|latchPushing) {
		return false
	}
	r.end = r.length
	e.startJob(r, pulling)
	return true
}

func (e *Engine) commitPull(r *request) {
	if r.latch.set(latchCommitted, latchRevoked) {
		e.control(r.peer, header(frameTaken, 0, r.id), nil)
		e.received(r, directPath(r.remote))
	}
}

// written reports whether the sender may be writing into a receive's buffer,
// after making sure that it will not start.
func (r *request) written() bool {
	return r.stage >= accepted && r.exported.Size != 0 && r.latch.word != nil &&
		!r.latch.set(latchStolen, latchHelping) && r.latch.has(latchHelping) && !r.latch.has(latchHelped|latchRevoked)
}

func (e *Engine) onDecline(p *peer, id uint64) {
	if r := p.accepted.get(id); r != nil && r.stage == accepted && r.latch.has(latchPulled) {
		r.link.unlink()
		e.takeShare(r)
	}
}

func (e *Engine) onDone(p *peer, id uint64) {
	if r := p.accepted.get(id); r != nil && r.stage == accepted {
		e.received(r, directPath(r.remote))
	}
}

// The rest is the sender's side.

func (e *Engine) onShare(p *peer, id uint64, length int, in *reader) error {
	from, region := in.length(), in.region()
	r, claim := p.offered.get(id), uint64(latchHelping)
	if from == 0 {
		claim |= latchPulled // there is no first share
	}
	switch {
	case r == nil, r.stage == granted, r.stage == streaming:
		return nil // cancelled, or granted before a pull that failed
	case in.bad, r.stage != offered, r.latch.word == nil, length > len(r.buf), from >= length, region.Size != length:
		return violation("a malformed invitation to copy")
	case r.latch.set(claim, latchStolen):
		r.remote, r.offset, r.end = region, from, length
		e.startJob(r, helping)
	}
	return nil
}

func (e *Engine) endHelp(r *request, err error) {
	r.stage = offered
	if err != nil {
		r.latch.unset(latchHelping)
		e.control(r.peer, header(frameDecline, 0, r.id), nil)
	} else if had, _ := r.latch.swap(latchHelped, 0); had&latchPulled != 0 {
		r.latch.set(latchCommitted, 0)
		e.commitSend(r)
	}
}

// onRead handles the news that the receiver has copied the message.
func (e *Engine) onRead(p *peer, id uint64, committed bool) {
	switch r := p.offered.get(id); {
	case r == nil || r.stage != offered:
	case committed:
		e.sent(r, directPath(r.exported))
	default:
		e.commitSend(r)
	}
}

// commitSend finishes a send once the receiver is sure to learn of it.
func (e *Engine) commitSend(r *request) {
	p := r.peer
	if e.control(p, header(frameDone, 0, r.id), nil) {
		e.sent(r, directPath(r.exported))
		return
	}
	r.stage = committing
	p.controls[len(p.controls)-1].commits = r
}
