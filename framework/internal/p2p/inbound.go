package p2p

import (
	"github.com/gomca/gomca/framework/internal/element"
	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/list"
	"github.com/gomca/gomca/framework/internal/wire"
	"github.com/gomca/gomca/framework/transport"
)

// The receiver of an offer grants a range of it, and the sender streams that:
//
//	Offer ->    <- Grant    Data ->    Data ->
//
// The last piece is the commit point. Until it goes, the sender can Cancel, and after that the send has
// succeeded. So the receiver must keep the whole message, even if its receive is cancelled meanwhile.
// The pieces go straight into the receive's buffer if there is one with room, and otherwise into a
// buffer of our own.
//
// That would not do for a long message whose receive is too short, or for a synchronous one. Such a
// transfer is provisional: the sender streams only what the receive takes, and goes on waiting. The
// receiver then commits as after a direct copy (direct.go). If the receive is cancelled first, the
// pieces are discarded, and the next receive starts again.

// An inbound is the receiving side of a message whose bytes are on their way.
type inbound struct {
	message *message
	receive *request // nil while it is not tied
	stage   inboundStage

	// The bytes from have to end are due in buf. That is chosen when the first of them come.
	buf         []byte
	have, end   int
	place       place
	provisional bool
	copying     bool // a goroutine is copying to or from the receive's buffer, outside the monitor
	path        path

	// The rest is for direct copies.
	slot       link.Slot
	contested  bool                // the Grant was, and no piece has come yet
	unclaimed  list.Node[*inbound] // among those of the peer that are so, and tied
	shared     transport.Region    // our buffer, if the sender was invited to write it
	halfCopied bool                // the sender has written its half
}

type inboundStage uint8

const (
	arriving    inboundStage = iota // pieces are coming
	pulling                         // we are copying from the sender's memory
	awaitHalf                       // we have copied our half, and the sender is copying its own
	awaitAnswer                     // we have what we need, and have asked the sender to confirm
	awaitCancel                     // the sender has cancelled or died, and we are about to hear of it
)

// A place says what an inbound's buf is.
type place uint8

const (
	undecided place = iota
	inReceive
	inMessage
	discarded // there is none
)

func (m *message) newInbound() *inbound {
	in := m.peer.endpoint.inbounds.get()
	*in = inbound{message: m, end: m.size, path: byPipeline}
	in.slot.Item, in.unclaimed.Item, m.inbound = in, in, in
	return in
}

// retire ends an inbound, and unties its receive.
func (in *inbound) retire() {
	m := in.message
	p := m.peer
	if in.shared.Size != 0 {
		p.link.Unexport(&in.shared)
		p.link.Hold(-1)
	}
	in.slot.Remove()
	in.untie()
	if p.filling == in {
		p.filling = nil
	}
	if p.eager == m {
		p.eager = nil
	}
	m.inbound, in.message, in.buf = nil, nil, nil
	p.endpoint.inbounds.put(in)
}

// untie leaves a receive that is still posted to be matched again. Settle must follow.
func (in *inbound) untie() {
	in.unclaimed.Remove()
	if r := in.receive; r != nil {
		in.receive, r.inbound = nil, nil
		r.space.contend(r)
	}
}

// tie gives a message that is not whole to a receive, and asks for its bytes unless they are coming.
func (m *message) tie(r *request) {
	in, fresh := m.inbound, m.inbound == nil
	if fresh {
		in = m.newInbound()
	}
	in.receive, r.inbound = r, in
	if fresh {
		in.fetch()
	}
	if in.contested {
		in.watchSender()
	}
	in.lookAhead()
}

// fetch starts the transfer of an offer that has a receive. The message is pulled if it fits and the
// transport prefers that. Otherwise it is granted: provisionally if the receive takes only a part of a
// long message or the send is synchronous, and else whole, with the right to pull it after all.
func (in *inbound) fetch() {
	m := in.message
	room := in.receive.room(m.size)
	in.provisional = m.kind == wire.Synchronous || room < m.size && m.size > m.peer.endpoint.eagerLimit && m.kind != wire.Short
	switch {
	case room == m.size && m.pullable():
		in.startPull()
	case in.provisional:
		in.end = room
		in.grant(false)
	default:
		in.grant(room == m.size && m.contestable())
	}
}

// grant asks the sender to stream the bytes that are due. If it is contested, we may pull them instead.
func (in *inbound) grant(contested bool) {
	in.stage, in.contested = arriving, contested
	in.message.peer.link.Post(wire.Grant{ID: in.message.id, From: in.have, To: in.end, Contested: contested}.Encode())
}

// lookAhead lets a run of long messages overlap. It is called for an inbound that is tied. The next message
// with this one's source and tag cannot be tied before this one has arrived. But if a receive with room
// is next in line, that message can be granted: the sender streams one message after another, so its
// first piece will find it tied.
//
// That is a guess, since the receive may be cancelled, or have a wildcard and take another message. The
// pieces then go to a buffer of our own, which no credit covers. So a peer has one such message at most.
func (in *inbound) lookAhead() {
	m, ts := in.message, in.message.space
	if in.stage != arriving || in.provisional || ts.messages.Empty() || m.peer.ahead != nil && m.peer.ahead != m {
		return
	}
	r := ts.receives.Next(&in.receive.entry)
	if r == nil || r.op == opProbe {
		return
	}
	next := ts.messages.Match(m.entry.Pattern())
	if next == m {
		next = ts.messages.Next(&m.entry)
	}
	if next != nil && next.id != 0 && next.inbound == nil && next.kind != wire.Synchronous && !next.pullable() && r.room(next.size) == next.size {
		m.peer.ahead = next
		next.newInbound().grant(next.contestable())
	}
}

// onPiece stores the next piece of the message.
func (in *inbound) onPiece(piece []byte) error {
	if in.stage != arriving || len(piece) > in.end-in.have {
		return wire.Violation("a piece of %d bytes that nobody asked for", len(piece))
	}
	if in.place == undecided {
		in.choosePlace()
	}
	in.contested = false
	in.unclaimed.Remove()
	if in.place != discarded {
		in.message.peer.filling = in
		in.message.peer.link.CopyOut(in.buf[in.have:in.end], piece)
	}
	in.filled(len(piece))
	return nil
}

// choosePlace decides where the pieces go, as late as it can: to the receive's buffer if the message has a
// receive by now that takes all that is due, and otherwise to a buffer of our own.
func (in *inbound) choosePlace() {
	m, r := in.message, in.receive
	if r != nil && r.room(m.size) == in.end {
		in.buf, in.place = r.buffer(m.size), inReceive
		return
	}
	m.data = m.peer.endpoint.buffers.get(m.size)
	in.buf, in.place = m.data.bytes, inMessage
}

// filled counts bytes that have been stored. After the last that is due, a message that was being
// discarded is a plain offer again, a provisional one has to be committed, and any other is whole.
func (in *inbound) filled(n int) {
	in.have += n
	if in.have < in.end {
		return
	}
	ts := in.message.space
	in.message.peer.filling = nil
	switch {
	case in.place == discarded:
		in.retire()
		ts.settle()
	case in.provisional:
		in.commit()
	default:
		in.arrive()
	}
}

// arrive is called when the bytes that were asked for are in place, and the send has succeeded. A message
// with no receive stays in the table, now whole. Otherwise the receive finishes, and takes over the
// message's own buffer, if that is where the bytes are.
func (in *inbound) arrive() {
	m, r := in.message, in.receive
	ts, p := m.space, m.peer
	p.countReceived(m.size)
	p.offers.remove(m.id)
	m.id, m.path = 0, in.path
	if r == nil {
		in.retire()
		return
	}
	ts.unpost(r)
	in.retire()
	p.notePath(m.path)
	envelope, size := m.entry.Pattern(), m.size
	r.data = m.free()
	r.finishReceive(envelope, size)
	ts.settle()
}

// giveBack cancels the tied receive, and leaves its message for the next. What becomes of the bytes that
// have come depends on whether they can be had again. A pull is simply forgotten, and the pieces of a
// provisional transfer are discarded. But a sender that streams the whole message, or has been asked to
// confirm, may succeed at any moment, so then they are saved. For that, giveBack leaves the monitor, and
// the link must not be in use.
//
// It does nothing to a provisional transfer that the sender has been asked to confirm. The send may have
// succeeded by now, though only this receive can take what has come.
func (in *inbound) giveBack(cause error) {
	m, r := in.message, in.receive
	ts := m.space
	switch {
	case in.stage == awaitAnswer && in.provisional:
		return
	case in.stage == pulling:
		in.retire() // the sender knows nothing of it
	case in.stage == awaitCancel:
		in.buf = nil
	case in.provisional:
		in.buf, in.place = nil, discarded
	case in.place == inReceive:
		in.save()
	}
	if ts.Err() != nil {
		m.drop()
	} else if r.inbound != nil {
		in.untie()
	}
	ts.failReceive(r, noRank, cause) // this may break the tag space, which drops the message
	ts.settle()
}

// save moves what has arrived from the receive's buffer to one of our own. It copies outside the monitor,
// and uses the link meanwhile, so that no frame can change the message.
func (in *inbound) save() {
	m := in.message
	in.copying = true
	_ = m.peer.link.Use(func(*link.Direct, error) error {
		m.data = newBuffer(m.size)
		element.Copy(m.data.bytes, in.buf[:in.have])
		return nil
	})
	in.buf, in.place, in.copying = m.data.bytes, inMessage, false
}

// drop discards a message. If it is tied, its receive is matched again, so settle must follow.
func (m *message) drop() {
	if m.inbound != nil {
		m.inbound.retire()
	}
	m.peer.endpoint.buffers.put(m.free())
}
