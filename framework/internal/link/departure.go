package link

import (
	"errors"
	"fmt"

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

	verdict *verdict // nil if the peer is not known to have ended, and never will be
}

// Fate returns nil unless the peer is gone.
func (l *Link) Fate() *Fate { return l.fate.Load() }

// Farewell returns the fate of a peer that has itself just said that it is leaving.
func (l *Link) Farewell(cause error, died bool) Fate {
	l.mesh.mu.Lock()
	defer l.mesh.mu.Unlock()
	return l.farewellLocked(cause, died)
}

func (l *Link) farewellLocked(cause error, died bool) Fate {
	fate := Fate{Cause: cause, Died: died}
	if !l.doubtedLocked() {
		fate.verdict = hasEnded
	}
	return fate
}

// fateLocked returns the fate of a peer that is no longer there, from all that we have been
// told of it. Symptom is how we noticed.
func (l *Link) fateLocked(symptom error) Fate {
	m := l.mesh
	if cause, aborted := m.aborted[l.rank]; aborted {
		return l.farewellLocked(fmt.Errorf("%w: it aborted: %q", ErrPeerGone, cause), true)
	}
	if m.closed.has(l.rank) {
		return l.farewellLocked(errLeft, false)
	}
	fate := Fate{Cause: symptom, Died: true, verdict: l.newVerdictLocked(symptom)}
	if !errors.Is(symptom, ErrPeerGone) {
		fate.Cause, fate.CutOff = fmt.Errorf("%w: %w", ErrPeerGone, symptom), true
	}
	return fate
}

// depart tells the handlers that the peer has gone. It needs the receive lock.
func (l *Link) depart(fate Fate) {
	before := l.fate.Load()
	if before != nil && (!fate.Died || before.Cause != errUnsure) { //nolint:errorlint // as it was stored
		return
	}
	l.Log("peer gone", "cause", fate.Cause.Error())
	l.fate.Store(&fate)
	l.connected.Store(false)
	m := l.mesh
	m.mu.Lock()
	closing := m.closing
	if !closing {
		m.keepNeighboursLocked()
	}
	m.noteChangeLocked()
	m.mu.Unlock()
	if before == nil && !closing && m.config.OnGone != nil {
		m.config.OnGone(l.rank)
	}
	l.messages.Gone(fate)
	l.windows.Gone(fate)
}

// end closes a connection that has failed or ended. It needs the receive lock.
func (l *Link) end(cause error) {
	m := l.mesh
	var fate Fate
	m.update(func() {
		fate = l.fateLocked(cause)
		if fate.Died && !fate.CutOff {
			m.died.add(l.rank)
		}
	})
	l.depart(fate)
	l.disconnect()
}

// endLocked records that the link will never carry another frame.
func (l *Link) endLocked() {
	l.cancelDial, l.finished = nil, true
	l.sendMu.Lock()
	defer l.sendMu.Unlock()
	l.ended = true
	for l.ordered.Front() != nil {
		l.ordered.Front().Remove()
	}
}

func (l *Link) onDepartureFrame(h transport.Header, payload []byte) error {
	m, kind := l.mesh, wire.KindOf(h)
	rank := wire.ParseSignal(h).Number
	switch {
	case kind == wire.KindBye:
		l.onBye(wire.ParseBye(h, payload))
	case rank >= uint64(len(m.links)):
		return wire.Violation("a frame about rank %d", rank)
	case kind == wire.KindAsk:
		go l.answer(int(rank))
	case kind == wire.KindAnswer:
		answer := wire.ParseAnswer(h, payload)
		m.update(func() { l.noteAnswerLocked(answer) })
	case kind == wire.KindCut:
		m.update(func() { l.onCutLocked(int(rank)) })
	default:
		return wire.Violation("a frame of kind %d", kind)
	}
	return nil
}

func (l *Link) onBye(bye wire.Bye) {
	m := l.mesh
	var fate Fate
	m.update(func() {
		m.closed.merge(bye.Closed)
		_, aborted := m.aborted[l.rank]
		switch {
		case bye.Cause != "":
			m.aborted[l.rank] = bye.Cause
		case !aborted:
			m.closed.add(l.rank)
		}
		l.finished = l.finished || bye.Final
		fate = l.fateLocked(nil)
	})
	l.depart(fate)
}

func (m *Mesh) drain() {
	for _, l := range m.adoptedLinks() {
		l.Drain()
	}
}

func (m *Mesh) adoptedLinks() (links []*Link) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for rank := range m.links {
		if l := &m.links[rank]; l.adopted && !l.ended {
			links = append(links, l)
		}
	}
	return links
}
