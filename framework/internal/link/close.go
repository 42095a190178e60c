package link

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/gomca/gomca/framework/internal/wire"
	"github.com/gomca/gomca/framework/transport"
)

// A goodbye is the state of our Close on one link.
type goodbye struct {
	sent     bool
	told     string // the set of closed ranks that the peer has from us, as in [wire.Bye]
	flushing bool   // the connection must not close yet
	done     bool   // Close has finished with the link
}

// Hold adds 1 to the link's holds, or -1. While there are any, the connection stays open and polled
// after Close. That is for memory that one side may still touch in the other, whose owner must learn
// when that ends.
func (l *Link) Hold(delta int) {
	l.holds += delta
	if l.holds == 0 && l.goodbye.done && l.in != nil {
		l.source.Wake() // the next poll closes the connection
	}
}

// Close says goodbye, and releases everything that is not held. With a cause, the others take
// this rank for dead. The handlers must have ended their calls. The context bounds the wait
// for peers that take no frames.
//
// After the goodbyes it waits for the goroutines that dial and accept, so that no link gains a
// connection any more. Then it flushes and closes all connections side by side, and closes the
// transports. The poller is closed by whichever ends last, this call or a connection that is held.
func (m *Mesh) Close(ctx context.Context, cause string) error {
	m.Poller.Do(func() {
		m.closing, m.cause = true, cause
		for rank := range m.Links {
			m.Links[rank].unreachable = false // each is worth one more dial
		}
		m.sayGoodbyes(ctx)
	})
	m.workers.Wait()

	errs := make([]error, len(m.Links))
	var closing sync.WaitGroup
	for rank := range m.Links {
		if l := &m.Links[rank]; l.adopted { // which no longer changes
			closing.Go(func() { m.Poller.Do(func() { errs[rank] = l.close(ctx) }) })
		}
	}
	closing.Wait()
	for _, route := range m.Routes {
		errs = append(errs, route.Transport.Close())
	}
	errs = append(errs, m.Self.Close())
	last := false
	m.Poller.Do(func() { last = m.countClosed() })
	if last {
		m.Poller.Close()
	}
	return errors.Join(errs...)
}

// countClosed counts off a connection or Close itself, and reports whether it was the last.
func (m *Mesh) countClosed() (last bool) {
	m.open--
	return m.open == 0
}

// sayGoodbyes returns when every connected peer has our goodbye, and a neighbour has
// the set of closed ranks. Two neighbours may close at once, each leaving its set with
// the other. So a rank sends first and then reads; at least one of the two then finds
// the other's goodbye, and goes on to its next neighbour.
//
// Each pass of the loop finds the present neighbours, dialling them if need be, and sends them the
// set. It sends a plain goodbye to the other peers, and reads what has arrived. The pass is the last
// if the set has been flushed to a neighbour or none is left, no goodbye lacked room, no dial of
// ours is between its two hellos, and no news came meanwhile.
//
// It leaves the monitor while it waits. At the end it cancels the mesh's context, so that no dial is
// admitted any more.
func (m *Mesh) sayGoodbyes(ctx context.Context) {
	defer m.cancel()
	m.drain()
	for pause := 100 * time.Microsecond; ; pause = min(2*pause, 10*time.Millisecond) {
		neighbours := m.keepNeighbours()
		changed, closed, done := m.changed, string(m.closed.Bytes()), len(neighbours) == 0
		for _, l := range neighbours {
			if told := l.sayGoodbye(closed); told && !done {
				done = l.flush(ctx) == nil
			}
		}
		for rank := range m.Links {
			l := &m.Links[rank]
			told := l.in == nil || l.sayGoodbye("")
			done = done && (told || !l.connected())
		}
		m.drain()
		done = done && !m.betweenHellos() // the peer would take that dial's end for a death
		if done && changed == m.changed || ctx.Err() != nil {
			return
		}
		m.Poller.Outside(func() {
			select {
			case <-changed:
			case <-time.After(pause): // no event tells of room for a goodbye
			}
		})
	}
}

// sayGoodbye sends our goodbye with a set of closed ranks, and reports whether the peer now has both.
// It may be called again, and then sends only if the last try found no room or the set has grown. An
// empty set asks for the goodbye alone.
//
// Queued frames go first as far as there is room, and the goodbye overtakes the rest. One frame holds
// either a cause or a set, so a rank that aborts sends the cause first. It may leave the monitor.
func (l *Link) sayGoodbye(closed string) bool {
	l.awaitUnused()
	if l.rank == l.mesh.Rank || l.goodbye.sent && (closed == "" || closed == l.goodbye.told) {
		return true
	}
	l.advanceQueues(false)
	if cause := l.mesh.cause; cause != "" && !l.goodbye.sent {
		l.goodbye.sent = l.sendAhead(wire.Bye{Cause: cause}.Encode())
		if !l.goodbye.sent || closed == "" {
			return l.goodbye.sent
		}
	}
	if sent := l.sendAhead(wire.Bye{Closed: closed}.Encode()); !sent {
		return false
	}
	l.goodbye.sent, l.goodbye.told = true, closed
	return true
}

// sendAhead sends a frame ahead of those that wait for room.
func (l *Link) sendAhead(f wire.Frame) bool {
	if reserver, ok := transport.As[transport.Reserver](l.out); ok && !l.paused {
		return reserver.SendReserved(f.Header, f.AppendPayload(nil)) == nil
	}
	return l.SendFrame(f)
}

// flush waits until what was sent will outlive this process. It leaves the monitor
// meanwhile, so the link goes on being polled: the peer may be flushing too.
//
// A connection has one sender at a time, so nothing is sent until flush returns. Nor may it be closed
// under a Flush: if the link ends meanwhile, disconnect leaves the closing to this function.
func (l *Link) flush(ctx context.Context) (err error) {
	l.awaitUnused()
	conn := l.out
	if l.paused || conn == nil {
		return ErrPeerGone
	}
	l.paused, l.goodbye.flushing = true, true
	l.mesh.Poller.Outside(func() { err = conn.Flush(ctx) })
	l.paused, l.goodbye.flushing = false, false
	if l.in == nil {
		l.closeConnection(conn) // it ended meanwhile
	}
	l.schedule()
	return err
}

// close is one link's part of Close, after the goodbyes. It flushes, and returns an error if a peer
// that is still there may lack our messages or our goodbye. Then it closes the connection, unless that
// is held. In that case the peer sees no hang-up, so a final Bye tells it that we have no more to say.
func (l *Link) close(ctx context.Context) error {
	err := l.flush(ctx)
	l.awaitUnused()
	switch {
	case !l.connected() || errors.Is(err, ErrPeerGone) || l.rank == l.mesh.Rank:
		err = nil
	case err != nil:
		err = &PeerError{l.rank, fmt.Errorf("messages may not have left within comm_linger: %w", err)}
	case !l.goodbye.sent:
		err = &PeerError{l.rank, errors.New("it had no room for our goodbye within comm_linger, and may take us for dead")}
	}
	l.goodbye.done = true
	if l.holds > 0 {
		l.Post(wire.Bye{Final: true, Cause: l.mesh.cause}.Encode())
	} else {
		l.disconnect()
	}
	return err
}

// disconnect closes the connection, if there is one. The handlers are told first, while its state
// words and regions are still valid. No Use may be under way.
func (l *Link) disconnect() {
	in, out := l.in, l.out
	if in == nil {
		return
	}
	l.messages.Disconnecting()
	l.windows.Disconnecting()
	l.Counters() // which keeps a copy
	l.source.Stop()
	l.in, l.out, l.filler, l.disarmer, l.extractor, l.direct = nil, nil, nil, nil, nil, nil
	l.words, l.lent = wordTable{}, false
	l.retire()
	if in != out {
		_ = in.Close()
	}
	if !l.goodbye.flushing {
		l.closeConnection(out)
	}
}

// closeConnection closes the sending end, and the poller too if that was the last thing open.
func (l *Link) closeConnection(conn transport.Conn) {
	_ = conn.Close() // whatever it could lose, flush has reported
	if last := l.mesh.countClosed(); last {
		go l.mesh.Poller.Close() // we may be its background poller
	}
}
