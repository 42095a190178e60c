package link

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/gomca/gomca/framework/internal/progress"
	"github.com/gomca/gomca/framework/internal/rlimit"
	"github.com/gomca/gomca/framework/internal/wire"
	"github.com/gomca/gomca/framework/transport"
)

// The dialer sends a hello, and the connection is in use once a hello comes back.
// When two ranks dial each other at once, the lower rank's connection wins: the
// higher answers it straight away, and the lower keeps the other on standby in case
// its own dial fails.

// helloConn is a connection whose hello has been read.
type helloConn struct {
	conn  transport.Conn
	route string
	hello wire.Hello
}

// connect starts a dial, unless there is one already or no need for one. The handlers hear how it ends.
func (l *Link) connect() {
	m := l.mesh
	switch {
	case l.cancelDial != nil || l.inquiring || l.adopted || l.ended || m.ctx.Err() != nil:
	case l.rank == m.Rank:
		l.connectSelf()
	default:
		ctx, cancel := context.WithCancel(m.ctx)
		l.cancelDial, l.unreachable = cancel, false
		m.workers.Go(func() {
			defer cancel()
			g, err := l.dialRoutes(ctx, func(route Route) (helloConn, error) { return l.dialRoute(ctx, route) })
			m.Poller.Do(func() { l.finishDial(ctx, g, err) })
		})
	}
}

// connectSelf connects this rank to itself. It holds both ends, sending on one and receiving on the
// other, and needs no hello.
func (l *Link) connectSelf() {
	m := l.mesh
	out, err := m.Self.Dial(m.ctx, m.Self.Addr())
	if err != nil {
		l.fail(err)
		return
	}
	in, err := m.Self.Accept(m.ctx)
	if err != nil {
		l.fail(errors.Join(err, out.Close()))
		return
	}
	l.adopt(in, helloConn{out, "self", wire.Hello{Credit: m.Credit}})
}

// dialRoutes tries the transports that reach the peer, best first, until one succeeds. It runs outside
// the monitor. Its error matches ErrPeerGone only if every one of them was refused, since any other
// failure leaves open whether the peer listens.
func (l *Link) dialRoutes(ctx context.Context, dial func(Route) (helloConn, error)) (helloConn, error) {
	var refusals, failures error
	for _, route := range l.mesh.Routes {
		addr := route.Addrs[l.rank]
		if addr == nil || !route.Transport.Reaches(addr) {
			continue
		}
		g, err := dial(route)
		if err == nil || ctx.Err() != nil {
			return g, err
		}
		l.Log("dial failed", "cause", err.Error())
		if errors.Is(err, ErrPeerGone) {
			refusals = errors.Join(refusals, err)
		} else {
			failures = errors.Join(failures, err)
		}
	}
	return helloConn{}, cmp.Or(failures, refusals, errNoTransport)
}

// dialRoute dials on one transport and exchanges hellos. It runs outside the monitor.
//
// The peer starts to use the connection as soon as it has our hello, and would take a hang-up after
// that for our death. So the hello is sent only after helloSent has been set, for which Close waits,
// and not at all if Close has finished its goodbyes already.
func (l *Link) dialRoute(ctx context.Context, route Route) (helloConn, error) {
	conn, err := route.Transport.Dial(ctx, route.Addrs[l.rank])
	if err != nil {
		return helloConn{}, err
	}
	g := helloConn{conn: conn, route: route.Name}
	l.mesh.Poller.Do(func() { l.helloSent, err = true, ctx.Err() })
	if err == nil {
		err = l.mesh.sendHello(conn)
	}
	if err == nil {
		g.hello, err = l.mesh.awaitHello(ctx, conn)
	}
	if err == nil && g.hello.Rank != l.rank {
		err = wire.Violation("it answers as rank %d", g.hello.Rank)
	}
	if err != nil {
		_ = conn.Close()
	}
	return g, err
}

// betweenHellos reports whether a dial of ours has sent its hello and is not finished, so that the
// peer may be using a connection that we do not poll yet.
func (m *Mesh) betweenHellos() bool {
	for rank := range m.Links {
		if m.Links[rank].helloSent {
			return true
		}
	}
	return false
}

// finishDial acts on the outcome of our dial, and on the peer's if that is on standby.
//
// A dial that was cancelled is dropped. One that succeeded is adopted. After a failure the peer's own
// dial is adopted if there is one. Otherwise we must decide what the failure means: a peer on a suspected
// host is given up (cut.go), a lack of descriptors says nothing about the peer, and for anything else
// other ranks are asked (inquiry.go).
func (l *Link) finishDial(ctx context.Context, g helloConn, err error) {
	m, standby := l.mesh, l.standby
	obsolete := ctx.Err() != nil // the peer's own dial has won, or we have closed
	l.cancelDial, l.standby, l.helloSent = nil, nil, false
	defer m.noteChange()
	if standby != nil && (obsolete || err == nil) {
		_ = standby.conn.Close()
	}
	switch fate, lost := l.beyondCut(err); {
	case obsolete && err == nil:
		_ = g.conn.Close()
	case obsolete:
	case err == nil:
		l.adopt(g.conn, g)
	case standby != nil:
		l.answerHello(*standby)
	case lost:
		l.concludeGone(fate)
	case rlimit.OutOfDescriptors(err): // the fault is ours, so there is nothing to ask
		l.concludeUnreachable(err)
	default:
		l.inquiring = true
		m.workers.Go(func() { l.inquire(err) })
	}
}

// fail tells the handlers of a dial that failed. The next connect tries again.
func (l *Link) fail(cause error) {
	cause = fmt.Errorf("cannot connect: %w", cause)
	l.messages.Unreachable(cause)
	l.windows.Unreachable(cause)
}

func (m *Mesh) sendHello(conn transport.Conn) error {
	hello := wire.Hello{Rank: m.Rank, Credit: m.Credit}.Encode()
	return conn.Send(hello.Header, hello.AppendPayload(nil))
}

// awaitHello sleeps until a new connection's first frame arrives, and parses it. It runs outside the
// monitor, since the connection belongs to no link yet.
func (m *Mesh) awaitHello(ctx context.Context, conn transport.Conn) (wire.Hello, error) {
	for woken := progress.NewSignal(); ; {
		h, payload, ok, err := conn.Poll()
		if err != nil {
			return wire.Hello{}, err
		}
		if ok {
			defer conn.Release()
			return wire.ParseHello(h, payload, len(m.Links))
		}
		if ready := conn.Arm(transport.Readable, woken.Notify) || woken.Await(ctx.Done()); !ready {
			return wire.Hello{}, ctx.Err()
		}
	}
}

// accept takes a transport's dials until Close. Each gets a goroutine that waits for its hello, so
// that a slow dialer holds up no other.
func (m *Mesh) accept(route Route) {
	for {
		conn, err := route.Transport.Accept(m.ctx)
		if err != nil {
			return
		}
		m.workers.Go(func() {
			hello, err := m.awaitHello(m.ctx, conn)
			admitted := false
			if err == nil {
				m.Poller.Do(func() { admitted = m.Links[hello.Rank].admit(helloConn{conn, route.Name, hello}) })
			}
			if !admitted {
				_ = conn.Close()
			}
		})
	}
}

// admit decides on the peer's dial, and reports whether it keeps the connection. A link has only one
// connection in its life, so a later dial is refused. If we are dialling too and are the lower rank,
// the peer will answer our dial, so its own is put on standby unanswered. Any other is answered at once.
func (l *Link) admit(g helloConn) bool {
	m := l.mesh
	switch {
	case m.ctx.Err() != nil || l.rank == m.Rank || l.adopted || l.ended:
		return false
	case l.cancelDial != nil && m.Rank < l.rank:
		if l.standby != nil {
			_ = l.standby.conn.Close()
		}
		l.standby = &g
	default:
		l.answerHello(g)
	}
	return true
}

// answerHello answers the hello of the peer's dial, and adopts that connection.
func (l *Link) answerHello(g helloConn) {
	_ = l.mesh.sendHello(g.conn) // if that fails, so does Poll
	l.adopt(g.conn, g)
}

// adopt puts a connection to use: frames arrive on in and leave on g's. It cancels our own dial if
// that is still under way, has the link polled from now on, tells the handlers, and sends what was
// queued while there was no connection.
func (l *Link) adopt(in transport.Conn, g helloConn) {
	m := l.mesh
	l.Log("connected", "transport", g.route)
	if l.cancelDial != nil {
		l.cancelDial()
	}
	l.in, l.out, l.wake, l.answers = in, g.conn, l.source.Wake, map[int]wire.RankState{}
	l.cancelDial, l.adopted, l.unreachable, l.inquiring = nil, true, false, false
	m.open++
	l.findAbilities(g)
	l.source.Start(m.Poller, l)
	l.tellSuspicions()
	l.messages.Connected()
	l.windows.Connected()
	l.advanceQueues(false)
	m.noteChange()
}

// findAbilities reads a new connection's limits and optional interfaces.
func (l *Link) findAbilities(g helloConn) {
	limits, info := g.conn.Limits(), &l.info
	info.Transport, info.Credit, info.DirectMin = g.route, g.hello.Credit, math.MaxInt
	info.Chunk, info.Short = limits.BestChunk(), limits.BestChunk()
	if limits.ShortFrame > 0 {
		info.Short = min(limits.ShortFrame, info.Chunk)
	}
	l.filler, _ = transport.As[transport.Filler](l.in)
	l.disarmer, _ = transport.As[transport.Disarmer](l.in)
	l.extractor, _ = transport.As[transport.Extractor](l.in)
	if trimmer, ok := transport.As[transport.Trimmer](g.conn); ok {
		trimmer.ShareSender(l.asSender, true)
	}
	direct, ok := transport.As[transport.Direct](g.conn)
	if !ok {
		return
	}
	l.direct = &Direct{Direct: direct}
	l.direct.Attacher, _ = transport.As[transport.Attacher](g.conn)
	l.direct.Atomics, _ = transport.As[transport.Atomics](g.conn)
	info.DirectMin, info.KeepBytes, info.KeepWindows = max(1, limits.DirectMin), limits.KeepBytes, limits.KeepWindows
	if namer, ok := transport.As[transport.Namer](g.conn); ok {
		info.Variants = namer.Variants()
	}
	if latcher, ok := transport.As[transport.Latcher](g.conn); ok {
		l.words.ours, l.words.theirs = latcher.Latches()
	}
}

// asSender runs f as the connection's sender, for a [transport.Trimmer], which calls it outside the
// monitor. It skips f if the connection has closed, or a flush or a copy is using it.
func (l *Link) asSender(f func()) {
	l.mesh.Poller.Do(func() {
		if l.out != nil && !l.paused && !l.inUse {
			f()
		}
	})
}
