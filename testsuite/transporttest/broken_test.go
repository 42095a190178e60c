//go:build linux

package transporttest

import (
	"context"
	"net"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	_ "github.com/gomca/gomca/components/cache/vb"
	_ "github.com/gomca/gomca/components/transport/self"
	_ "github.com/gomca/gomca/components/transport/vader"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/testsuite/internal/puppet"
	"github.com/gomca/gomca/testsuite/internal/suite"
)

type (
	link   = transport.Conn
	header = transport.Header
	events = transport.Events
)

// A fault spoils a sound transport in one way, which one case must name.
type fault struct {
	name, base, caughtBy, says string
	spoil                      func(*transport.Component)
}

// A conn is a connection whose methods can be replaced one by one.
type conn struct {
	limits  func() transport.Limits
	send    func(header, []byte) error
	poll    func() (header, []byte, bool, error)
	release func()
	arm     func(events, func()) bool
	flush   func(context.Context) error
	close   func() error
}

func (c *conn) Limits() transport.Limits            { return c.limits() }
func (c *conn) Send(h header, p []byte) error       { return c.send(h, p) }
func (c *conn) Poll() (header, []byte, bool, error) { return c.poll() }
func (c *conn) Release()                            { c.release() }
func (c *conn) Arm(e events, wake func()) bool      { return c.arm(e, wake) }
func (c *conn) Flush(ctx context.Context) error     { return c.flush(ctx) }
func (c *conn) Close() error                        { return c.close() }

// wrapping replaces each connection.
func wrapping(wrap func(transport.Env, link) link) func(*transport.Component) {
	return func(c *transport.Component) { c.New = transport.Wrap(c.Name, wrap).New }
}

// inConn replaces methods of each connection.
func inConn(spoil func(c *conn, in link)) func(*transport.Component) {
	return wrapping(func(_ transport.Env, in link) link {
		c := &conn{in.Limits, in.Send, in.Poll, in.Release, in.Arm, in.Flush, in.Close}
		spoil(c, in)
		return c
	})
}

// An endpoint is a transport whose methods can be replaced one by one.
type endpoint struct {
	addr    func() []byte
	reaches func([]byte) bool
	dial    func(context.Context, []byte) (link, error)
	accept  func(context.Context) (link, error)
	close   func() error
	upgrade func(*net.UnixConn, bool) (link, error)
}

func (e *endpoint) Addr() []byte                                        { return e.addr() }
func (e *endpoint) Reaches(addr []byte) bool                            { return e.reaches(addr) }
func (e *endpoint) Dial(ctx context.Context, addr []byte) (link, error) { return e.dial(ctx, addr) }
func (e *endpoint) Accept(ctx context.Context) (link, error)            { return e.accept(ctx) }
func (e *endpoint) Close() error                                        { return e.close() }
func (e *endpoint) Upgrade(s *net.UnixConn, dialer bool) (link, error)  { return e.upgrade(s, dialer) }

// inTransport replaces methods of each transport. In keeps the sound ones.
func inTransport(spoil func(t *endpoint, in endpoint)) func(*transport.Component) {
	return func(c *transport.Component) {
		open := c.New
		c.New = func(env transport.Env) (transport.Transport, error) {
			in, err := open(env)
			if err != nil {
				return nil, err
			}
			t := &endpoint{in.Addr, in.Reaches, in.Dial, in.Accept, in.Close, nil}
			if u, ok := in.(transport.Upgrader); ok {
				t.upgrade = u.Upgrade
			}
			spoil(t, *t)
			return t, nil
		}
	}
}

func inEnv(spoil func(*transport.Env)) func(*transport.Component) {
	return func(c *transport.Component) {
		open := c.New
		c.New = func(env transport.Env) (transport.Transport, error) {
			spoil(&env)
			return open(env)
		}
	}
}

func register(faults []fault) (all []suite.Fault) {
	for _, f := range faults {
		c := transport.Wrap(f.base, nil)
		c.Name, c.Help = f.base, "broken on purpose"
		c.New = func(env transport.Env) (transport.Transport, error) {
			base, err := transport.Lookup(env.Params, f.base)
			if err != nil {
				return nil, err
			}
			return base.New(env)
		}
		f.spoil(&c)
		c.Name = f.name
		transport.Register(c)
		all = append(all, suite.Fault{Component: f.name, Case: f.caughtBy, Says: f.says})
	}
	return all
}

var faults = register(slices.Concat(frameFaults, wakeFaults, transportFaults, resourceFaults, directFaults, optionalFaults))

func TestEachCaseCatchesItsFault(t *testing.T) {
	require.False(t, becomePuppet())
	if suite.Instrumented() { // private mappings are then not counted
		faults = slices.DeleteFunc(faults, func(f suite.Fault) bool { return f.Component == "leaves_mapping" })
	}
	suite.Catch(t, faults, func(name string) []suite.Case { return newSubject(name, nil).cases(puppet.TestArgs(t.Name())) })
}

func outcome(t *testing.T, s subject, name string) suite.Result {
	all := s.cases(nil)
	return suite.RunCase(t.Context(), all[slices.IndexFunc(all, func(c suite.Case) bool { return c.Name == name })], time.Minute)
}

func TestOnlyUndeclaredAbilitiesAreSkipped(t *testing.T) {
	require.True(t, outcome(t, newSubject("self", nil), "GetReadsThePeersMemory").Skipped)
	require.True(t, outcome(t, newSubject("absent", nil), "GetReadsThePeersMemory").Failed)
}

func TestPuppetRunsOnlyTheCallingTest(t *testing.T) {
	defer func(args []string) { os.Args = args }(os.Args)
	os.Args = []string{"x.test", "-test.v", "-test.cpuprofile", "cpu.out", "-test.run=Other", "-device", "eth0", "-test.short"}
	require.Equal(t, []string{`-test.run=^TestA$/^b\(1\)$`, "-device", "eth0", "-test.short"}, puppet.TestArgs("TestA/b(1)"))
}
