package link

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/gomca/gomca/framework/internal/wire"
	"github.com/gomca/gomca/framework/transport"
)

// A goodbye is the state of our Close on one link.
type goodbye struct {
	sent     bool
	told     int  // the size of the set of closed ranks that the peer has from us
	flushing bool // the connection must not close yet
	said     bool // Close has finished with the link
}

// Hold keeps the connection open and polled after Close, until Unhold. It is for
// memory that one side may still touch in the other, whose owner must learn when
// that ends. Both need the receive lock.
func (l *Link) Hold() { l.holds++ }

// Unhold ends a hold.
func (l *Link) Unhold() {
	if l.holds--; l.holds == 0 && l.goodbye.said {
		l.source.Wake() // Arm closes the connection
	}
}

// Close says goodbye, and releases everything that is not held. With a cause, the others take
// this rank for dead. The handlers must have ended their calls. The context bounds the wait
// for peers that take no frames.
func (m *Mesh) Close(ctx context.Context, cause string) error {
	m.update(func() {
		m.closing, m.cause = true, cause
		for rank := range m.links {
			m.links[rank].unreachable = false // each is worth one more dial
		}
	})
	m.sayGoodbyes(ctx)
	m.cancel()
	m.workers.Wait()

	links := m.adoptedLinks()
	errs := make([]error, len(links))
	var closing sync.WaitGroup
	for i, l := range links {
		closing.Go(func() { errs[i] = l.close(ctx) })
	}
	closing.Wait()
	for _, route := range m.config.Routes {
		errs = append(errs, route.Transport.Close())
	}
	errs = append(errs, m.config.Self.Close())
	if m.release() {
		m.config.Poller.Close()
	}
	return errors.Join(errs...)
}

// release counts off a connection or Close itself, and reports whether it was the last.
func (m *Mesh) release() (last bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.open--
	return m.open == 0
}

// sayGoodbyes returns when every connected peer has our goodbye, and a neighbour has
// the set of closed ranks. Two neighbours may close at once, each leaving its set with
// the other. So a rank sends first and then reads; at least one of the two then finds
// the other's goodbye, and goes on to its next neighbour.
func (m *Mesh) sayGoodbyes(ctx context.Context) {
	m.drain()
	for pause := 100 * time.Microsecond; ; pause = min(2*pause, 10*time.Millisecond) {
		m.mu.Lock()
		changed, neighbours, closed := m.changed, m.keepNeighboursLocked(), slices.Clone(m.closed)
		m.mu.Unlock()
		done := len(neighbours) == 0
		for _, l := range neighbours {
			if l.sayGoodbye(closed) && (done || l.flush(ctx) == nil) {
				done = true
			}
		}
		for _, l := range m.adoptedLinks() {
			if !l.sayGoodbye(nil) && l.Connected() {
				done = false
			}
		}
		m.drain()

		m.mu.Lock()
		for rank := range m.links {
			done = done && !m.links[rank].greeting // the peer would take its end for a death
		}
		done = done && changed == m.changed || ctx.Err() != nil
		if done {
			m.cancel() // under the lock, so that no dial is admitted afterwards
		}
		m.mu.Unlock()
		if done {
			return
		}
		select {
		case <-changed:
		case <-time.After(pause): // no event tells of room for a goodbye
		}
	}
}

// sayGoodbye reports whether the peer has our goodbye, with at least this set.
func (l *Link) sayGoodbye(closed rankSet) bool {
	l.recvMu.Lock()
	defer l.recvMu.Unlock()
	if l.rank == l.mesh.config.Rank || l.goodbye.sent && l.goodbye.told >= closed.count() {
		return true
	}
	l.Flush()
	if cause := l.mesh.cause; cause != "" && !l.goodbye.sent {
		l.goodbye.sent = l.sendAhead(wire.Bye{Cause: cause}.Encode())
		if !l.goodbye.sent || closed.count() == 0 {
			return l.goodbye.sent
		}
	}
	if !l.sendAhead(wire.Bye{Closed: string(closed)}.Encode()) {
		return false
	}
	l.goodbye.sent, l.goodbye.told = true, closed.count()
	return true
}

// sendAhead sends a frame ahead of those that wait for room.
func (l *Link) sendAhead(f wire.Frame) bool {
	l.sendMu.Lock()
	defer l.sendMu.Unlock()
	l.scratch = f.AppendPayload(l.scratch[:0])
	if reserver, ok := transport.As[transport.Reserver](l.out); ok && !l.paused {
		return reserver.SendReserved(f.Header, l.scratch) == nil
	}
	return l.SendLocked(f.Header, l.scratch)
}

// flush waits until what was sent will outlive this process. It holds no lock
// meanwhile, so the link goes on being polled: the peer may be flushing too.
func (l *Link) flush(ctx context.Context) error {
	l.recvMu.Lock()
	l.sendMu.Lock()
	conn, failed := l.out, l.paused
	l.paused, l.goodbye.flushing = true, true
	l.sendMu.Unlock()
	l.recvMu.Unlock()
	err := ErrPeerGone
	if !failed && conn != nil {
		err = conn.Flush(ctx)
	}

	l.recvMu.Lock()
	defer l.recvMu.Unlock()
	l.sendMu.Lock()
	l.paused, l.goodbye.flushing = failed, false
	l.sendMu.Unlock()
	if conn != nil && l.in == nil {
		l.closeConnection(conn) // it ended meanwhile
	} else if conn != nil {
		l.source.Activate()
	}
	return err
}

func (l *Link) close(ctx context.Context) error {
	err := l.flush(ctx)
	l.recvMu.Lock()
	defer l.recvMu.Unlock()
	switch {
	case !l.Connected() || errors.Is(err, ErrPeerGone) || l.rank == l.mesh.config.Rank:
		err = nil
	case err != nil:
		err = &PeerError{l.rank, fmt.Errorf("messages may not have left within comm_linger: %w", err)}
	case !l.goodbye.sent:
		err = &PeerError{l.rank, errors.New("it had no room for our goodbye within comm_linger, and may take us for dead")}
	}
	if l.holds > 0 {
		l.Post(wire.Bye{Final: true, Cause: l.mesh.cause}.Encode())
	}
	l.goodbye.said = true
	l.closeIfUnused()
	return err
}

func (l *Link) closeIfUnused() {
	if l.holds == 0 {
		l.disconnect()
	}
}

// disconnect closes the connection, if there is one. It needs the receive lock.
func (l *Link) disconnect() {
	in, out := l.in, l.out
	if in == nil {
		return
	}
	l.connected.Store(false)
	l.messages.Disconnecting()
	l.windows.Disconnecting()
	l.counters = l.Counters()
	l.sendMu.Lock()
	l.in, l.out, l.filler, l.extractor, l.direct = nil, nil, nil, nil, nil
	l.sendMu.Unlock()
	l.loan = loan{}
	l.words.ours, l.words.theirs, l.words.free = nil, nil, nil
	l.mesh.update(l.endLocked)
	if in != out {
		_ = in.Close()
	}
	if !l.goodbye.flushing {
		l.closeConnection(out)
	}
}

func (l *Link) closeConnection(conn transport.Conn) {
	_ = conn.Close() // whatever it could lose, flush has reported
	if l.mesh.release() {
		go l.mesh.config.Poller.Close() // we may be its background poller
	}
}
