package transporttest

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/transport"
)

var connecting = []behaviour{
	required("AddressIsShortStableAndReachable", addressIsUsable),
	required("MalformedAddressesAreRefused", malformedAddresses),
	required("DeclaredAbilitiesAreImplemented", abilitiesImplemented),
	required("ManyConnectionsStayApart", manyConnections),
	required("ConnectionsAreCountedPastEightBits", hundredsOfConnections),
	required("StalledConnectionsDoNotStarveAnother", stalledConnections),
	required("SimultaneousDialsAllSucceed", simultaneousDials),
	required("CancelledDialAndAcceptReturn", cancelled),
	required("CloseEndsAccept", closeEndsAccept),
	required("DialOfAClosedAddressIsErrGone", dialClosed),
	required("WrongSecretIsRefused", wrongSecret, transport.Processes),
	required("TransportsShareNothing", shareNothing),
}

func addressIsUsable(f *fixture) {
	a, b := f.transports()
	addr := slices.Clone(b.Addr())
	require.NotEmpty(f, addr)
	require.LessOrEqual(f, len(addr), transport.MaxAddr)
	require.True(f, a.Reaches(addr), "Reaches of a peer's address")
	f.link(a, b)
	require.Equal(f, addr, b.Addr(), "Addr after a connection")
	require.NotEqual(f, addr, f.openWith(f.env).Addr(), "two transports' addresses")
}

// malformedAddresses dials only what Reaches has refused, so that a damaged
// address never leads to somebody else's socket.
func malformedAddresses(f *fixture) {
	a, b := f.transports()
	for _, addr := range [][]byte{nil, {}, {0}, bytes.Repeat([]byte{0xff}, transport.MaxAddr+1)} {
		require.False(f, a.Reaches(addr), "Reaches(%.20q)", addr)
		conn, err := a.Dial(f.patient(), addr)
		if err == nil {
			_ = conn.Close()
			f.Fatalf("Dial(%.20q) succeeded", addr)
		}
	}
	// These may be well formed by chance, but must not cause a panic.
	for i := range b.Addr() {
		addr := slices.Clone(b.Addr())
		a.Reaches(addr[:i:i])
		addr[i] ^= 0xff
		a.Reaches(addr)
	}
	f.link(a, b)
}

func abilitiesImplemented(f *fixture) {
	a, b := f.pair()
	for _, e := range []*end{a, b} {
		if f.can(transport.PutGet) || f.can(transport.Attach) || f.can(transport.Latches) {
			require.NotNil(f, as[transport.Direct](e.Conn), "the connection is no transport.Direct")
		}
		if f.can(transport.Attach) {
			require.NotNil(f, as[transport.Attacher](e.Conn), "the connection is no transport.Attacher")
		}
		if f.can(transport.Latches) {
			require.NotNil(f, as[transport.Latcher](e.Conn), "the connection is no transport.Latcher")
		}
	}
}

func manyConnections(f *fixture) {
	from, to := f.transports()
	var steps []func() error
	for i := range 16 {
		a, b := f.link(from, to)
		r := a.mixed(100)
		r.First = 1000 * i
		steps = append(steps, func() error { return a.send(r) }, func() error { return b.receive(r) })
	}
	f.together(steps...)
}

func hundredsOfConnections(f *fixture) {
	from, to := f.transports()
	var ends []*end
	for i := range 260 {
		a, b := f.link(from, to)
		f.must(a.send(one(i, 8)))
		ends = append(ends, b)
	}
	for i, b := range ends {
		require.NoError(f, b.receive(one(i, 8)), "connection %d", i)
	}
}

func stalledConnections(f *fixture) {
	from, to := f.transports()
	var drains []func() error
	for i := range 6 {
		a, b := f.link(from, to)
		r := run{First: 1000 * i, Size: a.Limits().MaxFrame}
		f.must(a.fill(&r))
		drains = append(drains, func() error { return b.receive(r) })
	}
	a, b := f.link(from, to)
	// The first frame goes before anyone waits for it. Otherwise a starved sender and its receiver
	// would run out of patience together, and either might name the failure.
	first := one(0, transport.MinFrame)
	f.must(a.send(first))
	f.must(b.receive(first))
	f.transfer(a, b, run{First: 1, Count: 30, Size: a.Limits().MaxFrame})
	f.together(drains...)
}

func simultaneousDials(f *fixture) {
	const each = 4
	a, b := f.transports()
	ctx := f.patient()
	var steps []func() error
	var heard sync.Map
	keep := func(c transport.Conn) *end {
		f.closeLater("connection", c.Close)
		return f.newEnd(c)
	}
	for i := range 2 * each {
		from, to := a, b
		if i >= each {
			from, to = b, a
		}
		steps = append(steps, func() error {
			c, err := from.Dial(ctx, to.Addr())
			if err != nil {
				return fmt.Errorf("dial: %w", err)
			}
			return keep(c).send(one(i, 8))
		}, func() error {
			c, err := to.Accept(ctx)
			if err != nil {
				return fmt.Errorf("accept: %w", err)
			}
			h, _, err := keep(c).next()
			if err != nil {
				return err
			}
			c.Release()
			if _, again := heard.LoadOrStore(h, true); again {
				return fmt.Errorf("dial %d was accepted twice", h.A)
			}
			return nil
		})
	}
	f.together(steps...)
}

// refused returns an error unless a Dial or Accept failed with want.
func refused(call string, want error) func(transport.Conn, error) error {
	return func(c transport.Conn, err error) error {
		switch {
		case err == nil:
			_ = c.Close()
			return fmt.Errorf("%s succeeded, and should fail with %q", call, want.Error())
		case !errors.Is(err, want):
			return fmt.Errorf("%s should fail with %q: %w", call, want.Error(), err)
		}
		return nil
	}
}

func cancelled(f *fixture) {
	a, b := f.transports()
	ctx, cancel := context.WithTimeout(f.Context(), 2*time.Millisecond)
	defer cancel()
	f.must(refused("Accept", context.DeadlineExceeded)(b.Accept(ctx)))
	ctx, cancel = context.WithCancel(f.Context())
	cancel()
	f.must(refused("Accept", context.Canceled)(b.Accept(ctx)))
	f.must(refused("Dial", context.Canceled)(a.Dial(ctx, b.Addr())))
	near, far := f.link(a, b)
	f.transfer(near, far, one(0, 8))
}

func closeEndsAccept(f *fixture) {
	t := f.openWith(f.env)
	ctx := f.patient()
	accept := func() error { return refused("Accept", transport.ErrClosed)(t.Accept(ctx)) }
	f.together(accept, accept, func() error {
		runtime.Gosched() // either order must work; this one is the more telling
		return t.Close()
	})
	f.must(accept())
	require.NoError(f, t.Close(), "a second Close")
}

func dialClosed(f *fixture) {
	a, b := f.transports()
	addr := slices.Clone(b.Addr())
	f.must(b.Close())
	f.must(refused("Dial", transport.ErrGone)(a.Dial(f.patient(), addr)))
}

func wrongSecret(f *fixture) {
	a, b := f.transports()
	env := f.env
	env.Secret = slices.Clone(env.Secret)
	env.Secret[len(env.Secret)-1] ^= 1
	// A stranger's Dial may seem to succeed. It must never be accepted.
	if c, err := f.openWith(env).Dial(f.patient(), b.Addr()); err == nil {
		f.closeLater("connection", c.Close)
		_ = c.Send(transport.Header{A: 666}, nil)
	}
	near, far := f.link(a, b)
	f.must(near.send(one(0, 8)))
	require.NoError(f, far.receive(one(0, 8)), "the connection accepted must be the member's, not the stranger's")
	ctx, cancel := context.WithTimeout(f.Context(), 5*time.Millisecond)
	defer cancel()
	f.must(refused("Accept with only a stranger waiting", context.DeadlineExceeded)(b.Accept(ctx)))
}

// shareNothing runs two jobs in one process, and ends one.
func shareNothing(f *fixture) {
	a, b := f.transports()
	second := *f
	second.env.Secret = []byte(rand.Text())
	c, d := second.transports()
	near, far := f.link(a, b)
	theirNear, theirFar := second.link(c, d)
	f.transfer(theirNear, theirFar, one(0, 8))

	ctx, cancel := context.WithCancel(f.ctx)
	stolen := make(chan error, 1)
	go func() { stolen <- refused("Accept of another transport", context.Canceled)(d.Accept(ctx)) }()
	for range 4 {
		f.link(a, b)
	}
	cancel()
	f.must(<-stolen)

	f.must(errors.Join(theirNear.Close(), theirFar.Close(), c.Close(), d.Close()))
	f.transfer(near, far, near.mixed(32))
	near, far = f.link(a, b)
	f.transfer(far, near, far.mixed(32))
}
