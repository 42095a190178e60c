package pooltest

import (
	"errors"
	"math"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"sync"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/pool"
)

var allocating = []behaviour{
	{name: "NewMemoryIsZeroedAndWritable", check: newMemoryIsZeroedAndWritable},
	{name: "AllocationsAreAligned", check: allocationsAreAligned},
	{name: "AlignmentReachesOneGibibyte", check: largeAlignments},
	{name: "LiveAllocationsDoNotOverlap", check: liveAllocationsDoNotOverlap},
	{name: "ReusedMemoryShowsNoOldBytes", check: reusedMemoryShowsNoOldBytes},
	{name: "FreeLeavesNeighboursIntact", check: freeLeavesNeighboursIntact},
	{name: "ReallocKeepsContentsAndAlignment", check: reallocKeepsContentsAndAlignment},
	{name: "ImpossibleSizeIsRefusedHarmlessly", check: impossibleSizeIsRefusedHarmlessly},
	{name: "AllocationsSurviveCollection", check: allocationsSurviveCollection},
	{name: "PoolsAreIndependent", check: poolsAreIndependent},
	{name: "ConcurrentCallersKeepTheirOwnBytes", check: concurrentCallersKeepTheirOwnBytes},
	{name: "CloseAcceptsLiveAllocations", check: closeAcceptsLiveAllocations},
}

func newMemoryIsZeroedAndWritable(f *fixture) {
	for _, size := range append([]int{8 << 20}, sizes...) {
		require.NoError(f, holds(f.allocFilled(size, 0xa5), 0xa5))
	}
}

func allocationsAreAligned(f *fixture) {
	for _, align := range []int{0, 1, 64, 128, 1024, page, 4 * page, 2 << 20} {
		// Several at once, so that none is aligned merely by coming first.
		bufs := [][]byte{f.alloc(1, align), f.alloc(100, align), f.alloc(page+1, align)}
		for _, buf := range bufs {
			require.Zero(f, address(buf)%uintptr(max(align, 64)), "%d bytes with alignment %d are at %#x", len(buf), align, address(buf))
			f.free(buf)
		}
	}
}

// largeAlignments allows a pool to lack the room, since some waste as much as they align to.
func largeAlignments(f *fixture) {
	for _, align := range []int{8 << 20, 1 << 30} {
		var bufs [][]byte
		for range 2 {
			buf, _, err := f.pool.Alloc(page, align, pool.ReadWrite, 0)
			if errors.Is(err, pool.ErrNoResources) {
				break
			}
			require.NoError(f, err, "an alignment of %d may be refused only with ErrNoResources", align)
			require.Zero(f, address(buf)%uintptr(align), "memory with alignment %d is at %#x", align, address(buf))
			fill(buf, 1)
			bufs = append(bufs, buf)
		}
		for _, buf := range bufs {
			f.free(buf)
		}
	}
}

func liveAllocationsDoNotOverlap(f *fixture) {
	random := rand.New(rand.NewPCG(1, 1))
	bufs := make([][]byte, 4096)
	for i := range bufs {
		bufs[i] = f.alloc(1+random.IntN(1<<random.IntN(14)), 0)
		fill(bufs[i], mark(i))
	}
	for i, buf := range bufs {
		require.NoError(f, holds(buf, mark(i)), "allocation %d", i)
	}
}

func reusedMemoryShowsNoOldBytes(f *fixture) {
	for _, first := range sizes {
		// A live neighbour keeps the pool from simply dropping the page.
		f.allocFilled(1, 0xee)
		for _, second := range sizes {
			f.free(f.allocFilled(first, 0xff))
			f.free(f.allocFilled(second, 0xff))
		}
	}
}

func freeLeavesNeighboursIntact(f *fixture) {
	var bufs [][]byte
	for _, size := range sizes {
		for range 6 {
			bufs = append(bufs, f.alloc(size, 0))
			fill(bufs[len(bufs)-1], mark(len(bufs)-1))
		}
	}
	for _, gone := range rand.New(rand.NewPCG(2, 2)).Perm(len(bufs)) {
		f.free(bufs[gone])
		bufs[gone] = nil
		for i, buf := range bufs {
			require.NoError(f, holds(buf, mark(i)), "allocation %d after freeing allocation %d", i, gone)
		}
	}
}

func reallocKeepsContentsAndAlignment(f *fixture) {
	const align = 1024
	buf := f.alloc(10, align)
	for i, size := range []int{20, page, 3<<20 + 5, 2<<20 + 1, page + 1, page + 1, 1} {
		fill(buf, mark(i))
		kept := min(len(buf), size)
		var err error
		buf, _, err = f.pool.Realloc(buf, size)
		require.NoError(f, err)
		require.Equal(f, size, len(buf))
		require.Zero(f, address(buf)%align, "alignment after Realloc to %d bytes", size)
		require.NoError(f, holds(buf[:kept], mark(i)), "the part that was kept")
		require.NoError(f, holds(buf[kept:], 0), "the part that was added")
	}
	f.free(buf)
}

func impossibleSizeIsRefusedHarmlessly(f *fixture) {
	buf := f.allocFilled(100, 7)
	// The largest sizes overflow when they are rounded up.
	for _, size := range []int{math.MaxInt, math.MaxInt - page, math.MaxInt / 2} {
		for _, align := range []int{0, 2 << 20} {
			_, _, err := f.pool.Alloc(size, align, pool.ReadWrite, 0)
			require.Error(f, err, "Alloc of %d bytes", size)
		}
		_, _, err := f.pool.Realloc(buf, size)
		require.Error(f, err, "Realloc to %d bytes", size)
	}
	f.free(f.allocFilled(100, 8))
	require.NoError(f, holds(buf, 7))
	f.free(buf)
}

func allocationsSurviveCollection(f *fixture) {
	var bufs [][]byte
	for i, size := range sizes {
		bufs = append(bufs, f.allocFilled(size, mark(i)))
	}
	// The second cycle follows any cleanup that the first one queued.
	runtime.GC()
	runtime.GC()
	for i, buf := range bufs {
		require.NoError(f, holds(buf, mark(i)))
		f.free(buf)
	}
}

func poolsAreIndependent(f *fixture) {
	other := f.open()
	theirs, _, err := other.Alloc(page, 0, pool.ReadWrite, 0)
	require.NoError(f, err)
	ours := f.allocFilled(page, 1)
	fill(theirs, 2)
	require.NoError(f, closePool(other))
	require.NoError(f, holds(ours, 1), "after another pool closed")
	f.free(ours)
	f.free(f.allocFilled(page, 3))
}

func concurrentCallersKeepTheirOwnBytes(f *fixture) {
	errs := make([]error, 8)
	var wg sync.WaitGroup
	for i := range errs {
		wg.Go(func() {
			// A fault on this goroutine must fail the case, not end the process.
			debug.SetPanicOnFault(true)
			defer func() {
				if r := recover(); r != nil {
					f.Errorf("caller %d: panic: %v", i, r)
				}
			}()
			errs[i] = churn(f.pool, i)
		})
	}
	wg.Wait()
	require.NoError(f, errors.Join(errs...))
}

// churn keeps replacing a few allocations, checking each at both ends of its life.
func churn(p *pool.Pool, caller int) error {
	random := rand.New(rand.NewPCG(3, uint64(caller)))
	var bufs [16][]byte
	for round, start := 0, time.Now(); round < 500 || time.Since(start) < 200*time.Millisecond; round++ {
		i := random.IntN(len(bufs))
		if old := bufs[i]; old != nil {
			if err := errors.Join(holds(old, mark(caller)), p.Free(old)); err != nil {
				return err
			}
		}
		buf, _, err := p.Alloc(1+random.IntN(1<<random.IntN(16)), 0, pool.ReadWrite, 0)
		if err != nil {
			return err
		}
		if err := holds(buf, 0); err != nil {
			return err
		}
		fill(buf, mark(caller))
		bufs[i] = buf
	}
	return nil
}

func closeAcceptsLiveAllocations(f *fixture) {
	for _, size := range sizes {
		f.allocFilled(size, 1)
	}
	require.NoError(f, closePool(f.pool))
	require.Zero(f, f.pool.Stats().PinnedBytes, "bytes pinned after Close")
}
