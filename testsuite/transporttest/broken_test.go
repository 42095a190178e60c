package transporttest

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gomca/gomca/testsuite/internal/puppet"

	"github.com/stretchr/testify/require"

	_ "github.com/gomca/gomca/components/cache/vb"
	_ "github.com/gomca/gomca/components/transport/self"
	_ "github.com/gomca/gomca/components/transport/vader"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/registry"
	"github.com/gomca/gomca/testsuite/internal/suite"
)

// A fault spoils a sound transport in one way, which one case must name.
type fault struct {
	name, base, caughtBy string
	conn                 func(transport.Conn) transport.Conn
	env                  func(*transport.Env)
}

type (
	// dropper loses one frame.
	dropper struct{ transport.Conn }
	// swapper sends frame 101 before frame 100.
	swapper struct {
		transport.Conn
		held []byte
		h    transport.Header
	}
	// keeper delivers the sender's own slice.
	keeper struct {
		transport.Conn
		kept chan []byte
	}
	// deaf never wakes a sender.
	deaf struct{ transport.Conn }
	// forgetful does not look again after arming.
	forgetful struct{ transport.Conn }
	// narrow loses a bit of the header.
	narrow struct{ transport.Conn }
	// hasty frees a payload before Release.
	hasty struct{ transport.Conn }
	// mute hides the peer's end.
	mute struct{ transport.Conn }
	// sloppy puts one byte too few.
	sloppy struct {
		transport.Conn
		transport.Direct
	}
	// stutterer sends one frame twice.
	stutterer struct{ transport.Conn }
	// bottomless never pushes back, and discards what does not fit.
	bottomless struct{ transport.Conn }
	// sleeper never wakes a receiver.
	sleeper struct{ transport.Conn }
	// shifted gets from the start of the region, whatever the offset.
	shifted struct {
		transport.Conn
		transport.Direct
	}
	// copier attaches a copy.
	copier struct {
		transport.Conn
		transport.Direct
	}
	// stingy extracts a byte too few.
	stingy struct{ transport.Conn }
	// spendthrift has no reserve.
	spendthrift struct{ transport.Conn }
	// repeater reports a counter twice.
	repeater struct{ transport.Conn }
	// greedy consumes a frame when it counts.
	greedy struct{ transport.Conn }
)

func (c stutterer) Send(h transport.Header, p []byte) error {
	if h.A == 1 {
		_ = c.Conn.Send(h, p)
	}
	return c.Conn.Send(h, p)
}

func (c bottomless) Send(h transport.Header, p []byte) error {
	if err := c.Conn.Send(h, p); !errors.Is(err, transport.ErrFull) {
		return err
	}
	return nil
}

func (c sleeper) Arm(e transport.Events, wake func()) bool {
	return c.Conn.Arm(e&^transport.Readable, wake)
}

func (c shifted) Get(r transport.Region, _ int, dst []byte) error { return c.Direct.Get(r, 0, dst) }

func (c copier) Attach(r transport.Region, writable bool) ([]byte, func(), error) {
	mem, detach, err := c.Conn.(transport.Attacher).Attach(r, writable)
	return slices.Clone(mem), detach, err
}

func (stingy) Extract(dst, payload []byte) int {
	copy(dst, payload[:max(0, len(payload)-1)])
	return min(len(dst), len(payload))
}

func (c spendthrift) SendReserved(h transport.Header, p []byte) error { return c.Send(h, p) }

func (repeater) Count(add func(string, uint64)) {
	add("frames", 1)
	add("frames", 2)
}

func (c greedy) Count(func(string, uint64)) {
	if _, _, ok, _ := c.Poll(); ok {
		c.Release()
	}
}

func (c dropper) Send(h transport.Header, p []byte) error {
	if h.A == 100 {
		return nil
	}
	return c.Conn.Send(h, p)
}

func (c *swapper) Send(h transport.Header, p []byte) error {
	switch {
	case h.A == 100:
		c.h, c.held = h, slices.Clone(p)
		return nil
	case h.A == 102 && c.held != nil:
		if err := c.Conn.Send(c.h, c.held); err != nil {
			return err
		}
		c.held = nil
	}
	return c.Conn.Send(h, p)
}

func (c keeper) Send(h transport.Header, p []byte) error {
	err := c.Conn.Send(h, p)
	if err == nil {
		c.kept <- p
	}
	return err
}

func (c keeper) Poll() (transport.Header, []byte, bool, error) {
	h, p, ok, err := c.Conn.Poll()
	if ok {
		p = <-c.kept
	}
	return h, p, ok, err
}

func (c deaf) Arm(e transport.Events, wake func()) bool {
	return c.Conn.Arm(e&^transport.Writable, wake)
}

func (c forgetful) Arm(e transport.Events, wake func()) bool {
	c.Conn.Arm(e, wake)
	return false
}

func (c narrow) Send(h transport.Header, p []byte) error {
	h.A &^= 1 << 63
	return c.Conn.Send(h, p)
}

func (c hasty) Poll() (transport.Header, []byte, bool, error) {
	h, p, ok, err := c.Conn.Poll()
	if ok {
		c.Conn.Release()
	}
	return h, p, ok, err
}

func (hasty) Release() {}

func (c mute) Poll() (transport.Header, []byte, bool, error) {
	h, p, ok, err := c.Conn.Poll()
	if errors.Is(err, transport.ErrGone) {
		err = nil
	}
	return h, p, ok, err
}

func (c sloppy) Put(r transport.Region, offset int, src []byte) error {
	return c.Direct.Put(r, offset, src[:max(0, len(src)-1)])
}

var kept = make(chan []byte, 1<<12)

type link = transport.Conn

var faults = []fault{
	{"drops", "self", "FramesArriveOnceAndInOrder", func(c link) link { return dropper{c} }, nil},
	{"reorders", "self", "FramesArriveOnceAndInOrder", func(c link) link { return &swapper{Conn: c} }, nil},
	{"keeps", "self", "SendDoesNotKeepTheCallersBuffer", func(c link) link { return keeper{c, kept} }, nil},
	{"deaf", "self", "RoomWakesAnArmedSender", func(c link) link { return deaf{c} }, nil},
	{"forgetful", "self", "ArmNoticesAnEarlierFrame", func(c link) link { return forgetful{c} }, nil},
	{"narrow", "self", "HeadersArriveIntact", func(c link) link { return narrow{c} }, nil},
	{"hasty", "self", "PayloadIsStableUntilRelease", func(c link) link { return hasty{c} }, nil},
	{"mute", "self", "FramesAreDrainedBeforeErrGone", func(c link) link { return mute{c} }, nil},
	{"sloppy", "vader", "PutWritesExactlyItsRange", func(c link) link { return sloppy{c, c.(transport.Direct)} }, nil},
	{"stutters", "self", "FramesArriveOnceAndInOrder", func(c link) link { return stutterer{c} }, nil},
	{"bottomless", "vader", "SlowProcessHoldsBackItsSender", func(c link) link { return bottomless{c} }, nil},
	{"sleeper", "vader", "ParkedProcessIsWoken", func(c link) link { return sleeper{c} }, nil},
	{"unaware", "vader", "DeathWakesBothEventsAndIsErrGone", func(c link) link { return mute{c} }, nil},
	{"shifted", "vader", "GetReadsThePeersMemory", func(c link) link { return shifted{c, c.(transport.Direct)} }, nil},
	{"copies", "vader", "AttachSharesTheOwnersBytes", func(c link) link { return copier{c, c.(transport.Direct)} }, nil},
	{"stingy", "self", "ExtractCopiesWhatFits", func(c link) link { return stingy{c} }, nil},
	{"spendthrift", "self", "ReservedFrameFollowsAFullConnection", func(c link) link { return spendthrift{c} }, nil},
	{"spills", "self", "FillStopsWithinAFrameAndAtAnotherHeader", func(c link) link { return spiller{c} }, nil},
	{"repeats", "self", "CountersHaveDistinctSteadyNames", func(c link) link { return repeater{c} }, nil},
	{"greedy", "self", "CountingLeavesFramesAlone", func(c link) link { return greedy{c} }, nil},
	{"trusting", "vader", "WrongSecretIsRefused", nil, func(e *transport.Env) { e.Secret = nil }},
	{"indirect", "vader", "AttachSharesTheOwnersBytes", nil, func(e *transport.Env) { e.Memory = nil }},
}

// complaints are what the report of a fault must say.
var complaints = map[string]string{
	"drops": "was lost", "reorders": "reordered", "keeps": "wrong bytes", "deaf": "lost wake-up",
	"forgetful": "lost wake-up", "narrow": "Not equal", "hasty": "before Release", "mute": "must report ErrGone",
	"sloppy": "wrong bytes", "trusting": "stranger", "indirect": "must be reachable",
	"stutters": "repeated", "bottomless": "no back-pressure", "sleeper": "lost wake-up", "unaware": "must report ErrGone",
	"shifted": "wrong bytes", "copies": "the owner's stores", "stingy": "Extract of", "spendthrift": "with Send refusing",
	"repeats": "twice", "greedy": "nothing arrived", "spills": "that Fill cut",
}

// spiller drops the part of a frame that Fill has no room for.
type spiller struct{ transport.Conn }

func (s spiller) Fill(_ transport.Header, dst []byte) (n int, idle bool) {
	_, p, ok, _ := s.Poll()
	if ok {
		defer s.Release()
	}
	return copy(dst, p), !ok
}

type spoiled struct {
	transport.Transport
	spoil func(link) link
}

func (s spoiled) wrap(c link, err error) (link, error) {
	if err != nil || s.spoil == nil {
		return c, err
	}
	return s.spoil(c), nil
}

func (s spoiled) Dial(ctx context.Context, addr []byte) (link, error) {
	return s.wrap(s.Transport.Dial(ctx, addr))
}

func (s spoiled) Accept(ctx context.Context) (link, error) { return s.wrap(s.Transport.Accept(ctx)) }

func init() {
	for _, f := range faults {
		c := transport.Component{Name: f.name, Help: "broken on purpose", New: func(env transport.Env) (transport.Transport, error) {
			base, err := transport.Lookup(env.Params, f.base)
			if err != nil {
				return nil, err
			}
			if f.env != nil {
				f.env(&env)
			}
			t, err := base.New(env)
			return spoiled{t, f.conn}, err
		}}
		if f.base == "vader" {
			c.Abilities = []registry.Ability{transport.Processes, transport.PutGet, transport.Attach}
		}
		transport.Register(c)
	}
}

func outcome(t *testing.T, s subject, name string) (result suite.Result) {
	cases := slices.DeleteFunc(s.cases(puppet.TestArgs(t.Name())), func(c suite.Case) bool { return c.Name != name })
	require.Len(t, cases, 1)
	suite.Run(t.Context(), cases, func(r suite.Result) { result = r })
	return result
}

func TestEachFaultFailsTheCaseThatNamesIt(t *testing.T) {
	require.False(t, becomePuppet())
	for _, f := range faults {
		t.Run(f.name, func(t *testing.T) {
			s := newSubject(f.name, nil)
			if _, err := newJob(newSubject(f.base, nil), ""); err != nil {
				require.Empty(t, os.Getenv("CI_REQUIRE_ALL"), "%v", err)
				t.Skip(err)
			}
			if slices.Contains([]string{"deaf", "forgetful", "mute", "drops", "reorders", "stutters", "greedy"}, f.name) {
				s.Patience = 300 * time.Millisecond // these fail by waiting
			} else if f.name == "sleeper" || f.name == "unaware" {
				s.Patience = 2 * time.Second // and these must start a process first
				t.Parallel()
			}
			result := outcome(t, s, f.caughtBy)
			require.True(t, result.Failed)
			require.Contains(t, strings.Join(result.Messages, "\n"), complaints[f.name])
		})
	}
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
