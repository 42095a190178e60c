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

// requireMostlyGone takes 48 spans, of which half may still be in memory.
func (f *fixture) requireMostlyGone(spans map[span]bool, what string) {
	debug.FreeOSMemory() // a pool may allocate from the Go heap
	var kept int
	for s := range spans {
		kept += s.resident() * page
	}
	require.LessOrEqual(f, kept>>20, 24, "MiB still in memory after %s", what)
}

func freedMemoryIsReusedOrGivenBack(f *fixture) {
	spans := map[span]bool{}
	for range 48 {
		buf := f.alloc(1<<20, page)
		fill(buf, 1)
		spans[spanOf(buf)] = true
		f.free(buf)
	}
	f.requireMostlyGone(spans, "48 rounds of Alloc and Free of 1 MiB")
}

func manyAllocations(f *fixture) {
	first := f.allocFilled(64, 1)
	for range suite.PastSixteenBits(f.T, 1) {
		f.free(f.alloc(64, 0))
	}
	f.allocFilled(64, 2)
	require.NoError(f, holds(first, 1), "the first allocation, after 65,536 more")
}

func closeGivesEverythingBack(f *fixture) {
	spans := map[span]bool{}
	suite.NoLeak(f.T, "opening a pool, allocating and closing it", 47, 16<<10, func() {
		suite.Within(f.T, func(t suite.T) {
			round := *f
			round.T = t
			round.pool = round.open()
			buf := round.alloc(1<<20, page)
			fill(buf, 1)
			spans[spanOf(buf)] = true
		})
	})
	f.requireMostlyGone(spans, "closing 48 pools that held 1 MiB each")
}
