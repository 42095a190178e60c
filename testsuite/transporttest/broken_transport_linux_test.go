package transporttest

import (
	"context"
	"errors"
	"net"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/registry"
)

// upgraded spoils each connection that Upgrade makes.
func upgraded(spoil func(t *endpoint, c *conn, in link)) func(*transport.Component) {
	return inTransport(func(t *endpoint, sound endpoint) {
		t.upgrade = func(sock *net.UnixConn, dialer bool) (link, error) {
			in, err := sound.upgrade(sock, dialer)
			if err != nil {
				return nil, err
			}
			c := &conn{in.Limits, in.Send, in.Poll, in.Release, in.Arm, in.Flush, in.Close}
			spoil(t, c, in)
			return c, nil
		}
	})
}

// rationed refuses every call of a kind after the first few.
func rationed(limit int64) func() error {
	var calls atomic.Int64
	return func() error {
		if calls.Add(1) > limit {
			return errors.New("the table is full")
		}
		return nil
	}
}

func fewDials(limit int64) func(*transport.Component) {
	return inTransport(func(t *endpoint, in endpoint) {
		take := rationed(limit)
		t.dial = func(ctx context.Context, addr []byte) (link, error) {
			if err := take(); err != nil {
				return nil, err
			}
			return in.dial(ctx, addr)
		}
	})
}

// hopeful is a connection that never learns that it has no peer.
var hopeful = inTransport(func(t *endpoint, in endpoint) {
	t.upgrade = func(sock *net.UnixConn, dialer bool) (link, error) {
		if c, err := in.upgrade(sock, dialer); err == nil {
			return c, nil
		}
		return &conn{
			poll: func() (header, []byte, bool, error) { return header{}, nil, false, nil },
			arm:  func(events, func()) bool { return false }, close: func() error { return nil },
		}, nil
	}
})

var lastOpened atomic.Pointer[endpoint]

var transportFaults = []fault{
	{"long_address", "self", "AddressIsShortStableAndReachable", "512", inTransport(func(t *endpoint, _ endpoint) {
		t.addr = func() []byte { return make([]byte, 600) }
	})},
	{"credulous", "self", "MalformedAddressesAreRefused", "Reaches(", inTransport(func(t *endpoint, _ endpoint) {
		t.reaches = func([]byte) bool { return true }
	})},
	{"boasts", "self", "DeclaredAbilitiesAreImplemented", "no transport.Direct", func(c *transport.Component) {
		c.Abilities = []registry.Ability{transport.PutGet}
	}},
	{"eight_peers", "self", "ManyConnectionsStayApart", "table is full", fewDials(8)},
	{"byte_of_peers", "self", "ConnectionsAreCountedPastEightBits", "table is full", fewDials(255)},
	{"one_budget", "self", "StalledConnectionsDoNotStarveAnother", "no room", func(c *transport.Component) {
		var inFlight atomic.Int64
		inConn(func(c *conn, in link) {
			c.release = func() { inFlight.Add(-1); in.Release() }
			c.send = func(h header, p []byte) error {
				if inFlight.Load() >= 6 {
					return transport.ErrFull
				}
				err := in.Send(h, p)
				if err == nil {
					inFlight.Add(1)
				}
				return err
			}
		})(c)
	}},
	{"one_dial", "self", "SimultaneousDialsAllSucceed", "table is full", fewDials(1)},
	{"never_cancels", "self", "CancelledDialAndAcceptReturn", "Dial succeeded", inTransport(func(t *endpoint, in endpoint) {
		t.dial = func(_ context.Context, addr []byte) (link, error) { return in.dial(context.Background(), addr) }
	})},
	{"stays_open", "self", "CloseEndsAccept", "Accept should fail", inTransport(func(t *endpoint, _ endpoint) {
		t.close = func() error { return nil }
	})},
	{"vague", "self", "DialOfAClosedAddressIsErrGone", "Dial should fail", inTransport(func(t *endpoint, _ endpoint) {
		t.dial = func(context.Context, []byte) (link, error) { return nil, errors.New("refused") }
	})},
	{"trusting", "vader", "WrongSecretIsRefused", "stranger", inEnv(func(e *transport.Env) { e.Secret = nil })},
	{"one_listener", "self", "TransportsShareNothing", "accept", inTransport(func(t *endpoint, in endpoint) {
		lastOpened.Store(&in)
		t.accept = func(ctx context.Context) (link, error) { return lastOpened.Load().accept(ctx) }
	})},

	{"guest_drops", "vader", "UpgradedSocketsCarryFrames", "wrong bytes", upgraded(func(_ *endpoint, c *conn, in link) {
		c.send = func(h header, p []byte) error { return in.Send(h, make([]byte, len(p))) }
	})},
	{"guest_sleeps", "vader", "UpgradedConnectionWakesAndDrains", "lost wake-up", upgraded(func(_ *endpoint, c *conn, _ link) {
		c.arm = func(events, func()) bool { return false }
	})},
	{"guest_evicted", "vader", "UpgradedConnectionOutlivesItsTransport", "closed", upgraded(func(t *endpoint, _ *conn, in link) {
		closeIt := t.close
		t.close = func() error { return errors.Join(in.Close(), closeIt()) }
	})},
	{"few_guests", "vader", "StalledGuestsLeaveOthersRoom", "table is full", inTransport(func(t *endpoint, in endpoint) {
		take := rationed(8)
		t.upgrade = func(sock *net.UnixConn, dialer bool) (link, error) {
			c, err := in.upgrade(sock, dialer)
			return c, errors.Join(err, take())
		}
	})},
	{"hopes_on", "vader", "UpgradeEndsWhenEitherSocketCloses", "without a peer", hopeful},
	{"eats_garbage", "vader", "UpgradeRefusesGarbage", "without a peer", hopeful},
}

// holding gives each connection a descriptor, which its Close closes each time that it is called.
func holding(open func() int) func(*transport.Component) {
	return inConn(func(c *conn, in link) {
		fd := open()
		c.close = func() error { _ = unix.Close(fd); return in.Close() }
	})
}

func socket(domain, flags int) int {
	fd, _ := unix.Socket(domain, unix.SOCK_STREAM|flags, 0)
	return fd
}

var resourceFaults = []fault{
	{"spins", "self", "IdleConnectionsSleep", "with nothing to do", inConn(func(c *conn, in link) {
		c.arm = func(e events, wake func()) bool { go wake(); return in.Arm(e, wake) }
	})},
	{"ticks", "self", "IdleConnectionsSleep", "with nothing to do", inConn(func(*conn, link) {
		go func() {
			for range time.Tick(time.Millisecond) {
				runtime.Gosched()
			}
		}()
	})},
	{"timer", "self", "IdleConnectionsSleep", "wake was called", inConn(func(c *conn, _ link) {
		c.arm = func(_ events, wake func()) bool { time.AfterFunc(20*time.Millisecond, wake); return false }
	})},
	{"flush_spins", "self", "FlushDoesNotSpin", "of processor time", queueing(func(ctx context.Context, drain func() bool) error {
		for !drain() && ctx.Err() == nil {
			runtime.Gosched()
		}
		return ctx.Err()
	})},
	{"leaves_mapping", "self", "CloseLeavesNoGoroutineOrDescriptor", "private mappings", inConn(func(*conn, link) {
		_, _ = unix.Mmap(-1, 0, 1<<20, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	})},
	{"dozes", "self", "SendAndPollNeverSleep", "must not block", inConn(func(c *conn, in link) {
		c.poll = func() (header, []byte, bool, error) {
			_, _ = unix.Select(0, nil, nil, nil, &unix.Timeval{Usec: 20})
			return in.Poll()
		}
	})},
	{"goroutine_per_arm", "self", "ArmAndFramesLeakNothing", "goroutines", inConn(func(c *conn, in link) {
		c.arm = func(e events, wake func()) bool {
			woken := make(chan struct{}, 1)
			go func() { <-woken; wake() }()
			return in.Arm(e, alarm(woken).wake)
		}
	})},
	{"keeps_frames", "self", "ArmAndFramesLeakNothing", "KiB of heap", inConn(func(c *conn, in link) {
		var log [][]byte
		c.send = func(h header, p []byte) error { log = append(log, slices.Clone(p)); return in.Send(h, p) }
	})},
	{"leaves_goroutine", "self", "CloseLeavesNoGoroutineOrDescriptor", "goroutines", inConn(func(*conn, link) { go func() { select {} }() })},
	{"leaves_descriptor", "self", "CloseLeavesNoGoroutineOrDescriptor", "descriptors", inConn(func(*conn, link) { socket(unix.AF_UNIX, 0) })},
	{"inherited", "self", "DescriptorsCloseOnExec", "lacks close-on-exec", holding(func() int { return socket(unix.AF_UNIX, 0) })},
	{"closes_twice", "self", "ClosedDescriptorsAreLeftAlone", "again", holding(func() int { return socket(unix.AF_UNIX, unix.SOCK_CLOEXEC) })},
	{"any_address", "self", "OneHostStaysOnLoopback", "bound to 0.0.0.0", inConn(func(*conn, link) {
		socket(unix.AF_INET, 0) // it neither listens nor connects
	})},
	{"host_listens", "vader", "UpgraderDoesNotListen", "listens", inEnv(func(*transport.Env) {
		fd := socket(unix.AF_UNIX, 0)
		_, _ = unix.Bind(fd, &unix.SockaddrUnix{}), unix.Listen(fd, 1)
	})},
}
