package transporttest

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/params"
)

// skipping loses the frames that skip picks.
func skipping(skip func(header) bool) func(*transport.Component) {
	return inConn(func(c *conn, in link) {
		c.send = func(h header, p []byte) error {
			if skip(h) {
				return nil
			}
			return in.Send(h, p)
		}
	})
}

// changing alters what Poll returns.
func changing(change func(h *header, p *[]byte, err *error)) func(*transport.Component) {
	return inConn(func(c *conn, in link) {
		c.poll = func() (header, []byte, bool, error) {
			h, p, ok, err := in.Poll()
			change(&h, &p, &err)
			return h, p, ok, err
		}
	})
}

// ignoring turns one error of Send into success.
func ignoring(hidden error) func(*transport.Component) {
	return inConn(func(c *conn, in link) {
		c.send = func(h header, p []byte) error {
			if err := in.Send(h, p); !errors.Is(err, hidden) {
				return err
			}
			return nil
		}
	})
}

// queueing takes one frame more than fits, and sends it with the next Send.
func queueing(flush func(ctx context.Context, drain func() bool) error) func(*transport.Component) {
	return inConn(func(c *conn, in link) {
		var queued func() error
		drain := func() bool {
			if queued != nil && !errors.Is(queued(), transport.ErrFull) {
				queued = nil
			}
			return queued == nil
		}
		c.send = func(h header, p []byte) error {
			if !drain() {
				return transport.ErrFull
			}
			p = slices.Clone(p)
			queued = func() error { return in.Send(h, p) }
			drain()
			return nil
		}
		c.flush = func(ctx context.Context) error { return flush(ctx, drain) }
	})
}

var (
	mute = changing(func(_ *header, _ *[]byte, err *error) {
		if errors.Is(*err, transport.ErrGone) {
			*err = nil
		}
	})
	dropper    = skipping(func(h header) bool { return h.A == 100 })
	unflushed  = queueing(func(context.Context, func() bool) error { return nil })
	ownLimit   = params.Size("transport_truncates_max_frame", 4096, 512, 20000, "the longest frame")
	sharedRoom = make([]byte, 1<<20)
)

var frameFaults = []fault{
	{"tiny", "self", "LimitsAreUsableAndConstant", "MaxFrame", inConn(func(c *conn, _ link) {
		c.limits = func() transport.Limits { return transport.Limits{MaxFrame: 100} }
	})},
	{"clips", "self", "FramesOfEveryLengthArriveWhole", "got 255 bytes, not 256", changing(func(_ *header, p *[]byte, _ *error) {
		if len(*p) == 256 {
			*p = (*p)[:255]
		}
	})},
	{"truncates", "vader", "EndsMayDifferInTheirLimits", "got 1024 bytes, not 4096", func(c *transport.Component) {
		c.Params = []params.Decl{ownLimit}
		wrapping(func(env transport.Env, in link) link {
			limit := ownLimit.Get(env.Params)
			return &conn{func() transport.Limits { return transport.Limits{MaxFrame: limit} }, in.Send, func() (header, []byte, bool, error) {
				h, p, ok, err := in.Poll()
				return h, p[:min(len(p), limit)], ok, err
			}, in.Release, in.Arm, in.Flush, in.Close}
		})(c)
	}},
	{"overlong", "self", "OverlongFrameIsRefused", "one byte more", inConn(func(c *conn, in link) {
		c.send = func(h header, p []byte) error { return in.Send(h, p[:min(len(p), in.Limits().MaxFrame)]) }
	})},
	{"drops", "self", "FramesArriveOnceAndInOrder", "was lost", dropper},
	{"stutters", "self", "FramesArriveOnceAndInOrder", "repeated", inConn(func(c *conn, in link) {
		c.send = func(h header, p []byte) error {
			if h.A == 1 {
				_ = in.Send(h, p)
			}
			return in.Send(h, p)
		}
	})},
	{"wraps", "self", "FramesAreCountedPastSixteenBits", "frame 65535", inConn(func(c *conn, in link) {
		var received uint16
		c.release = func() { received++; in.Release() }
		c.poll = func() (header, []byte, bool, error) {
			if received+1 < received {
				return header{}, nil, false, errors.New("out of sequence")
			}
			return in.Poll()
		}
	})},
	{"narrow", "self", "HeadersArriveIntact", "Not equal", changing(func(h *header, _ *[]byte, _ *error) { h.A &^= 1 << 63 })},
	{"keeps", "self", "SendDoesNotKeepTheCallersBuffer", "wrong bytes", func(c *transport.Component) {
		var kept sync.Map
		inConn(func(c *conn, in link) {
			c.send = func(h header, p []byte) error { kept.Store(h, p); return in.Send(h, nil) }
			c.poll = func() (header, []byte, bool, error) {
				h, _, ok, err := in.Poll()
				held, _ := kept.Load(h)
				p, _ := held.([]byte)
				return h, p, ok, err
			}
		})(c)
	}},
	{"hasty", "self", "PayloadIsStableUntilRelease", "before Release", inConn(func(c *conn, in link) {
		c.release = func() {}
		c.poll = func() (header, []byte, bool, error) {
			h, p, ok, err := in.Poll()
			if ok {
				in.Release()
			}
			return h, p, ok, err
		}
	})},
	{"one_buffer", "self", "ConnectionsLendSeparateMemory", "another connection", changing(func(_ *header, p *[]byte, _ *error) {
		*p = sharedRoom[:copy(sharedRoom, *p)]
	})},
	{"wraps_full", "self", "FullConnectionRefusesAndRecovers", "must not be wrapped", inConn(func(c *conn, in link) {
		c.send = func(h header, p []byte) error { return errors.Join(in.Send(h, p)) }
	})},
	{"half_duplex", "self", "FullDirectionLeavesTheOtherOpen", "receive frame 0", inConn(func(c *conn, in link) {
		var full atomic.Bool
		c.send = func(h header, p []byte) error {
			err := in.Send(h, p)
			full.Store(err != nil)
			return err
		}
		c.poll = func() (header, []byte, bool, error) {
			if full.Load() {
				return header{}, nil, false, errors.New("busy sending")
			}
			return in.Poll()
		}
	})},
	{"one_counter", "self", "SenderAndReceiverRunConcurrently", "out of sequence", inConn(func(c *conn, in link) {
		var sent atomic.Bool // one state for both directions
		c.send = func(h header, p []byte) error { sent.Store(true); return in.Send(h, p) }
		c.poll = func() (header, []byte, bool, error) {
			if sent.Load() {
				return header{}, nil, false, errors.New("out of sequence")
			}
			return in.Poll()
		}
	})},
	{"mute", "self", "FramesAreDrainedBeforeErrGone", "must report ErrGone", mute},
	{"heedless", "self", "SendToAClosedPeerFails", "Send did not fail", ignoring(transport.ErrGone)},
	{"undead", "self", "UseAfterCloseIsErrClosed", "Send", ignoring(transport.ErrClosed)},

	{"close_drops", "self", "FlushedFramesOfAFullConnectionSurviveClose", "before Flush and Close", unflushed},
	{"exit_drops", "vader", "FlushedFramesOfAFullConnectionSurviveExit", "before Flush and its exit", unflushed},
	{"gives_up", "self", "FlushHeedsItsContext", "returned nil", unflushed},
	{"stubborn", "self", "FlushHeedsItsContext", "had not returned", queueing(func(_ context.Context, drain func() bool) error {
		for !drain() {
			time.Sleep(time.Millisecond)
		}
		return nil
	})},

	{"drops_far", "vader", "ProcessesExchangeFramesInOrder", "was lost", dropper},
	{"bottomless", "vader", "SlowProcessHoldsBackItsSender", "no back-pressure", ignoring(transport.ErrFull)},
	{"mute_far", "vader", "CloseReachesTheOtherProcess", "must report ErrGone", mute},
	{"lazy", "vader", "FlushedFramesSurviveTheSendersExit", "receive frame 3", skipping(func(h header) bool { return h.A == 3 })},
	{"unaware", "vader", "DeathWakesBothEventsAndIsErrGone", "must report ErrGone", mute},
	{"half_frame", "vader", "DeathInMidStreamLeavesNoHalfFrame", "whole frames", changing(func(_ *header, _ *[]byte, err *error) {
		if *err != nil {
			*err = errors.New("unexpected end of file")
		}
	})},
}

// arming changes the events that Arm passes on.
func arming(change func(events) events) func(*transport.Component) {
	return inConn(func(c *conn, in link) {
		c.arm = func(e events, wake func()) bool { return in.Arm(change(e), wake) }
	})
}

var (
	sleeper   = arming(func(e events) events { return e &^ transport.Readable })
	forgetful = inConn(func(c *conn, in link) {
		c.arm = func(e events, wake func()) bool { in.Arm(e, wake); return false }
	})
)

var wakeFaults = []fault{
	{"sleeper", "self", "FrameWakesAnArmedReceiver", "lost wake-up", sleeper},
	{"sleeper_far", "vader", "ParkedProcessIsWoken", "lost wake-up", sleeper},
	{"deaf", "self", "RoomWakesAnArmedSender", "lost wake-up", arming(func(e events) events { return e &^ transport.Writable })},
	{"forgets_frame", "self", "ArmNoticesAnEarlierFrame", "lost wake-up", forgetful},
	{"forgets_room", "self", "ArmNoticesEarlierRoom", "lost wake-up", forgetful},
	{"reads_ahead", "self", "ArmNoticesAFrameReadAhead", "lost wake-up", inConn(func(c *conn, in link) {
		var headers []header
		var payloads [][]byte
		c.release = func() { headers, payloads = headers[1:], payloads[1:] }
		c.poll = func() (header, []byte, bool, error) {
			h, p, ok, err := in.Poll()
			for ; ok; h, p, ok, err = in.Poll() {
				headers, payloads = append(headers, h), append(payloads, slices.Clone(p))
				in.Release()
			}
			if len(headers) == 0 {
				return h, nil, false, err
			}
			return headers[0], payloads[0], true, nil
		}
	})},
	{"only_readable", "self", "ArmOfBothEventsWakesForEither", "and then room", arming(func(e events) events { return e & -e })},
	{"only_writable", "self", "ArmOfBothEventsWakesForEither", "and then a frame", arming(func(e events) events { return min(e, transport.Writable) })},
	{"first_wake", "self", "LaterArmReplacesTheEarlier", "the later Arm's wake", inConn(func(c *conn, in link) {
		var first func()
		c.arm = func(e events, wake func()) bool {
			if first == nil {
				first = wake
			}
			return in.Arm(e, first)
		}
	})},
	{"slips_away", "self", "CloseWakesBothEvents", "lost wake-up", inConn(func(c *conn, _ link) { c.close = func() error { return nil } })},
	{"unlucky", "self", "NoWakeUpIsLostInARace", "lost wake-up", inConn(func(c *conn, in link) {
		var arms atomic.Int64
		c.arm = func(e events, wake func()) bool { return arms.Add(1)%100 != 0 && in.Arm(e, wake) }
	})},
}
