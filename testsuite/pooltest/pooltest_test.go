//go:build linux

package pooltest

import (
	"errors"
	"regexp"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"weak"

	"github.com/stretchr/testify/require"

	_ "github.com/gomca/gomca/components/pool/shared"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry"
	"github.com/gomca/gomca/testsuite/conformance"
	"github.com/gomca/gomca/testsuite/internal/suite"
)

// heap is the simplest correct driver.
type heap struct{}

func (heap) Alloc(size, align int) ([]byte, error) {
	if size > 1<<30 {
		return nil, errors.New("too large")
	}
	mem := make([]byte, size+align)
	return mem[-address(mem)&uintptr(align-1):][:size], nil
}
func (heap) Free([]byte) error { return nil }
func (heap) Close() error      { return nil }

// capped aligns to no more than its limit.
type capped struct {
	heap
	limit int
}

func (d capped) Alloc(size, align int) ([]byte, error) {
	buf, err := d.heap.Alloc(size+d.limit, 2*d.limit)
	if err != nil || align <= d.limit {
		return d.heap.Alloc(size, align)
	}
	return buf[d.limit:], nil
}

// tampering lets a function change each allocation, given those before it.
type tampering struct {
	heap
	tamper func(buf []byte, earlier [][]byte) []byte

	mu      sync.Mutex
	earlier [][]byte
}

func (d *tampering) Alloc(size, align int) ([]byte, error) {
	buf, err := d.heap.Alloc(size, align)
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.earlier = append(d.earlier, d.tamper(buf, d.earlier))
	return d.earlier[len(d.earlier)-1], nil
}

// overflowing rounds a size up without a check.
type overflowing struct{ heap }

func (d overflowing) Alloc(size, align int) ([]byte, error) {
	if rounded := (size + page) &^ (page - 1); rounded < 0 {
		return make([]byte, rounded), nil
	}
	return d.heap.Alloc(size, align)
}

// finalizing reclaims an allocation once a handle, which nobody holds, has been collected.
type finalizing struct {
	heap
	handles map[weak.Pointer[[64]byte]][]byte
}

func (d finalizing) Alloc(size, align int) ([]byte, error) {
	buf, err := d.heap.Alloc(size, align)
	d.handles[weak.Make(new([64]byte))] = buf
	return buf, err
}

func (d finalizing) Free([]byte) error {
	for handle, buf := range d.handles {
		if handle.Value() == nil {
			clear(buf)
		}
	}
	return nil
}

// closing does something in Close.
type closing struct {
	pool.Driver
	close func() error
}

func (d closing) Close() error { return d.close() }

// recycling hands out a freed buffer as it is.
type recycling struct {
	heap
	freed sync.Map // by size
}

func (d *recycling) Free(buf []byte) error { d.freed.Store(len(buf), buf); return nil }

func (d *recycling) Alloc(size, align int) ([]byte, error) {
	if buf, ok := d.freed.LoadAndDelete(size); ok {
		return buf.([]byte), nil
	}
	return d.heap.Alloc(size, align)
}

// bumping advances by too little, or clears too much.
type bumping struct {
	heap
	rest             []byte
	overlap, overrun int
}

func (d *bumping) Alloc(size, _ int) ([]byte, error) {
	if d.rest == nil {
		d.rest = make([]byte, 16<<20)
	}
	buf := d.rest[:size]
	d.rest = d.rest[size-d.overlap:]
	return buf, nil
}

func (d *bumping) Free(buf []byte) error { clear(buf[:len(buf)+d.overrun]); return nil }

// overShared is a locating driver with a choice of faults.
type overShared struct {
	inner  *pool.Pool
	live   [][]byte
	erases bool
	spoil  func(d *overShared, buf []byte, loc *pool.Location, ok *bool)
	allocs *atomic.Int64
}

func (d *overShared) Alloc(size, align int) ([]byte, error) {
	buf, _, err := d.inner.Alloc(size, align, pool.ReadWrite, 0)
	d.live = append(d.live, buf)
	d.allocs.Add(1)
	return buf, err
}

func (d *overShared) Free(buf []byte) error { return d.inner.Free(buf) }

func (d *overShared) Locate(buf []byte) (pool.Location, bool) {
	loc, ok := d.inner.Locate(buf)
	if d.spoil != nil {
		d.spoil(d, buf, &loc, &ok)
	}
	return loc, ok
}

func (d *overShared) Close() error {
	if d.erases {
		for _, buf := range d.live {
			clear(buf)
		}
	}
	return d.inner.Close()
}

func plain(name string, driver func() pool.Driver) {
	pool.Register(pool.Component{Name: name, Help: "for tests", New: func(pool.Config) (pool.Driver, error) { return driver(), nil }})
}

func faultyLocator(name string, faults overShared) {
	pool.Register(pool.Component{Name: name, Help: "for tests", Abilities: []registry.Ability{pool.Locating},
		New: func(c pool.Config) (_ pool.Driver, err error) {
			d := faults
			d.allocs = new(atomic.Int64)
			d.inner, err = pool.Open(c.Params, pool.WithComponent("shared"))
			return &d, err
		}})
}

func tamper(name string, tamper func(buf []byte, earlier [][]byte) []byte) {
	plain(name, func() pool.Driver { return &tampering{tamper: tamper} })
}

var allocatingFaults = []suite.Fault{
	{Component: "dirty", Case: "NewMemoryIsZeroedAndWritable", Says: "must be zeroed"},
	{Component: "misaligned", Case: "AllocationsAreAligned", Says: "with alignment 128"},
	{Component: "capped", Case: "AlignmentReachesOneGibibyte", Says: "with alignment 8388608"},
	{Component: "overlapping", Case: "LiveAllocationsDoNotOverlap"},
	{Component: "recycling", Case: "ReusedMemoryShowsNoOldBytes", Says: "must be zeroed"},
	{Component: "overrunning", Case: "FreeLeavesNeighboursIntact", Says: "after freeing"},
	{Component: "trampling", Case: "ReallocKeepsContentsAndAlignment", Says: "the part that was kept"},
	{Component: "overflowing", Case: "ImpossibleSizeIsRefusedHarmlessly", Says: "panic"},
	{Component: "finalizing", Case: "AllocationsSurviveCollection", Says: "not 0x"},
	{Component: "global", Case: "PoolsAreIndependent", Says: "after another pool closed"},
	{Component: "unlocked", Case: "ConcurrentCallersKeepTheirOwnBytes", Says: "another call"},
	{Component: "unclosable", Case: "CloseAcceptsLiveAllocations", Says: "stuck"},
	{Component: "never_frees", Case: "FreedMemoryIsReusedOrGivenBack", Says: "still in memory"},
	{Component: "wrapping", Case: "AllocationsAreCountedPastSixteenBits", Says: "after 65,536 more"},
	{Component: "lingering", Case: "CloseGivesEverythingBack", Says: "goroutines"},
	{Component: "misplacing", Case: "LocationMapsTheSameBytes", Says: "the peer's view"},
	{Component: "rounding", Case: "PartsOfAnAllocationAreLocated", Says: "bytes 1 to 100"},
	{Component: "claiming", Case: "ForeignMemoryIsNotLocated", Says: "was located"},
	{Component: "renumbering", Case: "SegmentsKeepTheirIndex", Says: "changed its index"},
	{Component: "allocating", Case: "LocateAllocatesNothing", Says: "allocations per Locate"},
	{Component: "unsteady", Case: "LocateIsSteadyWhileOthersAllocate", Says: "the location changed"},
	{Component: "erasing", Case: "ViewsOutliveClose", Says: "after Close"},
}

// unlocked fails if two calls meet.
type unlocked struct {
	heap
	inside *atomic.Int64
}

func (d unlocked) Alloc(size, align int) ([]byte, error) {
	defer d.inside.Add(-1)
	if d.inside.Add(1) > 1 {
		return nil, errors.New("another call is under way")
	}
	runtime.Gosched()
	return d.heap.Alloc(size, align)
}

func init() {
	plain("heap", func() pool.Driver { return heap{} })
	plain("misaligned", func() pool.Driver { return capped{limit: 64} })
	plain("capped", func() pool.Driver { return capped{limit: 2 << 20} })
	plain("recycling", func() pool.Driver { return &recycling{} })
	plain("overlapping", func() pool.Driver { return &bumping{overlap: 1} })
	plain("overrunning", func() pool.Driver { return &bumping{overrun: 1} })
	plain("overflowing", func() pool.Driver { return overflowing{} })
	plain("finalizing", func() pool.Driver { return finalizing{handles: map[weak.Pointer[[64]byte]][]byte{}} })
	plain("unlocked", func() pool.Driver { return unlocked{inside: new(atomic.Int64)} })
	plain("unclosable", func() pool.Driver { return closing{heap{}, func() error { return errors.New("stuck") }} })
	plain("lingering", func() pool.Driver {
		go func() { select {} }()
		return heap{}
	})
	global := &tampering{tamper: func(buf []byte, _ [][]byte) []byte { return buf }}
	plain("global", func() pool.Driver {
		return closing{global, func() error {
			for _, buf := range global.earlier {
				clear(buf)
			}
			return nil
		}}
	})
	tamper("never_frees", func(buf []byte, _ [][]byte) []byte { return buf })
	tamper("dirty", func(buf []byte, _ [][]byte) []byte { buf[len(buf)-1] = 1; return buf })
	tamper("trampling", func(buf []byte, earlier [][]byte) []byte {
		for _, old := range earlier {
			old[0] = 0
		}
		return buf
	})
	tamper("wrapping", func(buf []byte, earlier [][]byte) []byte {
		if len(earlier) == 1<<16 {
			clear(earlier[0])
		}
		return buf
	})

	locator := func(name string, spoil func(*overShared, []byte, *pool.Location, *bool)) {
		faultyLocator(name, overShared{spoil: spoil})
	}
	locator("misplacing", func(_ *overShared, _ []byte, loc *pool.Location, _ *bool) { loc.Offset += 64 })
	locator("rounding", func(_ *overShared, _ []byte, loc *pool.Location, _ *bool) { loc.Offset &^= 63 })
	locator("claiming", func(_ *overShared, _ []byte, _ *pool.Location, ok *bool) { *ok = true })
	locator("renumbering", func(d *overShared, _ []byte, loc *pool.Location, _ *bool) { loc.Index = len(d.live) % 2 })
	locator("allocating", func(d *overShared, _ []byte, _ *pool.Location, _ *bool) { d.live[0] = make([]byte, 1) })
	locator("unsteady", func(d *overShared, _ []byte, loc *pool.Location, _ *bool) { loc.Index = min(int(d.allocs.Load())-1, 1) })
	faultyLocator("erasing", overShared{erases: true})
}

func TestCorrectDriverSkipsOnlyWhatItDoesNotDeclare(t *testing.T) {
	var skipped int
	suite.Run(t.Context(), cases("heap", nil), func(r suite.Result) {
		require.False(t, r.Failed, "%s: %v", r.Name, r.Messages)
		if r.Skipped {
			skipped++
		}
	})
	require.Equal(t, len(locating)+len(registering), skipped)
}

func TestEachCaseCatchesItsFault(t *testing.T) {
	faults := slices.Clone(allocatingFaults)
	for q, want := range brokenPinning {
		faults = append(faults, suite.Fault{Component: string(q), Case: want.name, Says: want.says})
	}
	suite.Catch(t, faults, func(name string) []suite.Case { return cases(name, nil) },
		"CloseGivesEverythingBack", "LocateAllocatesNothing", "FreedPagesAreNeverHit", "CollectedPagesAreNeverHit")
}

func TestDebugModeExcusesLeaksAndNothingElse(t *testing.T) {
	debug := params.With("pool_debug", "on")
	Run(t, string(caching), debug)
	ctx := conformance.Only(t.Context(), regexp.MustCompile("CloseAcceptsLiveAllocations"))
	err := Check(ctx, "unclosable", func(r conformance.Result) { require.Contains(t, r.Messages[0], "stuck") }, debug)
	require.ErrorIs(t, err, conformance.ErrFailed)
}
