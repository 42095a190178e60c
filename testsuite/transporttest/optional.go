package transporttest

import (
	"maps"
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/testsuite/internal/suite"
)

// These interfaces have no ability: a connection declares one by implementing it.
var optional = []behaviour{
	required("ExtractCopiesWhatFits", extractCopies),
	required("ReservedFrameFollowsAFullConnection", reserveTakesAFrame),
	required("DisarmLeavesTheOtherEventArmed", disarmLeavesTheOther),
	required("ArmWorksAgainAfterDisarm", armAfterDisarm),
	required("FillStopsWithinAFrameAndAtAnotherHeader", fillingKeepsFrames),
	required("NoCallWaitsForAsSender", func(f *fixture) { noCallWaitsForAsSender(f, f.byDialling()) }),
	required("NoGuestsCallWaitsForAsSender", func(f *fixture) { noCallWaitsForAsSender(f, f.byUpgrading()) }, transport.Upgrade),
	required("FramesSurviveWhatIsDoneAsSender", framesSurviveAsSender),
	required("CachesOutliveTheTransport", cachesAfterClose),
	required("CountersHaveDistinctSteadyNames", countersAreNamed),
	required("CountingLeavesFramesAlone", countingIsHarmless),
}

// offered returns the connection as the interface I, or skips the case.
func offered[I any](f *fixture, e *end, name string) I {
	f.Helper()
	offer, ok := transport.As[I](e.Conn)
	if !ok {
		f.Skipf("the connections of transport %s do not implement transport.%s", f.Name, name)
	}
	return offer
}

func extractCopies(f *fixture) {
	a, b := f.pair()
	extractor := offered[transport.Extractor](f, b, "Extractor")
	for i := range 300 {
		size := min(i*i, a.Limits().MaxFrame)
		f.must(a.put(transport.Header{}, suite.Paint(make([]byte, size), i)))
		_, p, err := b.next()
		f.must(err)
		dst := make([]byte, max(0, size+i%3-1))
		n := extractor.Extract(dst, p)
		b.Release()
		require.Equal(f, min(size, len(dst)), n, "Extract of %d bytes into %d", size, len(dst))
		require.Equal(f, suite.Paint(make([]byte, size), i)[:n], dst[:n], "Extract of %d bytes", size)
		require.Equal(f, make([]byte, len(dst)-n), dst[n:], "Extract wrote past the payload")
	}
}

func reserveTakesAFrame(f *fixture) {
	a, b := f.pair()
	reserver := offered[transport.Reserver](f, a, "Reserver")
	_, full := f.parkSender(a, 0)
	require.NoError(f, reserver.SendReserved(transport.Header{A: 1 << 40}, nil), "a short frame, with Send refusing")
	f.must(b.receive(full))
	h, _, err := b.next()
	f.must(err)
	b.Release()
	require.EqualValues(f, 1<<40, h.A, "the reserved frame comes after the others")
}

// Wake may always be called spuriously, so no case can demand that Disarm prevents it.
func disarmLeavesTheOther(f *fixture) {
	a, b := f.pair()
	disarmer := offered[transport.Disarmer](f, a, "Disarmer")
	f.parkReceiver(a)
	sender, full := f.parkSender(a, a.Limits().MaxFrame)
	disarmer.Disarm(transport.Readable)
	f.must(b.receive(full))
	require.NoError(f, sender.await(f.ctx, f.Patience()), "Writable, after a Disarm of Readable")

	a, b = f.pair()
	f.parkSender(a, a.Limits().MaxFrame)
	receiver := f.parkReceiver(a)
	as[transport.Disarmer](a.Conn).Disarm(transport.Writable)
	f.must(b.send(one(0, 8)))
	require.NoError(f, receiver.await(f.ctx, f.Patience()), "Readable, after a Disarm of Writable")
}

func armAfterDisarm(f *fixture) {
	a, b := f.pair()
	disarmer := offered[transport.Disarmer](f, b, "Disarmer")
	for i := range 20 {
		disarmer.Disarm(transport.Readable) // with no Arm pending
		woken := f.parkReceiver(b)
		f.must(a.send(one(i, 8)))
		require.NoError(f, woken.await(f.ctx, f.Patience()), "an Arm that follows a Disarm")
		f.must(b.receive(one(i, 8)))

		f.parkReceiver(b)
		disarmer.Disarm(transport.Readable)
		f.must(a.send(one(i, 16)))
		f.noticed(b, transport.Readable)
		f.must(b.receive(one(i, 16)))
	}
}

func cachesAfterClose(f *fixture) {
	t := f.openWith(f.env)
	owner, ok := t.(transport.CacheOwner)
	if !ok {
		f.Skipf("transport %s does not implement transport.CacheOwner", f.Name)
	}
	before := owner.Caches()
	f.must(t.Close())
	require.Len(f, owner.Caches(), len(before), "Caches after Close")
}

// counters returns what Count reports, and ends the case at a bad name.
func (f *fixture) counters(e *end) map[string]uint64 {
	f.Helper()
	values := map[string]uint64{}
	offered[transport.Counter](f, e, "Counter").Count(func(name string, value uint64) {
		require.NotEmpty(f, name, "a counter's name")
		require.NotContains(f, values, name, "Count reported a counter twice")
		values[name] = value
	})
	return values
}

func countersAreNamed(f *fixture) {
	a, b := f.pair()
	for _, way := range [][2]*end{{a, b}, {b, a}} {
		before := f.counters(way[0])
		f.transfer(way[0], way[1], way[0].mixed(300))
		after := f.counters(way[0])
		require.Subset(f, slices.Collect(maps.Keys(after)), slices.Collect(maps.Keys(before)), "a counter vanished")
		for _, name := range []string{"attach_hits", "attach_misses"} {
			require.Zero(f, after[name], "%s, when nothing has been attached", name)
		}
	}
}

func countingIsHarmless(f *fixture) {
	a, b := f.pair()
	for i := range 100 {
		f.must(a.send(one(i, i)))
		f.counters(a)
		f.counters(b)
		f.must(b.receive(one(i, i)))
	}
	f.must(b.idle())
}

// as returns nil if the connection lacks the interface I.
func as[I any](c transport.Conn) I {
	offer, _ := transport.As[I](c)
	return offer
}
