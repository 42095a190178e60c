package singlecopytest

import (
	"crypto/rand"
	"net"
	"os"

	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/singlecopy"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/testsuite/internal/puppet"
	"github.com/gomca/gomca/testsuite/internal/suite"
)

// A fixture is one case's state. Its methods end the case if the mechanism fails.
type fixture struct {
	suite.T
	subject
	component  singlecopy.Component
	puppetArgs []string
}

func (f *fixture) must(what string, err error) {
	f.Helper()
	suite.Must(f, what, err)
}

// open returns a mechanism that is closed after the case.
func (f *fixture) open() end {
	e, err := f.openEnd(os.Getpid())
	f.must("open the mechanism", err)
	f.Cleanup(func() { f.must("Close of the mechanism", e.close()) })
	return e
}

// A pair is a connection to a second process, and the memory that that has exported last.
type pair struct {
	*fixture
	link
	owner  *puppet.Process[order, reply]
	region transport.Region
	heap   bool
}

func (f *fixture) spawn() *pair {
	p := &pair{fixture: f, owner: puppet.Start[order, reply](f.T, puppetVariable, f.subject, f.puppetArgs)}
	f.Cleanup(p.disconnect)
	return p
}

func (p *pair) do(o order) reply {
	p.Helper()
	p.owner.Begin(o)
	got := p.owner.Answer()
	if got.Err != "" {
		p.Fatalf("in the process that owns the memory, at the step %q: %s", o.Verb, got.Err)
	}
	return got
}

// connect joins the second process to e. Damage, if not nil, changes its greeting.
func (p *pair) connect(e end, damage func(greeting []byte) []byte) *pair {
	p.disconnect()
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: "@gomca-singlecopytest-" + rand.Text()})
	p.must("listen", err)
	defer listener.Close()
	greeting := p.do(order{Verb: doConnect, Socket: listener.Addr().String(), Greeting: e.set.Greeting(), Launcher: os.Getpid()}).Greeting
	sock, err := listener.AcceptUnix()
	p.must("accept", err)
	if damage != nil {
		greeting = damage(greeting)
	}
	p.link, err = e.connect(sock, greeting)
	p.must("Connect", err)
	return p
}

func (p *pair) disconnect() {
	if l := p.link; l.Conn != nil {
		p.link = link{}
		p.must("Close of the Peer", l.close())
	}
}

const (
	firstSeed  = 1
	regionSize = 300_001
)

func (p *pair) export(size, seed int, access pool.Access) {
	p.Helper()
	p.region = p.do(order{Verb: doExport, Size: size, Seed: seed, Heap: p.heap, Access: access}).Region
}

// eachKind runs check on the pool's memory, and on an ordinary slice if the mechanism declares
// that it reaches those. Each has a second process of its own, which has exported it.
func (f *fixture) eachKind(access pool.Access, check func(*pair)) {
	for _, heap := range []bool{false, true} {
		if !heap || f.component.Can(singlecopy.AnyMemory) {
			p := f.spawn().connect(f.open(), nil)
			p.heap = heap
			p.export(regionSize, firstSeed, access)
			check(p)
			p.disconnect()
		}
	}
}

// expect checks the owner's own sight of its memory.
func (p *pair) expect(from, to, seed int) {
	p.Helper()
	p.do(order{Verb: doExpect, Span: [2]int{from, to}, Seed: seed})
}

// read checks all of the region through Get.
func (p *pair) read(when string, seed int) {
	p.Helper()
	got := make([]byte, p.region.Size)
	p.must("Get "+when, p.Get(p.region, 0, got))
	p.must("Get "+when, suite.Painted(got, seed))
}
