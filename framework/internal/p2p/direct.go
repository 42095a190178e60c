package p2p

import (
	"cmp"
	"errors"

	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/wire"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/transport"
)

// A receiver may copy an offered message straight out of the sender's memory. The
// sender may cancel at any moment and reuse its buffer, so what was read counts only
// if it is then committed. With a state word, the receiver commits there:
//
//	Offer ->    (copy, commit)    <- Taken
//
// Without one it has to ask:
//
//	Offer ->    (copy)    <- Pulled    Confirm ->
//
// If both buffers are mapped and the receive cannot be cancelled, the sender is invited
// to copy the second half meanwhile:
//
//	Offer ->    <- Share    (both copy)    Copied ->    (commit)    <- Taken
//
// Where a direct copy is slower than streaming, the receiver sends a contested Grant, and copies only
// if the sender stays silent. In both of those cases the sender's part goes to whichever side claims it
// first in the state word, so a sender that is busy or asleep holds nothing up.

// The flags of an offer's state word.
const (
	senderClaimed = 1 << iota
	receiverClaimed
	committed // the message is received
	revoked   // it never will be
)

// claim reports whether the sender's part of the message is still the sender's to move.
func (o *outbound) claim() bool {
	return o.word.Number == 0 || o.word.Set(senderClaimed, receiverClaimed)
}

// revoke keeps the receiver from committing, and reports whether it had done so already.
func (o *outbound) revoke() (tooLate bool) { return o.word.Raise(revoked)&committed != 0 }

// onShare handles the invitation to copy the second half.
func (o *outbound) onShare(share wire.Share) error {
	if o.stage != offered || o.word.Number == 0 || share.Region.Size != len(o.buf) {
		return wire.Violation("an invitation to copy that is out of turn")
	}
	o.stage, o.target, o.offset, o.end = writing, share.Region, share.From, len(o.buf)
	o.peer.link.EnqueueBulk(&o.slot)
	return nil
}

// writePiece copies the next piece of the sender's half, outside the monitor. It gives up without a word if
// the receiver has claimed that half first. When the half is in place or cannot be, it tells the receiver,
// which has the next move in each case. A failure of the tag space or the peer during the copy has passed
// this send by, so the send is ended here.
func (o *outbound) writePiece() (n int) {
	l, ts := o.peer.link, o.request.space
	if ours := o.claim(); ours {
		n = min(o.end-o.offset, link.CopyPiece)
		o.copying = true
		err := l.Copy(o.target, o.offset, o.buf[o.offset:o.offset+n], true)
		o.offset, o.copying = o.offset+n, false
		switch cause := cmp.Or(ts.Err(), ts.group.failure(o.to)); {
		case cause != nil:
			o.abandon(cause)
			return n
		case err != nil:
			l.Post(wire.Signal(wire.KindDeclined, o.id))
		case o.offset == o.end:
			l.Post(wire.Signal(wire.KindCopied, o.id))
		default:
			return n
		}
	}
	o.stage = offered
	o.slot.Remove()
	return n
}

// The rest is the receiver's side.

// pullable reports whether the transport prefers that we copy the message.
func (m *message) pullable() bool { return m.mechanism != 0 && m.preferred }

// contestable reports whether we can copy the message if its sender does not stream it.
//
// A claim is never withdrawn. So once a receive has claimed the message and been cancelled, the sender
// would refuse every contested Grant, and a later receive that is too short to pull would wait for ever.
func (m *message) contestable() bool {
	return m.mechanism != 0 && m.word != 0 && !m.stateWord().Has(receiverClaimed)
}

func (m *message) stateWord() link.StateWord {
	word, _ := m.peer.link.PeerWord(int(m.word), m.id) // it was checked when the offer came
	return word
}

// startPull copies the message into its receive's buffer, with the sender's help if that can be had.
func (in *inbound) startPull() {
	in.buf, in.place = in.receive.buffer(in.message.size), inReceive
	in.pull(in.invite())
}

// invite asks the sender to copy the second half of the message, if it may, and returns how many bytes
// that leaves for us. Nothing can stop a sender that has begun to write, so the receive must be one that
// cannot be cancelled, and the connection is held open until we know that the sender has finished.
func (in *inbound) invite() (ours int) {
	m := in.message
	l := m.peer.link
	if m.word == 0 || in.receive.ctx.Done() != nil || m.size < m.peer.endpoint.shareMin || !m.pullable() || m.mechanism != transport.Mapped {
		return m.size
	}
	region, err := l.Export(in.buf, pool.Write)
	if err != nil || region.Mechanism != transport.Mapped {
		l.Unexport(&region)
		return m.size
	}
	half := m.size / 2 &^ 63 // the two sides write no cache line in common
	in.shared = region
	l.Hold(1)
	l.Post(wire.Share{ID: m.id, From: half, Region: region}.Encode())
	return half
}

// claim takes the sender's part of the message, unless the sender has claimed it.
func (in *inbound) claim() bool { return in.message.stateWord().Set(receiverClaimed, senderClaimed) }

// stopWriters keeps a sender that was invited to write into the receive's buffer from starting. It reports
// whether nobody is writing there.
func (in *inbound) stopWriters() bool { return !in.copying && (in.shared.Size == 0 || in.claim()) }

// watchSender has a message with a contested Grant copied if its sender stays silent.
func (in *inbound) watchSender() {
	if p := in.message.peer; in.receive.room(in.message.size) == in.message.size {
		p.unclaimed.PushBack(&in.unclaimed)
		p.link.WatchForSilence()
	}
}

// Silent implements [link.MessageHandler]. It copies the oldest message that the sender has not begun
// to stream.
func (p *peer) Silent() (again bool) {
	if first := p.unclaimed.Front(); first != nil {
		in := first.Item
		first.Remove()
		if ours := in.claim(); ours {
			in.contested = false
			in.startPull()
		}
	}
	return p.unclaimed.Front() != nil
}

func (in *inbound) pull(end int) {
	region := in.message.region()
	in.stage, in.end, in.path = pulling, end, pathThrough(&region)
	in.message.peer.link.EnqueueBulk(&in.slot)
}

// Advance implements [link.Item]. It copies the next piece from the sender, outside the monitor. The
// receive may be cancelled, or its tag space fail, between any two pieces.
//
// When our part is in place, we commit if the sender's half is too, or if it had none. Otherwise we try to
// claim that half and copy it ourselves, and wait for it only if the sender has begun. A copy that fails
// because the sender has died or cancelled leaves us waiting for the news. If the transport merely has no
// direct way, the rest of the message is asked for in frames. Any other failure, such as that of a
// mechanism that the user has forced, fails both the receive and the send.
func (in *inbound) Advance() (n int, ok bool) {
	m := in.message
	ts := m.space
	if err := in.receive.ctx.Err(); err != nil {
		in.giveBack(err)
		return 0, true
	}
	n = min(in.end-in.have, link.CopyPiece)
	in.copying = true
	err := m.peer.link.Copy(m.region(), in.have, in.buf[in.have:in.have+n], false)
	in.copying = false
	if stopped := ts.Err() != nil && in.stopWriters(); stopped {
		m.drop()
		ts.settle()
		return n, true
	}
	if err == nil {
		in.have += n
	}
	if err == nil && in.have < in.end {
		return n, true
	}
	in.slot.Remove()
	cancelled := errors.Is(err, link.ErrPeerGone) || err != nil && m.stateWord().Has(revoked)
	switch stopped := err != nil && !cancelled && !errors.Is(err, transport.ErrIndirect) && in.stopWriters(); {
	case cancelled:
		in.stage = awaitCancel
	case stopped:
		r, source := in.receive, m.entry.Pattern().Source()
		m.peer.link.Post(wire.Refusal(m.id, err))
		m.drop()
		ts.failReceive(r, source, &link.PeerError{Rank: source, Err: err})
		ts.settle()
	case err != nil:
		in.end, in.path = m.size, byPipeline
		in.grant(false)
	case in.have == m.size || in.halfCopied:
		in.commit()
	default:
		in.stage = awaitHalf
		if ours := in.claim(); ours {
			in.pull(m.size)
		}
	}
	return n, true
}

// onHalf handles the frame that says that the sender has copied its half, or that it cannot, in which case
// we copy that too. Our own half may still be under way, or have failed.
func (in *inbound) onHalf(copied bool) {
	switch {
	case in.shared.Size == 0 || in.stage != pulling && in.stage != awaitHalf: // we have turned to frames
	case !copied:
		in.pull(in.message.size)
	case in.stage == awaitHalf:
		in.commit()
	default:
		in.halfCopied = true
	}
}

// commit is called when every byte that the receive takes is in place, and the send may still be cancelled.
// With a state word, one compare-and-swap decides against the sender's revoke. If we lose, what we have
// may be anything, and the sender's Cancel will undo the match. Without a word, the sender decides, and
// answers with Confirm or Cancel.
func (in *inbound) commit() {
	m := in.message
	in.have, in.end = len(in.buf), len(in.buf)
	if m.word == 0 {
		in.stage = awaitAnswer
		m.peer.link.Post(wire.Signal(wire.KindPulled, m.id))
	} else if won := m.stateWord().Set(committed, revoked); won {
		m.peer.link.Post(wire.Signal(wire.KindTaken, m.id))
		in.arrive()
	} else {
		in.stage = awaitCancel
	}
}
