package transporttest

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"runtime"
	"sync/atomic"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/testsuite/internal/suite"
)

var direct = []behaviour{
	required("GetReadsThePeersMemory", getReads, transport.Processes, transport.PutGet),
	required("PutWritesExactlyItsRange", putWrites, transport.Processes, transport.PutGet),
	required("UnexportUndoesOneExport", unexportOnce, transport.Processes, transport.PutGet),
	required("UseWordReachesTheOwnersWord", useWord, transport.Processes, transport.PutGet),
	required("AccessOutsideARegionIsRefused", outOfRange, transport.Processes, transport.PutGet),
	required("CorruptRegionsDoNoHarm", corruptRegions, transport.Processes, transport.PutGet),
	required("GetFromADeadOwnerIsTrueOrFails", getFromDead, transport.Processes, transport.PutGet),
	required("AttachSharesTheOwnersBytes", attachShares, transport.Processes, transport.Attach),
	required("ReadOnlyAttachCannotWrite", attachReadOnly, transport.Processes, transport.Attach),
	required("AttachOutlivesOwnerAndConnection", attachOutlives, transport.Processes, transport.Attach),
	required("LatchesAreSharedAndAtomic", latchesShared, transport.Processes, transport.Latches),
}

// A window is memory that the puppet has exported, painted with firstSeed.
type window struct {
	*fixture
	end    *end
	direct transport.Direct
	owner  *remote
	region transport.Region
	heap   bool
}

const firstSeed = 1

// spans are ranges of a region, as from and to.
var spans = [][2]int{{0, regionSize}, {0, 1}, {regionSize - 1, regionSize}, {4095, 4098}, {7, 200_000}, {500, 500}}

// eachWindow runs check on an ordinary slice and then on the pool's memory,
// unless Export declines them.
func (f *fixture) eachWindow(access pool.Access, check func(*window)) {
	e, owner := f.remotePair()
	require.NotNil(f, as[transport.Direct](e.Conn), "the connection is no transport.Direct")
	for _, heap := range []bool{true, false} {
		w := &window{fixture: f, end: e, direct: as[transport.Direct](e.Conn), owner: owner, heap: heap}
		owner.Begin(order{Verb: doExport, Heap: heap, Seed: firstSeed, Access: access, Twice: f.exportTwice})
		switch got := owner.Answer(); {
		case got.Indirect:
			w.excuse(got.Err)
		case got.Err != "":
			f.Fatalf("Export: %s", got.Err)
		default:
			w.region = got.Region
			require.Equal(f, regionSize, w.region.Size, "the region's Size")
			require.NotZero(f, w.region.Mechanism, "the region's Mechanism")
			require.Less(f, int(w.region.Variant), transport.MaxVariants, "the region's Variant")
			if namer := as[transport.Namer](e.Conn); namer != nil {
				require.Less(f, int(w.region.Variant), len(namer.Variants()), "Variants has no name for the region's")
			}
			check(w)
		}
	}
}

// excuse ends the case unless the transport may answer ErrIndirect here.
func (w *window) excuse(reason string) {
	if !w.heap && !w.tuned() {
		w.Fatalf("with default parameters the pool's memory must be reachable: %s", reason)
	}
	w.Logf("not reached directly: %s", reason)
}

// reached reports whether an access worked, and ends the case if it had to.
func (w *window) reached(err error) bool {
	w.Helper()
	if errors.Is(err, transport.ErrIndirect) {
		w.excuse(err.Error())
		return false
	}
	w.must(err)
	return true
}

func (w *window) expect(from, to, seed int) {
	w.owner.do(order{Verb: doExpect, Span: [2]int{from, to}, Seed: seed})
}

func getReads(f *fixture) {
	f.eachWindow(pool.Read, func(w *window) {
		for i, span := range spans {
			seed, n := firstSeed+i, span[1]-span[0]
			w.owner.do(order{Verb: doPaint, Seed: seed})
			got, want := make([]byte, n+2), make([]byte, n+2)
			if w.reached(w.direct.Get(w.region, span[0], got[1:1+n])) {
				copy(want[1:], suite.Paint(make([]byte, span[1]), seed)[span[0]:])
			}
			require.True(f, bytes.Equal(want, got), "Get of %v gave wrong bytes, or wrote where it should not", span)
		}
	})
}

func putWrites(f *fixture) {
	f.eachWindow(pool.ReadWrite, func(w *window) {
		for _, span := range spans {
			w.owner.do(order{Verb: doPaint, Seed: firstSeed})
			if w.reached(w.direct.Put(w.region, span[0], suite.Paint(make([]byte, span[1]-span[0]), 7))) {
				w.expect(span[0], span[1], 7)
				// With the old bytes put back, any other change is a stray write.
				f.must(w.direct.Put(w.region, span[0], suite.Paint(make([]byte, span[1]), firstSeed)[span[0]:]))
			}
			w.expect(0, regionSize, firstSeed)
		}
	})
}

func unexportOnce(f *fixture) {
	f.exportTwice = true
	f.eachWindow(pool.Read, func(w *window) {
		if got := make([]byte, regionSize); w.reached(w.direct.Get(w.region, 0, got)) {
			require.NoError(f, suite.Painted(got, firstSeed), "after two Exports and one Unexport")
		}
	})
}

func useWord(f *fixture) {
	f.eachWindow(pool.ReadWrite, func(w *window) {
		atomics, aligned := offered[transport.Atomics](f, w.end, "Atomics"), 0
		for offset := range 8 {
			var calls int
			var old int64
			err := atomics.UseWord(w.region, offset, func(word *atomic.Int64) { calls, old = calls+1, word.Load() })
			if errors.Is(err, transport.ErrIndirect) {
				require.Zero(f, calls, "UseWord failed, and yet called its function")
				continue
			}
			f.must(err)
			aligned++
			require.Equal(f, 1, calls, "calls of UseWord's function")
			require.EqualValues(f, binary.NativeEndian.Uint64(suite.Paint(make([]byte, 16), firstSeed)[offset:]), uint64(old), "the word at %d", offset)
			f.must(atomics.UseWord(w.region, offset, func(word *atomic.Int64) {
				word.Store(int64(binary.NativeEndian.Uint64(suite.Paint(make([]byte, 8), 7))))
			}))
			w.expect(offset, offset+8, 7)
		}
		require.LessOrEqual(f, aligned, 1, "UseWord took addresses that are no multiple of 8")
	})
}

func outOfRange(f *fixture) {
	f.eachWindow(pool.ReadWrite, func(w *window) {
		for _, bad := range [][2]int{{-1, 1}, {regionSize, 1}, {regionSize - 1, 2}, {0, regionSize + 1}, {math.MaxInt, 2}, {math.MinInt, 2}} {
			buf := make([]byte, bad[1])
			require.Error(f, w.direct.Put(w.region, bad[0], buf), "Put of %d bytes at %d", bad[1], bad[0])
			require.Error(f, w.direct.Get(w.region, bad[0], buf), "Get of %d bytes at %d", bad[1], bad[0])
		}
		w.expect(0, regionSize, firstSeed)
	})
}

// corruptRegions only reads: a damaged Ref may name other memory of the owner.
// For the same reason it may succeed. A fault or a panic fails the case.
func corruptRegions(f *fixture) {
	f.eachWindow(pool.ReadWrite, func(w *window) {
		buf := make([]byte, 64)
		try := func(r transport.Region) {
			_ = w.direct.Get(r, regionSize-len(buf), buf)
			if a, ok := transport.As[transport.Attacher](w.end.Conn); ok {
				if mem, detach, err := a.Attach(r, false); err == nil {
					copy(buf, mem[max(0, len(mem)-len(buf)):])
					detach()
				}
			}
		}
		for _, size := range []int{-1, math.MinInt, math.MaxInt} {
			r := w.region
			r.Size = size
			require.Error(f, w.direct.Get(r, math.MaxInt/2, buf), "Get far into a region that claims %d bytes", size)
			try(r)
		}
		for _, value := range []uint64{0, 1, 63, 64, 255, 1 << 31, 1 << 40, math.MaxInt64, 1 << 63, math.MaxUint64} {
			r := w.region
			r.Mechanism = transport.Mechanism(value)
			try(r)
			for i := range r.Ref {
				r = w.region
				r.Ref[i] = value
				try(r)
			}
		}
		w.expect(0, regionSize, firstSeed)
	})
}

func getFromDead(f *fixture) {
	f.eachWindow(pool.Read, func(w *window) {
		got := make([]byte, regionSize)
		if w.heap || !w.reached(w.direct.Get(w.region, 0, got)) {
			return // the owner can die only once
		}
		trueOrGone := func() {
			clear(got)
			if err := w.direct.Get(w.region, 0, got); err != nil {
				require.ErrorIs(f, err, transport.ErrGone)
			} else {
				f.must(suite.Painted(got, firstSeed))
			}
		}
		w.owner.Kill()
		trueOrGone() // the connection may not know of the death yet
		f.must(w.end.ended())
		trueOrGone()
	})
}

// eachView is eachWindow for the memory that can be attached.
func (f *fixture) eachView(access pool.Access, check func(w *window, mem []byte)) {
	f.eachWindow(access, func(w *window) {
		require.NotNil(f, as[transport.Attacher](w.end.Conn), "the connection is no transport.Attacher")
		mem, detach, err := as[transport.Attacher](w.end.Conn).Attach(w.region, access == pool.ReadWrite)
		if w.reached(err) {
			defer detach()
			require.Equal(f, regionSize, len(mem), "length of the attached memory")
			f.must(suite.Painted(mem, firstSeed))
			check(w, mem)
		}
	})
}

func attachShares(f *fixture) {
	f.eachView(pool.ReadWrite, func(w *window, mem []byte) {
		_, detach, err := as[transport.Attacher](w.end.Conn).Attach(w.region, true)
		f.must(err)
		detach() // must leave the first in place
		w.owner.do(order{Verb: doPaint, Seed: 2})
		require.NoError(f, suite.Painted(mem, 2), "the owner's stores")
		suite.Paint(mem, 3)
		w.expect(0, regionSize, 3)
	})
}

func attachReadOnly(f *fixture) {
	f.eachView(pool.Read, func(w *window, mem []byte) {
		err := suite.Guarded(func() error {
			mem[0]++
			return nil
		})
		require.Error(f, err, "a store through a read-only attachment must fault")
		w.expect(0, regionSize, firstSeed)
	})
}

func attachOutlives(f *fixture) {
	f.eachView(pool.ReadWrite, func(w *window, mem []byte) {
		if w.heap {
			return // the owner can die only once
		}
		w.owner.Kill()
		f.must(w.end.ended())
		f.must(w.end.Close())
		runtime.GC()
		f.must(suite.Painted(mem, firstSeed))
		f.must(suite.Painted(suite.Paint(mem, 2), 2))
	})
}

// countUp adds a multiple of step, different for each word, so many times.
func countUp(words []atomic.Uint64, step, times int) {
	for range times {
		for i := range words {
			words[i].Add(uint64(step * (i + 1)))
		}
	}
}

func latchesShared(f *fixture) {
	const times = 200
	e, peer := f.remotePair()
	require.NotNil(f, as[transport.Latcher](e.Conn), "the connection is no transport.Latcher")
	ours, theirs := as[transport.Latcher](e.Conn).Latches()
	hold := func(words []atomic.Uint64, step int, when string) {
		require.NotEmpty(f, words)
		for i := range words {
			require.Equal(f, uint64(step*(i+1)), words[i].Load(), "latch %d %s", i, when)
		}
	}
	hold(ours, 0, "at first")
	hold(theirs, 0, "at first")
	peer.Begin(order{Verb: doCount, Run: run{Count: times}})
	countUp(ours, 10, times)
	countUp(theirs, 20, times)
	peer.finish()
	r := e.mixed(100) // frames and latches must not share memory
	peer.Begin(order{Verb: doReceive, Run: r})
	f.must(e.send(r))
	peer.finish()
	hold(ours, (10+2)*times, "of ours after both counted")
	hold(theirs, (20+1)*times, "of theirs after both counted")
}
