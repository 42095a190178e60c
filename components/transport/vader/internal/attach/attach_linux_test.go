package attach

import (
	"errors"
	"math"
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/cache"
	"github.com/gomca/gomca/framework/shm"
	"github.com/gomca/gomca/params"
)

func setUp(t testing.TB, maxCount, maxUnits int) (peer, *Cache) {
	t.Helper()
	p := newPeer(t, 10*unit)
	return p, newCache(t, openIndex(t, "vb"), maxCount, maxUnits)
}

func TestRequestIsRoundedOutAndReused(t *testing.T) {
	p, c := setUp(t, 8, 8)
	m, mem, err := c.Acquire(p.Segment, 0, 2*unit-4, 8, false)
	require.NoError(t, err)
	require.Equal(t, [3]int{8, 8, 2}, [3]int{len(mem), cap(mem), label(mem[4:])})
	m.Release()
	p.requireMapped(t, "r1 r2")
	p.touch(t, c, 1, 3)
	p.touch(t, c, 3, 4) // a neighbour is not merged
	p.touch(t, c, 2, 3)
	require.Equal(t, Stats{Hits: 2, Misses: 2, Count: 2, Bytes: 3 * unit}, c.Stats())
}

func TestMappingIsClampedToTheSegment(t *testing.T) {
	for _, size := range []int{3*unit + 100, shm.MaxSegmentSize} {
		p := newPeer(t, size)
		c := newCache(t, openIndex(t, "vb"), 8, 8)
		m, mem, err := c.Acquire(p.Segment, FragmentIndex-1, size-1, 1, false)
		require.NoError(t, err)
		require.Equal(t, []byte{0}, mem)
		m.Release()
		require.Equal(t, size%unit, c.Stats().Bytes)
	}
}

func TestAnyAlignmentWorks(t *testing.T) {
	p := newPeer(t, 10*unit)
	for _, logAlign := range []int{-1, 0, 21, 63, 64} {
		c := New(Config{OpenIndex: opened(openIndex(t, "vb")), LogAlign: logAlign, MaxCount: 1, MaxBytes: math.MaxInt})
		m, mem, err := c.Acquire(p.Segment, 0, unit-1, 5, false)
		require.NoError(t, err)
		require.Equal(t, 1, label(mem[1:]))
		m.Release()
		require.NoError(t, c.Close())
	}
}

func TestUnionReplacesOverlapsButSparesTheirUsers(t *testing.T) {
	p, c := setUp(t, 8, 8)
	busy, mem := p.hold(t, c, 0, 2)
	p.touch(t, c, 3, 5)
	p.touch(t, c, 1, 4)
	p.requireMapped(t, "r0 r0 r1 r1 r2 r3 r4")
	require.Equal(t, 1, label(mem[unit:]))
	busy.Release()
	p.touch(t, c, 0, 5)
	p.requireMapped(t, "r0 r1 r2 r3 r4")
	require.Equal(t, Stats{Hits: 1, Misses: 3, Count: 1, Bytes: 5 * unit}, c.Stats())
}

func TestProtectionsAndSegmentsAreKeptApart(t *testing.T) {
	other := newPeer(t, unit)
	p, c := setUp(t, 8, 8)
	w, writable, err := c.Acquire(p.Segment, 0, 8, 1, true)
	require.NoError(t, err)
	defer w.Release()
	r, readOnly := p.hold(t, c, 0, 1)
	defer r.Release()
	o, others, err := c.Acquire(other.Segment, 1, 8, 1, true)
	require.NoError(t, err)
	defer o.Release()
	writable[0] = 7
	require.Equal(t, []byte{7, 0}, []byte{readOnly[8], others[0]})
	p.requireMapped(t, "r0 w0")
}

func TestAnotherSegmentUnderAnIndexIsAMiss(t *testing.T) {
	other := newPeer(t, unit)
	p, c := setUp(t, 8, 8)
	p.touch(t, c, 0, 1)
	m, _, err := c.Persist(p.Segment, 0, false)
	require.NoError(t, err)
	m.Release()
	other.touch(t, c, 0, 1)
	p.requireMapped(t, "")
	other.requireMapped(t, "r0")
}

func TestCountCapEvictsTheLeastRecentlyUsed(t *testing.T) {
	p, c := setUp(t, 2, 8)
	p.touch(t, c, 0, 1)
	p.touch(t, c, 2, 3)
	p.touch(t, c, 0, 1)
	p.touch(t, c, 4, 5)
	p.requireMapped(t, "r0 r4")
	require.Equal(t, Stats{Hits: 1, Misses: 3, Evicted: 1, Count: 2, Bytes: 2 * unit}, c.Stats())
}

func TestByteCap(t *testing.T) {
	p, c := setUp(t, 8, 3)
	busy, mem := p.hold(t, c, 1, 2)
	p.touch(t, c, 2, 3)
	p.touch(t, c, 3, 4)
	p.touch(t, c, 5, 7)
	p.requireMapped(t, "r1 r3 r5 r6")
	require.Equal(t, 1, label(mem))
	busy.Release()
	p.requireMapped(t, "r3 r5 r6")

	p.touch(t, c, 3, 7) // above the whole cap: served, and evicts nothing
	p.requireMapped(t, "r3 r5 r6")

	p.touch(t, c, 6, 9) // the union would be above the cap
	p.requireMapped(t, "r6 r7 r8")
	require.Equal(t, Stats{Misses: 6, Evicted: 4, Count: 1, Bytes: 3 * unit}, c.Stats())
}

func TestNoRoomOrNoIndexMeansUncached(t *testing.T) {
	p := newPeer(t, unit)
	for _, c := range []*Cache{
		newCache(t, openIndex(t, "vb"), 0, 8), newCache(t, openIndex(t, "vb"), 8, 0), newCache(t, nil, 8, 8),
	} {
		p.touch(t, c, 0, 1)
		p.requireMapped(t, "")
		require.Equal(t, Stats{Misses: 1}, c.Stats())
	}
}

func TestPersistentMappingIsNeverEvicted(t *testing.T) {
	fragments := newPeer(t, 3*unit)
	p, c := setUp(t, 1, 1)
	first, mem, err := c.Persist(fragments.Segment, FragmentIndex, true)
	require.NoError(t, err)
	require.Len(t, mem, 3*unit)
	first.Release()
	for i := range 10 {
		p.touch(t, c, i, i+1)
	}
	again, _, err := c.Persist(fragments.Segment, FragmentIndex, true)
	require.NoError(t, err)
	require.Same(t, first, again)
	again.Release()
	fragments.requireMapped(t, "w0 w1 w2")
	p.requireMapped(t, "r9")
}

func TestPersistentMappingServesRequestsUnmerged(t *testing.T) {
	p, c := setUp(t, 8, 8)
	whole, _, err := c.Persist(p.Segment, 0, false)
	require.NoError(t, err)
	defer whole.Release()
	part, _ := p.hold(t, c, 2, 4)
	defer part.Release()
	require.Same(t, whole, part)
	require.Equal(t, Stats{Hits: 1}, c.Stats())
}

func TestCloseLeavesMappingsInUse(t *testing.T) {
	p, c := setUp(t, 8, 8)
	p.touch(t, c, 0, 1)
	m, mem := p.hold(t, c, 2, 3)
	require.NoError(t, c.Close())
	p.requireMapped(t, "r2")
	require.Equal(t, 2, label(mem))
	_, _, err := c.Acquire(p.Segment, 0, 2*unit, 1, false)
	require.ErrorIs(t, err, ErrClosed)
	_, _, err = c.Persist(p.Segment, 0, false)
	require.ErrorIs(t, err, ErrClosed)
	m.Release()
	p.requireMapped(t, "")
	require.Panics(t, m.Release)
}

func TestBadRequestsAreRefused(t *testing.T) {
	p, c := setUp(t, 8, 8)
	for _, r := range [][3]int{
		{-1, 0, 1}, {FragmentIndex, 0, 1}, {0, -1, 1}, {0, 0, -1}, {0, p.Size(), 1}, {0, p.Size() + 1, 0},
		{0, 1, p.Size()}, {0, math.MaxInt, math.MaxInt}, {0, 1, math.MaxInt}, {0, math.MinInt, 1},
	} {
		_, _, err := c.Acquire(p.Segment, r[0], r[1], r[2], false)
		require.ErrorContains(t, err, "outside", r)
	}
	_, _, err := c.Acquire(nil, 3, 0, 1, false)
	require.ErrorContains(t, err, "segment 3")
	_, _, err = c.Persist(p.Segment, FragmentIndex+1, false)
	require.ErrorContains(t, err, "outside")

	m, mem, err := c.Acquire(p.Segment, 0, p.Size(), 0, false)
	require.NoError(t, err)
	require.Empty(t, mem)
	m.Release()
	require.Zero(t, c.Stats())
}

func TestFailedMappingCostsTheCacheNothing(t *testing.T) {
	p, c := setUp(t, 1, 8)
	p.touch(t, c, 0, 2)
	require.NoError(t, p.Close())
	_, _, err := c.Acquire(p.Segment, 0, unit, 2*unit, false)
	require.ErrorContains(t, err, "attach segment 0")
	p.touch(t, c, 0, 2)
}

// unreliable is an index that goes wrong at a chosen call.
type unreliable struct {
	*cache.Cache
	countdown int
	lies      bool // with wrong IDs, instead of failing
}

var nextUnreliable *unreliable

func init() {
	cache.Register(cache.Component{Name: "unreliable", Help: "for tests",
		New: func(*params.Set) (cache.Driver, error) { return nextUnreliable, nil }})
}

func (u *unreliable) step(err error) error {
	if u.countdown--; u.countdown < 0 && !u.lies {
		return errors.New("lost")
	}
	return err
}

func (u *unreliable) Insert(e cache.Entry) error {
	if u.countdown <= 0 && u.lies {
		e.ID--
	}
	return u.step(u.Cache.Insert(e))
}

func (u *unreliable) Delete(e cache.Entry) (bool, error) {
	found, err := u.Cache.Delete(e)
	return found, u.step(err)
}

func (u *unreliable) Cover(r cache.Range) (cache.Entry, bool, error) {
	e, found, err := u.Cache.Cover(r)
	return e, found, u.step(err)
}

func (u *unreliable) Overlaps(dst []cache.Entry, r cache.Range) ([]cache.Entry, error) {
	dst, err := u.Cache.Overlaps(dst, r)
	return dst, u.step(err)
}

func TestBrokenIndexMeansUncachedAndNeverStale(t *testing.T) {
	p := newPeer(t, 10*unit)
	for _, lies := range []bool{false, true} {
		for calls := range 20 {
			nextUnreliable = &unreliable{Cache: openIndex(t, "vb"), countdown: calls, lies: lies}
			c := newCache(t, openIndex(t, "unreliable"), 2, 8)
			busy, mem := p.hold(t, c, 1, 2)
			for range 3 {
				for _, r := range [][2]int{{3, 4}, {1, 2}, {1, 4}, {5, 6}, {7, 8}, {5, 6}} {
					p.touch(t, c, r[0], r[1])
				}
			}
			require.Equal(t, 1, label(mem))
			busy.Release()
			p.requireMapped(t, "")
			require.Zero(t, c.Stats().Bytes)
		}
	}
}

// A mapping removed under its user would fault here, and a lost one would leak.
func TestConcurrentReleaseEvictionAndClose(t *testing.T) {
	type loan struct {
		m    *Mapping
		mem  []byte
		from int
	}
	p, c := setUp(t, 2, 5)
	loans := make(chan loan, 16)
	var takers, givers sync.WaitGroup
	for seed := range uint64(4) {
		takers.Go(func() {
			rng := rand.New(rand.NewPCG(seed, 0))
			for i := 0; ; i++ {
				if i == 2000 {
					assert.NoError(t, c.Close())
				}
				from := rng.IntN(8)
				m, mem, err := c.Acquire(p.Segment, 0, from*unit, 4+rng.IntN(2*unit), rng.IntN(4) == 0)
				if err != nil {
					assert.ErrorIs(t, err, ErrClosed)
					return
				}
				loans <- loan{m, mem, from}
			}
		})
		givers.Go(func() {
			for l := range loans {
				runtime.Gosched()
				stats := c.Stats()
				assert.True(t, stats.Count <= 2 && stats.Bytes <= 5*unit, stats)
				assert.Equal(t, l.from, label(l.mem))
				l.m.Release()
			}
		})
	}
	takers.Wait()
	close(loans)
	givers.Wait()
	require.NotZero(t, c.Stats().Evicted)
	p.requireMapped(t, "")
}

func TestHitsAllocateNothing(t *testing.T) {
	p, c := setUp(t, 8, 8)
	require.Zero(t, testing.AllocsPerRun(100, func() {
		for _, offset := range [...]int{0, 0, unit} {
			m, _, _ := c.Acquire(p.Segment, 0, offset, 8, false)
			m.Release()
		}
	}))
	require.Equal(t, Stats{Hits: 301, Misses: 2, Count: 2, Bytes: 2 * unit}, c.Stats())
}

func BenchmarkHit(b *testing.B) {
	for name, mask := range map[string]int{"last": 0, "indexed": 7} {
		b.Run(name, func(b *testing.B) {
			p, c := setUp(b, 8, 8)
			for i := 0; b.Loop(); i++ {
				m, _, err := c.Acquire(p.Segment, 0, i&mask*unit, 8, false)
				if err != nil {
					b.Fatal(err)
				}
				m.Release()
			}
		})
	}
}
