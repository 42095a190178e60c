package pooltest

import (
	"runtime/debug"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/testsuite/internal/suite"
)

var resources = []behaviour{
	{name: "FreedMemoryIsReusedOrGivenBack", check: freedMemoryIsReusedOrGivenBack},
	{name: "AllocationsAreCountedPastSixteenBits", check: manyAllocations},
	{name: "CloseGivesEverythingBack", check: closeGivesEverythingBack},
}

// A span names whole pages without keeping them alive.
type span struct {
	start uintptr
	pages int
}

func spanOf(buf []byte) span { return span{address(buf), len(buf) / page} }

// A pool may cycle through 300 MiB before it reuses any.
func freedMemoryIsReusedOrGivenBack(f *fixture) {
	const rounds = 600
	firstPages := map[span]bool{}
	for range rounds {
		buf := f.alloc(1<<20, page)
		buf[0] = 1
		firstPages[spanOf(buf[:page])] = true
		f.free(buf)
	}
	debug.FreeOSMemory() // a pool may allocate from the Go heap
	var kept int
	for s := range firstPages {
		kept += s.resident()
	}
	if kept > rounds/2 {
		f.Fatalf("of %d allocations of 1 MiB, each freed before the next, %d are still in memory", rounds, kept)
	}
	suite.NoLeak(f.T, "250 Allocs and Frees", 8, 128, func() {
		for range 250 {
			f.free(f.alloc(2000, 0))
		}
	})
}

// manyAllocations also exhausts a pool that never reuses short blocks.
func manyAllocations(f *fixture) {
	first := f.allocFilled(64, 1)
	for range suite.PastSixteenBits(f.T, 1) {
		f.free(f.alloc(2000, 0))
	}
	f.allocFilled(64, 2)
	require.NoError(f, holds(first, 1), "the first allocation, after 65,536 more")
}

func closeGivesEverythingBack(f *fixture) {
	suite.NoLeak(f.T, "closing a pool with memory in use, and one without", 12, 1<<10, func() {
		for _, inUse := range []bool{true, false} {
			suite.Within(f.T, func(t suite.T) {
				round := *f
				round.T = t
				round.pool = round.open()
				if buf := round.allocFilled(1<<20, 1); !inUse {
					round.free(buf)
				}
			})
		}
	})
}
