package link

import (
	"errors"
	"fmt"
	"math/big"

	"github.com/gomca/gomca/framework/internal/wire"
	"github.com/gomca/gomca/framework/transport"
)

// A rank that closes or aborts says goodbye on its connections, so a connection that ends
// without one means a death. A rank that has no connection to it finds out by asking others
// (inquiry.go). Whether a rank that is gone may still be running is another question (cut.go).

// A Fate is how a peer went.
type Fate struct {
	Cause error // matches ErrPeerGone
	Died  bool
	// CutOff says that we ended the connection, so the peer may still be running.
	CutOff bool

	verdict verdict // nil if the peer is not known to have ended, and never will be
}

// Fate returns nil unless the peer is gone.
func (l *Link) Fate() *Fate { return l.fate }

// hasClosed reports whether the peer is known to have called Close, if only from other ranks.
func (l *Link) hasClosed() bool { return l.mesh.closed.Bit(l.rank) == 1 }

func (l *Link) noteClosed() { l.mesh.closed.SetBit(&l.mesh.closed, l.rank, 1) }

// Farewell returns the fate of a peer that has itself just said that it is leaving.
func (l *Link) Farewell(cause error, died bool) Fate {
	fate := Fate{Cause: cause, Died: died}
	if !l.isSuspected() {
		fate.verdict = hasEnded
	}
	return fate
}

// judge returns the fate of a peer that is no longer there. If it is known to have aborted or closed,
// from its own goodbye or from another rank, that decides. Otherwise it counts as dead, and the cause
// is the symptom, which is the error by which we noticed. A symptom that does not match ErrPeerGone
// means that we gave the peer up, as for a violation of the protocol.
func (l *Link) judge(symptom error) Fate {
	if l.abortCause != "" {
		return l.Farewell(fmt.Errorf("%w: it aborted: %q", ErrPeerGone, l.abortCause), true)
	}
	if l.hasClosed() {
		return l.Farewell(errLeft, false)
	}
	fate := Fate{Cause: symptom, Died: true, verdict: l.newVerdict(symptom)}
	if !errors.Is(symptom, ErrPeerGone) {
		fate.Cause, fate.CutOff = fmt.Errorf("%w: %w", ErrPeerGone, symptom), true
	}
	return fate
}

// depart records that the peer has gone, and tells the handlers. The first fate stands, unless it left
// open how the peer went. If the peer was our neighbour, the next rank on that side
// is dialled in its place. The connection stays open.
func (l *Link) depart(fate Fate) {
	m, before := l.mesh, l.fate
	if before != nil && before.Cause != errUnsure { //nolint:errorlint // as it was stored
		return
	}
	l.Log("peer gone", "cause", fate.Cause.Error())
	l.fate = &fate
	if !m.closing {
		m.keepNeighbours()
	}
	if before == nil && !m.closing && m.OnGone != nil {
		m.OnGone(l.rank)
	}
	l.messages.Gone(fate)
	l.windows.Gone(fate)
}

// CutOff ends the link to a peer that has broken the protocol. It is not for a handler, which returns
// the error instead. It may leave the monitor.
func (l *Link) CutOff(cause error) {
	l.awaitUnused()
	l.end(cause)
}

// end closes a connection that has failed or ended. It records a death, to be told to ranks that ask,
// only if the peer went by itself: one that we have cut off may be alive for the others.
func (l *Link) end(cause error) {
	fate := l.judge(cause)
	if fate.Died && !fate.CutOff {
		l.died = true
	}
	l.depart(fate)
	l.disconnect()
}

// retire records that the link will never carry another frame, and empties the ordered queue.
func (l *Link) retire() {
	l.cancelDial, l.finished, l.ended, l.silentAt = nil, true, true, 0
	for l.ordered.Front() != nil {
		l.ordered.Front().Remove()
	}
	l.mesh.noteChange()
}

// onDepartureFrame handles the link's own kinds of frame. All but a Bye are about a third rank, whose
// number is in the header's second word.
func (l *Link) onDepartureFrame(h transport.Header, payload []byte) error {
	m, kind := l.mesh, wire.KindOf(h)
	rank := wire.ParseSignal(h)
	switch {
	case kind == wire.KindBye:
		l.onBye(wire.ParseBye(h, payload))
	case rank >= uint64(len(m.Links)):
		return wire.Violation("a frame about rank %d", rank)
	case kind == wire.KindAsk:
		go l.answer(int(rank)) // it polls every link, which a handler may not
	case kind == wire.KindAnswer:
		l.noteAnswer(wire.ParseAnswer(h, payload))
	case kind == wire.KindCut:
		l.onCut(int(rank))
	default:
		return wire.Violation("a frame of kind %d", kind)
	}
	m.noteChange()
	return nil
}

// onBye records that the peer has closed or aborted, and which other ranks it knows to have closed.
// The later Byes of a rank that aborts have no cause, and must not turn that into a Close.
func (l *Link) onBye(bye wire.Bye) {
	l.mesh.closed.Or(&l.mesh.closed, new(big.Int).SetBytes([]byte(bye.Closed)))
	switch {
	case bye.Cause != "":
		l.abortCause = bye.Cause
	case l.abortCause == "":
		l.noteClosed()
	}
	l.finished = l.finished || bye.Final
	l.depart(l.judge(nil))
}

// Drain handles whatever has arrived on any link.
func (m *Mesh) Drain() { m.Poller.Do(m.drain) }

// drain is Drain inside the monitor, which it may leave.
func (m *Mesh) drain() {
	for rank := range m.Links {
		m.Links[rank].Drain()
	}
}
