package transporttest

import (
	"net"
	"os"
	"syscall"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/testsuite/internal/suite"
)

var upgrading = []behaviour{
	required("UpgradedSocketsCarryFrames", upgradedCarry, transport.Upgrade),
	required("UpgradedConnectionWakesAndDrains", upgradedWakes, transport.Upgrade),
	required("UpgradedConnectionOutlivesItsTransport", upgradedOutlives, transport.Upgrade),
	required("StalledGuestsLeaveOthersRoom", stalledGuests, transport.Upgrade),
	required("UpgradeEndsWhenEitherSocketCloses", upgradeEnds, transport.Upgrade),
	required("UpgradeRefusesGarbage", upgradeGarbage, transport.Upgrade),
}

// A host is a transport opened for guests.
type host interface {
	transport.Transport
	transport.Upgrader
}

// openHost gives the transport what netconn does: no secret and no memory.
func (f *fixture) openHost() host {
	h, ok := f.openWith(transport.Env{Params: f.env.Params, Guests: true}).(host)
	require.True(f, ok, "it declares %q, but opened for guests it is no Upgrader", transport.Upgrade)
	return h
}

func (f *fixture) sockets() (a, b *net.UnixConn) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	f.must(err)
	adopt := func(fd int) *net.UnixConn {
		file := os.NewFile(uintptr(fd), "socket")
		defer file.Close()
		c, err := net.FileConn(file)
		f.must(err)
		f.Cleanup(func() { _ = c.Close() })
		return c.(*net.UnixConn)
	}
	return adopt(fds[0]), adopt(fds[1])
}

func (f *fixture) upgrade(from, to host) (dialled, accepted *end) {
	near, far := f.sockets()
	var a, b transport.Conn
	f.together(
		func() (err error) { a, err = from.Upgrade(near, true); return err },
		func() (err error) { b, err = to.Upgrade(far, false); return err },
	)
	f.closeLater("connection", a.Close)
	f.closeLater("connection", b.Close)
	return f.newEnd(a), f.newEnd(b)
}

func upgradedCarry(f *fixture) {
	a, b := f.upgrade(f.openHost(), f.openHost())
	for _, way := range [][2]*end{{a, b}, {b, a}} {
		require.GreaterOrEqual(f, way[0].Limits().MaxFrame, transport.MinFrame, "MaxFrame")
		f.transfer(way[0], way[1], one(0, way[0].Limits().MaxFrame))
		f.transfer(way[0], way[1], way[0].mixed(1000))
	}
}

func upgradedWakes(f *fixture) {
	a, b := f.upgrade(f.openHost(), f.openHost())
	a.strict, b.strict = true, true
	f.together(func() error { return serve(a, 200) }, func() error { return echo(b, 200) })
	last := one(0, transport.MinFrame)
	f.must(a.send(last))
	f.must(a.flush())
	f.must(a.Close())
	f.must(b.receive(last))
	f.must(b.ended())
}

// netconn closes a dialer's transport as soon as it has the connection.
func upgradedOutlives(f *fixture) {
	from, to := f.openHost(), f.openHost()
	a, b := f.upgrade(from, to)
	f.must(from.Close())
	f.must(to.Close())
	f.transfer(a, b, a.mixed(200))
	f.transfer(b, a, b.mixed(200))
}

func stalledGuests(f *fixture) {
	server := f.openHost()
	for range 8 {
		_, stalled := f.upgrade(f.openHost(), server)
		f.must(stalled.fill(&run{Size: min(stalled.Limits().MaxFrame, 256<<10)}))
	}
	a, b := f.upgrade(f.openHost(), server)
	f.transfer(b, a, b.mixed(200))
}

// unusable checks that Upgrade comes to an end with no working connection. One
// that needs no answer from the peer may succeed, if it then reports the failure.
func (f *fixture) unusable(h host, sock *net.UnixConn, dialer bool, meanwhile func() error) {
	f.together(meanwhile, func() error {
		c, err := h.Upgrade(sock, dialer)
		if err != nil {
			return nil //nolint:nilerr // the refusal is what is wanted
		}
		defer c.Close()
		return f.newEnd(c).until(transport.Readable, "no error from a connection without a peer", func() (bool, error) {
			_, _, ok, err := c.Poll()
			if ok {
				c.Release()
			}
			return err != nil, nil
		})
	})
}

func upgradeEnds(f *fixture) {
	h := f.openHost()
	for _, dialer := range []bool{false, true} {
		for closed := range 2 {
			ours, theirs := f.sockets()
			f.unusable(h, ours, dialer, []*net.UnixConn{ours, theirs}[closed].Close)
		}
	}
}

func upgradeGarbage(f *fixture) {
	h := f.openHost()
	for _, dialer := range []bool{false, true} {
		ours, theirs := f.sockets()
		_, err := theirs.Write(suite.Paint(make([]byte, 65521), 0)[:4096])
		f.must(err)
		f.unusable(h, ours, dialer, theirs.CloseWrite)
	}
	a, b := f.upgrade(f.openHost(), h)
	f.transfer(a, b, a.mixed(64))
}
