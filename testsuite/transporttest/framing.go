package transporttest

import (
	"fmt"
	"maps"
	"math"
	"strconv"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/testsuite/internal/suite"
)

var framing = []behaviour{
	required("LimitsAreUsableAndConstant", limitsAreUsable),
	required("FramesOfEveryLengthArriveWhole", everyLength),
	required("EndsMayDifferInTheirLimits", unequalLimits),
	required("OverlongFrameIsRefused", overlongFrame),
	required("FramesArriveOnceAndInOrder", inOrder),
	required("FramesAreCountedPastSixteenBits", manyFrames),
	required("HeadersArriveIntact", headersIntact),
	required("SendDoesNotKeepTheCallersBuffer", bufferNotKept),
	required("PayloadIsStableUntilRelease", payloadStable),
	required("ConnectionsLendSeparateMemory", separateLoans),
	required("FullConnectionRefusesAndRecovers", fullAndRecovers),
	required("FullDirectionLeavesTheOtherOpen", otherDirection),
	required("SenderAndReceiverRunConcurrently", duplex),
	required("FramesAreDrainedBeforeErrGone", drainBeforeGone),
	required("SendToAClosedPeerFails", sendToClosed),
	required("UseAfterCloseIsErrClosed", useAfterClose),
}

func limitsAreUsable(f *fixture) {
	a, b := f.pair()
	for _, way := range [][2]*end{{a, b}, {b, a}} {
		limits := way[0].Limits()
		require.GreaterOrEqual(f, limits.MaxFrame, transport.MinFrame, "MaxFrame")
		require.True(f, 0 <= limits.Chunk && limits.Chunk <= limits.MaxFrame, "Chunk must be from 0 to MaxFrame: %+v", limits)
		require.GreaterOrEqual(f, limits.DirectMin, 0, "DirectMin")
		f.transfer(way[0], way[1], way[0].mixed(64))
		require.Equal(f, limits, way[0].Limits(), "Limits after some traffic")
	}
}

func everyLength(f *fixture) {
	a, b := f.pair()
	for _, way := range [][2]*end{{a, b}, {b, a}} {
		limits := way[0].Limits()
		edges := []int{limits.MaxFrame, max(1, limits.Chunk)}
		for size := transport.MinFrame; size < limits.MaxFrame; size *= 2 {
			edges = append(edges, size)
		}
		var sizes []int
		for _, edge := range edges {
			sizes = append(sizes, edge-1, edge, min(edge+1, limits.MaxFrame))
		}
		for size := range 320 {
			sizes = append(sizes, size)
		}
		each := func(do func(run) error) func() error {
			return func() error {
				for i, size := range append(sizes[:len(sizes):len(sizes)], sizes[:3*len(edges)]...) {
					if err := do(one(i, size)); err != nil {
						return err
					}
				}
				return nil
			}
		}
		f.together(each(way[0].send), each(way[1].receive))
	}
}

// unequalLimits changes each size among the component's parameters in turn. If that changes the
// longest frame, the two kinds of end must work together, or refuse to connect.
func unequalLimits(f *fixture) {
	usual, other := f.transports()
	near, _ := f.link(usual, other)
	for _, decl := range f.component.Params {
		d := decl.Describe()
		size, isSize := decl.(*params.Param[int])
		if !isSize || size.Get(f.env.Params) < transport.MinFrame || size.Get(f.env.Params) > 4<<20 || !f.can(transport.Processes) {
			continue
		}
		for _, value := range []int{max(size.Get(f.env.Params)/4, int(d.Min)), min(size.Get(f.env.Params)*5, int(d.Max))} {
			changed := f.openChanged(d.Name, value)
			if changed == nil {
				continue
			}
			for _, way := range [][2]transport.Transport{{usual, changed}, {changed, usual}} {
				a, b, err := f.connect(way[0], way[1])
				if err != nil {
					f.Logf("with %s=%d at one end: %v", d.Name, value, err)
					continue
				}
				f.closeLater("connection", a.Close)
				f.closeLater("connection", b.Close)
				if a.Limits() != near.Limits() || b.Limits() != near.Limits() {
					f.exchangeLongest(a, b, fmt.Sprintf("with %s=%d at one end", d.Name, value))
				}
			}
		}
	}
}

// openChanged returns nil if the transport refuses the value.
func (f *fixture) openChanged(name string, value int) transport.Transport {
	s, env := f.subject, f.env
	s.Params = maps.Clone(s.Params)
	s.Params[name], s.opts = strconv.Itoa(value), nil
	var err error
	if env.Params, err = s.load(); err != nil {
		return nil
	}
	t, err := f.component.New(env)
	if err != nil {
		return nil
	}
	f.closeLater("transport", t.Close)
	return t
}

func (f *fixture) exchangeLongest(a, b *end, when string) {
	explain := func(err error) error {
		if err != nil {
			return fmt.Errorf("%s: %w", when, err)
		}
		return nil
	}
	for _, way := range [][2]*end{{a, b}, {b, a}} {
		r := run{Count: 20, Size: way[0].Limits().MaxFrame}
		f.together(func() error { return explain(way[0].send(r)) }, func() error { return explain(way[1].receive(r)) })
	}
}

func manyFrames(f *fixture) {
	a, b := f.pair()
	for first := range suite.PastSixteenBits(f.T, 2000) {
		f.transfer(a, b, run{First: first, Count: 2000, Size: 24, Mixed: true})
	}
	f.must(b.idle())
}

func separateLoans(f *fixture) {
	from, to := f.transports()
	a, b := f.link(from, to)
	c, d := f.link(from, to)
	for _, size := range []int{8, a.Limits().MaxFrame} {
		first := one(0, size)
		f.must(a.send(first))
		h, p, err := b.next()
		f.must(err)
		f.transfer(c, d, run{First: 1, Count: 8, Size: size})
		require.NoError(f, first.check(0, h, p), "a lent payload, after frames on another connection")
		b.Release()
	}
}

func overlongFrame(f *fixture) {
	for _, before := range []int{0, 64} {
		a, b := f.pair()
		f.transfer(a, b, a.mixed(before))
		err := a.Send(transport.Header{}, make([]byte, a.Limits().MaxFrame+1))
		require.Error(f, err, "Send of one byte more than MaxFrame")
		require.NotErrorIs(f, err, transport.ErrFull, "there will never be room for it")
	}
}

func inOrder(f *fixture) {
	a, b := f.pair()
	f.must(b.idle())
	f.transfer(a, b, a.mixed(3000))
	f.must(b.idle())
	f.must(a.idle())
}

func headersIntact(f *fixture) {
	a, b := f.pair()
	headers := []transport.Header{{}, {A: math.MaxUint64, B: math.MaxUint64}}
	for bit := range 64 {
		headers = append(headers, transport.Header{A: 1 << bit}, transport.Header{B: 1 << bit})
	}
	for _, want := range headers {
		f.must(a.put(want, nil))
		got, p, err := b.next()
		f.must(err)
		require.Equal(f, want, got)
		require.Empty(f, p)
		b.Release()
	}
}

func bufferNotKept(f *fixture) {
	a, b := f.pair()
	a.spoil = true
	for i, size := range []int{1, 100, transport.MinFrame, a.Limits().MaxFrame} {
		f.must(a.send(one(i, size)))
		f.must(b.receive(one(i, size)))
	}
	f.transfer(a, b, a.mixed(300))
}

func payloadStable(f *fixture) {
	a, b := f.pair()
	for _, size := range []int{8, transport.MinFrame, a.Limits().MaxFrame, 8} {
		first := one(0, size)
		f.must(a.send(first))
		h, p, err := b.next()
		f.must(err)
		// Everything that could reuse the payload's memory happens during the loan.
		rest := run{First: 1, Size: size}
		f.must(a.fill(&rest))
		crumbs := run{First: 1 + rest.Count, Size: 100}
		f.must(a.fill(&crumbs))
		f.must(b.send(one(7, 64)))
		f.must(a.receive(one(7, 64)))
		require.NoError(f, first.check(0, h, p), "the lent payload, before Release")
		b.Release()
		f.must(b.receive(rest))
		f.must(b.receive(crumbs))
	}
}

func fullAndRecovers(f *fixture) {
	a, b := f.pair()
	first := 0
	for _, size := range []int{a.Limits().MaxFrame, 0, transport.MinFrame, a.Limits().MaxFrame} {
		r := run{First: first, Size: size}
		f.must(a.fill(&r))
		f.must(b.receive(r))
		require.NoError(f, b.idle(), "a refused frame must not arrive")
		first += r.Count
		f.transfer(a, b, one(first, size))
		first++
	}
}

func otherDirection(f *fixture) {
	a, b := f.pair()
	stuck := run{Size: transport.MinFrame}
	f.must(a.fill(&stuck))
	f.transfer(b, a, b.mixed(300))
	f.must(b.receive(stuck))
}

func duplex(f *fixture) {
	a, b := f.pair()
	there, back := a.mixed(2000), b.mixed(2000)
	f.together(
		func() error { return a.send(there) }, func() error { return b.receive(there) },
		func() error { return b.send(back) }, func() error { return a.receive(back) })
}

func drainBeforeGone(f *fixture) {
	for _, before := range []int{0, 64} {
		a, b := f.pair()
		f.transfer(a, b, a.mixed(before))
		f.must(b.send(one(0, 8))) // never read, which must cost the other direction nothing
		last, err := a.leave()
		f.must(err)
		f.must(a.Close())
		f.must(b.receive(last))
		f.must(b.ended())
	}
}

func sendToClosed(f *fixture) {
	a, b := f.pair()
	f.must(b.Close())
	f.must(sendUntilGone(a))
}

// sendUntilGone returns an error unless Send comes to fail for good, and Poll too.
func sendUntilGone(e *end) error {
	var final error
	err := e.until(transport.Writable, "Send did not fail", func() (bool, error) {
		final = e.Send(transport.Header{}, nil)
		return final != nil && final != transport.ErrFull, nil //nolint:errorlint // the contract says unwrapped
	})
	if err != nil {
		return err
	}
	if e.Send(transport.Header{}, nil) == nil {
		return fmt.Errorf("a Send succeeded after the final error %w", final)
	}
	return e.ended()
}

func useAfterClose(f *fixture) {
	for _, before := range []int{0, 64} {
		a, b := f.pair()
		f.transfer(a, b, a.mixed(before))
		f.transfer(b, a, b.mixed(before))
		f.must(b.send(one(0, 8)))
		limits := a.Limits()
		f.must(a.Close())
		require.ErrorIs(f, a.Send(transport.Header{}, nil), transport.ErrClosed, "Send")
		require.ErrorIs(f, a.idle(), transport.ErrClosed, "Poll")
		require.Equal(f, limits, a.Limits())
		require.NoError(f, a.Close(), "a second Close")
	}
}
