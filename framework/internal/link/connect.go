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

// greeted is a connection whose hello has been read.
type greeted struct {
	conn  transport.Conn
	route string
	hello wire.Hello
}

// Connect starts a dial, unless there is one already or no need for one. The
// handlers hear how it ends. For this rank's own link the caller must hold no lock.
func (l *Link) Connect() {
	m := l.mesh
	switch {
	case l.connected.Load():
	case l.rank == m.config.Rank:
		l.connectSelf()
	default:
		m.mu.Lock()
		defer m.mu.Unlock()
		l.dialLocked()
	}
}

func (l *Link) connectSelf() {
	l.recvMu.Lock()
	defer l.recvMu.Unlock()
	m, self := l.mesh, l.mesh.config.Self
	if l.route != "" || m.ctx.Err() != nil {
		return
	}
	out, err := self.Dial(m.ctx, self.Addr())
	if err != nil {
		l.fail(err)
		return
	}
	in, err := self.Accept(m.ctx)
	if err != nil {
		l.fail(errors.Join(err, out.Close()))
		return
	}
	m.update(l.claimLocked)
	l.adopt(in, greeted{out, "self", wire.Hello{Credit: m.config.Credit}})
}

func (l *Link) dialLocked() {
	m := l.mesh
	if l.cancelDial != nil || l.inquiring || l.adopted || l.ended || m.ctx.Err() != nil {
		return
	}
	ctx, cancel := context.WithCancel(m.ctx)
	l.cancelDial, l.unreachable = cancel, false
	m.workers.Go(func() {
		defer cancel()
		g, err := l.dialRoutes(ctx, func(route Route) (greeted, error) { return l.dialRoute(ctx, route) })
		l.finishDial(ctx, g, err)
	})
}

// dialRoutes tries the transports that reach the peer, best first. Its error matches
// ErrPeerGone only if every one of them was refused.
func (l *Link) dialRoutes(ctx context.Context, dial func(Route) (greeted, error)) (greeted, error) {
	var refusals, failures error
	for _, route := range l.mesh.config.Routes {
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
	return greeted{}, cmp.Or(failures, refusals, errNoTransport)
}

func (l *Link) dialRoute(ctx context.Context, route Route) (greeted, error) {
	conn, err := route.Transport.Dial(ctx, route.Addrs[l.rank])
	if err != nil {
		return greeted{}, err
	}
	g := greeted{conn: conn, route: route.Name}
	l.mesh.update(func() { l.greeting, err = true, ctx.Err() })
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

func (l *Link) finishDial(ctx context.Context, g greeted, err error) {
	l.recvMu.Lock()
	defer l.recvMu.Unlock()
	m := l.mesh
	m.mu.Lock()
	standby := l.standby
	obsolete := ctx.Err() != nil // the peer's own dial has won, or we have closed
	inquire := !rlimit.OutOfDescriptors(err) // otherwise the fault is ours
	fate, lost := l.beyondCutLocked(err)
	switch {
	case obsolete:
	case err == nil || standby != nil:
		l.claimLocked()
	case lost:
		l.endLocked()
	case inquire:
		l.cancelDial, l.inquiring = nil, true
	default:
		l.cancelDial, l.unreachable = nil, true
	}
	l.standby, l.greeting = nil, false
	m.noteChangeLocked()
	m.mu.Unlock()

	if standby != nil && (obsolete || err == nil) {
		_ = standby.conn.Close()
	}
	switch {
	case obsolete && err == nil:
		_ = g.conn.Close()
	case obsolete:
	case err == nil:
		l.adopt(g.conn, g)
	case standby != nil:
		l.welcome(*standby)
	case lost:
		l.depart(fate)
	case inquire:
		m.workers.Go(func() { l.inquire(err) })
	default:
		l.fail(err)
	}
}

// fail tells the handlers of a dial that failed. The next Connect tries again.
func (l *Link) fail(cause error) {
	cause = fmt.Errorf("cannot connect: %w", cause)
	l.messages.Unreachable(cause)
	l.windows.Unreachable(cause)
}

func (m *Mesh) sendHello(conn transport.Conn) error {
	hello := wire.Hello{Rank: m.config.Rank, Credit: m.config.Credit}.Encode()
	return conn.Send(hello.Header, hello.AppendPayload(nil))
}

func (m *Mesh) awaitHello(ctx context.Context, conn transport.Conn) (wire.Hello, error) {
	for woken := progress.NewSignal(); ; {
		h, payload, ok, err := conn.Poll()
		if err != nil {
			return wire.Hello{}, err
		}
		if ok {
			defer conn.Release()
			return wire.ParseHello(h, payload, len(m.links))
		}
		if !conn.Arm(transport.Readable, woken.Notify) && !woken.Await(ctx.Done()) {
			return wire.Hello{}, ctx.Err()
		}
	}
}

func (m *Mesh) accept(route Route) {
	for {
		conn, err := route.Transport.Accept(m.ctx)
		if err != nil {
			return
		}
		m.workers.Go(func() {
			hello, err := m.awaitHello(m.ctx, conn)
			if err != nil || !m.links[hello.Rank].admit(greeted{conn, route.Name, hello}) {
				_ = conn.Close()
			}
		})
	}
}

// admit decides on the peer's dial, and reports whether it keeps the connection.
func (l *Link) admit(g greeted) bool {
	l.recvMu.Lock()
	defer l.recvMu.Unlock()
	m := l.mesh
	m.mu.Lock()
	if m.ctx.Err() != nil || l.rank == m.config.Rank || l.adopted || l.ended {
		m.mu.Unlock()
		return false
	}
	if l.cancelDial != nil && m.config.Rank < l.rank {
		superseded := l.standby
		l.standby = &g
		m.mu.Unlock()
		if superseded != nil {
			_ = superseded.conn.Close()
		}
		return true
	}
	l.claimLocked()
	m.noteChangeLocked()
	m.mu.Unlock()
	l.welcome(g)
	return true
}

// claimLocked records that the caller, who holds the receive lock, will adopt a connection.
func (l *Link) claimLocked() {
	l.adopted, l.unreachable, l.inquiring = true, false, false
	l.tellDoubtsLocked()
	l.mesh.open++
	if l.cancelDial != nil {
		l.cancelDial()
	}
}

func (l *Link) welcome(g greeted) {
	_ = l.mesh.sendHello(g.conn) // if that fails, so does Poll
	l.adopt(g.conn, g)
}

// adopt puts a connection to use.
func (l *Link) adopt(in transport.Conn, g greeted) {
	l.Log("connected", "transport", g.route)
	limits := g.conn.Limits()
	l.limits = Limits{Credit: g.hello.Credit, Chunk: limits.BestChunk(), DirectMin: math.MaxInt, PullMin: limits.PullMin}
	l.limits.Short = l.limits.Chunk
	if limits.ShortFrame > 0 {
		l.limits.Short = min(limits.ShortFrame, l.limits.Chunk)
	}
	l.filler, _ = transport.As[transport.Filler](in)
	if l.extractor, _ = transport.As[transport.Extractor](in); l.extractor == nil {
		l.extractor = plainExtractor{}
	}
	if trimmer, ok := transport.As[transport.Trimmer](g.conn); ok {
		trimmer.ShareSender(func(f func()) {
			l.sendMu.Lock()
			defer l.sendMu.Unlock()
			if l.out != nil { // the connection is closed outside the lock, once out is nil
				f()
			}
		}, false)
	}
	if l.direct, _ = transport.As[transport.Direct](g.conn); l.direct != nil {
		l.limits.DirectMin = max(1, limits.DirectMin)
		l.limits.KeepBytes, l.limits.KeepWindows = limits.KeepBytes, limits.KeepWindows
		if namer, ok := transport.As[transport.Namer](g.conn); ok {
			l.variants = namer.Variants()
		}
		if latcher, ok := transport.As[transport.Latcher](g.conn); ok {
			l.words.ours, l.words.theirs = latcher.Latches()
		}
	}
	l.route, l.wake = g.route, l.source.Wake
	l.sendMu.Lock()
	l.in, l.out = in, g.conn
	l.sendMu.Unlock()

	l.connected.Store(true)
	l.messages.Connected()
	l.windows.Connected()
	l.Flush()
	l.source.Start()
	l.mesh.update(func() { l.cancelDial = nil })
}
