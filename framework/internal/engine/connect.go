package engine

import (
	"context"
	"errors"

	"github.com/gomca/gomca/framework/transport"
)

// Peers connect on first use. The dialer sends a hello, and the connection is
// in use once a hello comes back. When two ranks dial each other at once, the
// lower rank's connection wins: the higher answers it straight away, and the
// lower keeps the other on standby in case its own dial fails.

// greeted is a connection whose hello has been read.
type greeted struct {
	conn         transport.Conn
	route        string
	rank, window int
}

// reach starts connecting to a peer if need be, or says why it cannot be used.
func (e *Engine) reach(p *peer) error {
	switch {
	case e.closed:
		return ErrClosed
	case p.gone != nil:
		return p.gone
	case p.out != nil:
		return nil
	case p.rank == e.config.Rank:
		return e.connectSelf(p)
	}
	e.dial(p)
	return nil
}

func (e *Engine) connectSelf(p *peer) error {
	self := e.config.Self
	out, err := self.Dial(e.ctx, self.Addr())
	if err != nil {
		return e.blame(p, err)
	}
	in, err := self.Accept(e.ctx)
	if err != nil {
		return e.blame(p, errors.Join(err, out.Close()))
	}
	e.adopt(p, in, greeted{conn: out, route: "self", window: e.window})
	return nil
}

func (e *Engine) know(p *peer) {
	if !p.known {
		p.known = true
		e.poller.known = append(e.poller.known, p)
	}
}

func (e *Engine) dial(p *peer) {
	if p.cancelDial != nil || p.out != nil || p.gone != nil {
		return
	}
	e.know(p)
	ctx, cancel := context.WithCancel(e.ctx)
	p.cancelDial = cancel
	e.workers.Go(func() {
		defer cancel()
		g, err := e.dialRoutes(ctx, p.rank)
		e.mu.Lock()
		defer e.mu.Unlock()
		switch {
		case ctx.Err() != nil: // the peer's own dial has won, or we are closed
			if err == nil {
				_ = g.conn.Close()
			}
		case err == nil:
			e.adopt(p, g.conn, g)
		case p.standby != nil:
			g, p.standby = *p.standby, nil
			e.welcome(p, g)
		case errors.Is(err, ErrPeerGone):
			e.lose(p, err)
		default:
			e.unreachable(p, err)
		}
	})
}

// dialRoutes tries the transports that reach a rank, best first.
func (e *Engine) dialRoutes(ctx context.Context, rank int) (greeted, error) {
	var failures error
	for _, route := range e.config.Routes {
		addr := route.Addrs[rank]
		if addr == nil || !route.Transport.Reaches(addr) {
			continue
		}
		g, err := e.dialRoute(ctx, route, rank)
		if err == nil || ctx.Err() != nil {
			return g, err
		}
		e.debug(&e.peers[rank], "dial failed", "cause", err.Error())
		failures = errors.Join(failures, err)
	}
	if failures == nil {
		failures = errors.New("no transport reaches it: give both ranks one in common with the parameter transport")
	}
	return greeted{}, failures
}

func (e *Engine) dialRoute(ctx context.Context, route Route, rank int) (greeted, error) {
	conn, err := route.Transport.Dial(ctx, route.Addrs[rank])
	if err != nil {
		return greeted{}, err
	}
	var g greeted
	if err = e.sendHello(conn); err == nil {
		g, err = e.awaitHello(ctx, conn, route.Name)
	}
	if err == nil && g.rank != rank {
		err = violation("it answers as rank %d", g.rank)
	}
	if err != nil {
		_ = conn.Close()
	}
	return g, err
}

func (e *Engine) sendHello(conn transport.Conn) error {
	return conn.Send(header(frameHello, uint64(e.config.Rank), helloMagic), body(nil).word(uint64(e.window)))
}

func (e *Engine) awaitHello(ctx context.Context, conn transport.Conn, route string) (greeted, error) {
	woken := make(chan struct{}, 1)
	for {
		h, payload, ok, err := conn.Poll()
		if err != nil {
			return greeted{}, err
		}
		if ok {
			defer conn.Release()
			rank, window, err := parseHello(h, payload, len(e.peers))
			return greeted{conn, route, rank, window}, err
		}
		if !conn.Arm(transport.Readable, func() { signal(woken) }) {
			select {
			case <-woken:
			case <-ctx.Done():
				return greeted{}, ctx.Err()
			}
		}
	}
}

func parseHello(h transport.Header, payload []byte, size int) (rank, window int, err error) {
	k, argument := split(h)
	in := reader{rest: payload}
	window = in.length()
	switch {
	case k != frameHello || h.B != helloMagic:
		return 0, 0, errors.New("it speaks another version of the protocol: build all ranks with one gomca")
	case in.bad || argument >= uint64(size) || window < 4*messageCost || window > maxCredit:
		return 0, 0, violation("a malformed hello")
	}
	return int(argument), window, nil
}

func (e *Engine) accept(route Route) {
	for {
		conn, err := route.Transport.Accept(e.ctx)
		if err != nil {
			return
		}
		e.workers.Go(func() {
			g, err := e.awaitHello(e.ctx, conn, route.Name)
			if err != nil || !e.admit(g) {
				_ = conn.Close()
			}
		})
	}
}

// admit decides on a peer's dial, and reports whether it keeps the connection.
func (e *Engine) admit(g greeted) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	p := &e.peers[g.rank]
	switch {
	case e.ctx.Err() != nil, g.rank == e.config.Rank, p.out != nil, p.gone != nil:
		return false
	case p.cancelDial != nil && e.config.Rank < g.rank:
		p.dropStandby()
		standby := g
		p.standby = &standby
	default:
		e.welcome(p, g)
	}
	return true
}

func (e *Engine) welcome(p *peer, g greeted) {
	err := e.sendHello(g.conn)
	e.adopt(p, g.conn, g)
	p.broken = err
}

func (p *peer) dropStandby() {
	if p.standby != nil {
		_ = p.standby.conn.Close()
		p.standby = nil
	}
}

func (p *peer) stopDialing() {
	p.dropStandby()
	if p.cancelDial != nil {
		p.cancelDial()
		p.cancelDial = nil
	}
}

// adopt puts a connection to use.
func (e *Engine) adopt(p *peer, in transport.Conn, g greeted) {
	e.know(p)
	p.stopDialing()
	e.debug(p, "connected", "transport", g.route)
	limits := g.conn.Limits()
	p.in, p.out, p.route, p.credit = in, g.conn, g.route, g.window
	p.eagerLimit = min(e.eagerLimit, g.window/4)
	p.chunk = limits.BestChunk()
	p.firstPiece = p.chunk
	if p.filler, _ = in.(transport.Filler); p.filler != nil {
		p.firstPiece = min(p.chunk, 32<<10)
	}
	p.offers, p.leases = map[uint64]*message{}, map[uint64]*lease{}
	if l, ok := in.(transport.Laner); ok && in == g.conn {
		p.lane, p.firstPiece = l.Lane(), min(p.chunk, ringPiece)
	}
	p.maxEagerFrame = min(p.firstPiece, p.eagerLimit)
	if p.direct, _ = g.conn.(transport.Direct); p.direct != nil {
		p.directMin, p.pullMin = max(1, limits.DirectMin), limits.PullMin
		p.maxEagerFrame = min(p.maxEagerFrame, p.directMin-1)
		if l, ok := g.conn.(transport.Latcher); ok {
			p.latches.ours, p.latches.theirs = l.Latches()
		}
	}
	if e.closed {
		e.sayBye(p)
	}
	for _, r := range p.accesses.appendTo(nil) {
		e.routeAccess(r)
	}
	e.flow(p)
	// Nobody has armed it yet, and the program may be computing.
	p.wake()
}
