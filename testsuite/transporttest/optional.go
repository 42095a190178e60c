package transporttest

import (
	"fmt"
	"maps"
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/shm"
	"github.com/gomca/gomca/framework/transport"
)

// These interfaces have no ability: a connection declares one by implementing it.
var optional = []behaviour{
	owed("LaneIsTheSameEachTime", laneIsConstant),
	owed("LaneAndSendShareOneOrder", laneSends),
	owed("LaneAndPollShareOneOrder", laneReceives),
	owed("LaneWakesAnArmedPeer", laneWakes),
	owed("FillStopsWithinAFrameAndAtAnotherHeader", fillingKeepsFrames),
	owed("CountersHaveDistinctSteadyNames", countersAreNamed),
	owed("CountingLeavesFramesAlone", countingIsHarmless),
}

// offered returns the connection as the interface I, or skips the case.
func offered[I any](f *fixture, e *end, name string) I {
	f.Helper()
	offer, ok := e.Conn.(I)
	if !ok {
		f.Skipf("the connections of transport %s do not implement transport.%s", f.Name, name)
	}
	return offer
}

func (f *fixture) lane(e *end) *shm.Lane {
	f.Helper()
	lane := offered[transport.Laner](f, e, "Laner").Lane()
	require.NotNil(f, lane, "Lane")
	return lane
}

// warmPair returns a connection that has carried enough each way for a transport
// that makes its rings on demand to have made them.
func (f *fixture) warmPair() (a, b *end) {
	a, b = f.pair()
	f.lane(a)
	f.transfer(a, b, a.mixed(300))
	f.transfer(b, a, b.mixed(300))
	return a, b
}

// laneSize is the length of a lane case's i-th frame, on either side of the
// lengths at which a lane changes its ways.
func laneSize(e *end, i int) int {
	sizes := [...]int{0, 8, 40, 41, 300, transport.MinFrame, 8 << 10}
	return min(sizes[i%len(sizes)], e.Limits().MaxFrame)
}

// putNumbered sends frame i as the framework would: by the lane if that is given
// and takes it, and otherwise by Send.
func putNumbered(e *end, lane *shm.Lane, i int) error {
	p := paint(make([]byte, laneSize(e, i)), i)
	if lane != nil && lane.Send(transport.Header{A: uint64(i)}, p) {
		return nil
	}
	return e.put(transport.Header{A: uint64(i)}, p)
}

// takeNumbered checks frame i, of the given size. With a lane it reads every
// other frame straight from the ring.
func takeNumbered(e *end, lane *shm.Lane, i, size int) error {
	got := make([]byte, size)
	if lane != nil && lane.In != nil && i%2 == 0 {
		if n, _ := lane.Receive(uint64(i), got); n == size {
			return painted(got, i)
		}
	}
	h, p, err := e.next()
	if err != nil {
		return fmt.Errorf("receive frame %d: %w", i, err)
	}
	defer e.Release()
	if h != (transport.Header{A: uint64(i)}) || len(p) != size {
		return fmt.Errorf("got %d bytes with header %+v, not frame %d of %d bytes: the lane and the connection disagree", len(p), h, i, size)
	}
	return painted(p, i)
}

// streamNumbered sends frames from a to b. Two in every three go by way of the
// lanes that are not nil.
func (f *fixture) streamNumbered(a, b *end, out, in *shm.Lane) {
	const frames = 2000
	each := func(lane *shm.Lane, do func(*shm.Lane, int) error) func() error {
		return func() (err error) {
			for i := 0; i < frames && err == nil; i++ {
				err = do([]*shm.Lane{lane, lane, nil}[i%3], i)
			}
			return err
		}
	}
	f.together(
		each(out, func(lane *shm.Lane, i int) error { return putNumbered(a, lane, i) }),
		each(in, func(lane *shm.Lane, i int) error { return takeNumbered(b, lane, i, laneSize(a, i)) }))
	f.must(b.idle())
}

func laneIsConstant(f *fixture) {
	a, b := f.pair()
	for _, way := range [][2]*end{{a, b}, {b, a}} {
		lane := f.lane(way[0])
		f.transfer(way[0], way[1], way[0].mixed(300))
		require.True(f, lane == f.lane(way[0]), "Lane returned another lane after some traffic")
		require.True(f, lane.Bell != nil || lane.Out == nil && lane.In == nil, "a lane with a ring needs a Bell")
	}
}

func laneSends(f *fixture) {
	a, b := f.pair()
	f.streamNumbered(a, b, f.lane(a), nil)
	f.streamNumbered(b, a, f.lane(b), nil)
}

func laneReceives(f *fixture) {
	a, b := f.pair()
	f.streamNumbered(a, b, nil, f.lane(b))
	f.streamNumbered(b, a, nil, f.lane(a))
}

func laneWakes(f *fixture) {
	a, b := f.warmPair()
	for i := range 20 {
		woken := f.parkReceiver(b)
		f.must(putNumbered(a, f.lane(a), i))
		require.NoError(f, woken.await(f.Patience), "a frame sent by the lane")
		f.must(takeNumbered(b, nil, i, laneSize(a, i)))
	}
	woken, r := f.parkSender(a, transport.MinFrame)
	lane, buf := f.lane(b), make([]byte, r.Size)
	for i := range r.Count {
		n := -1
		if lane.In != nil {
			n, _ = lane.Receive(uint64(i), buf)
		}
		if n < 0 {
			f.must(b.receive(one(i, r.Size)))
		}
	}
	require.NoError(f, woken.await(f.Patience), "room made by the lane")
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
