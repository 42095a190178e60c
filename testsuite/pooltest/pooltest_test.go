package pooltest

import (
	"errors"
	"regexp"
	"runtime"
	"slices"
	"sync"
	"testing"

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

type misaligned struct{ heap }

func (d misaligned) Alloc(size, _ int) ([]byte, error) { return d.heap.Alloc(size, 64) }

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
	inner             *pool.Pool
	live              [][]byte
	offBy             int
	claimsAll, erases bool
}

func (d *overShared) Alloc(size, align int) ([]byte, error) {
	buf, _, err := d.inner.Alloc(size, align, pool.ReadWrite, 0)
	d.live = append(d.live, buf)
	return buf, err
}

func (d *overShared) Free(buf []byte) error { return d.inner.Free(buf) }

func (d *overShared) Locate(buf []byte) (pool.Location, bool) {
	loc, ok := d.inner.Locate(buf)
	loc.Offset += d.offBy
	return loc, ok || d.claimsAll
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
			d.inner, err = pool.Open(c.Params, pool.WithComponent("shared"))
			return &d, err
		}})
}

// unclosable fails in Close.
type unclosable struct{ heap }

func (unclosable) Close() error { return errors.New("stuck") }

func init() {
	plain("unclosable", func() pool.Driver { return unclosable{} })
	plain("heap", func() pool.Driver { return heap{} })
	plain("misaligned", func() pool.Driver { return misaligned{} })
	plain("recycling", func() pool.Driver { return &recycling{} })
	plain("overlapping", func() pool.Driver { return &bumping{overlap: 1} })
	plain("overrunning", func() pool.Driver { return &bumping{overrun: 1} })
	faultyLocator("misplacing", overShared{offBy: 64})
	faultyLocator("claiming", overShared{claimsAll: true})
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

func TestBrokenDriverFailsTheCaseThatNamesItsFault(t *testing.T) {
	broken := map[string]string{
		"misaligned":  "AllocationsAreAligned",
		"recycling":   "ReusedMemoryShowsNoOldBytes",
		"overlapping": "LiveAllocationsDoNotOverlap",
		"overrunning": "FreeLeavesNeighboursIntact",
		"unknown":     "NewMemoryIsZeroedAndWritable",
	}
	if runtime.GOOS == "linux" {
		broken["misplacing"] = "LocationMapsTheSameBytes"
		broken["claiming"] = "ForeignMemoryIsNotLocated"
		broken["erasing"] = "ViewsOutliveClose"
	}
	for name, want := range broken {
		t.Run(name, func(t *testing.T) {
			one := slices.DeleteFunc(cases(name, nil), func(c suite.Case) bool { return c.Name != want })
			require.Len(t, one, 1)
			suite.Run(t.Context(), one, func(r suite.Result) { require.True(t, r.Failed) })
		})
	}
}

func TestDebugModeExcusesLeaksAndNothingElse(t *testing.T) {
	debug := params.With("pool_debug", "on")
	Run(t, string(caching), debug)
	ctx := conformance.Only(t.Context(), regexp.MustCompile("CloseAcceptsLiveAllocations"))
	err := Check(ctx, "unclosable", func(r conformance.Result) { require.Contains(t, r.Messages[0], "stuck") }, debug)
	require.ErrorIs(t, err, conformance.ErrFailed)
}
