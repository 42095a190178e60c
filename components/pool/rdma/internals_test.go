package rdma

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"weak"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	_ "github.com/gomca/gomca/components/pool/shared"
	"github.com/gomca/gomca/framework/cache"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/params"
)

// A ledger is a registrar whose handles are serial numbers.
type ledger struct {
	pins     int
	unpinned []int
	during   func()
}

func (l *ledger) Register(_, _ uintptr, _ pool.Access) (any, error) {
	if l.during != nil {
		l.during()
	}
	l.pins++
	return l.pins, nil
}

func (l *ledger) Deregister(handle any) error {
	l.unpinned = append(l.unpinned, handle.(int))
	return nil
}

// isolatedSet takes names and values in turn.
func isolatedSet(t testing.TB, pairs ...string) *params.Set {
	opts := []params.Option{params.Isolated(), params.With("size_limit", "0")}
	for pair := range slices.Chunk(pairs, 2) {
		opts = append(opts, params.With(pair[0], pair[1]))
	}
	set, err := params.Load(opts...)
	require.NoError(t, err)
	return set
}

func ledgerDriver(t *testing.T, pairs ...string) (*driver, *ledger) {
	l := new(ledger)
	d, err := newDriver(pool.Config{Params: isolatedSet(t, pairs...), Registrar: l})
	require.NoError(t, err)
	t.Cleanup(func() {
		require.NoError(t, d.Close())
		require.Len(t, l.unpinned, l.pins)
	})
	return d, l
}

func foreignPages(t testing.TB, n int) []byte {
	mem, err := unix.Mmap(-1, 0, n*int(pageSize), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, unix.Munmap(mem)) })
	return mem
}

func nthPage(mem []byte, n int) []byte { return mem[n*int(pageSize):][:pageSize] }

func mustHold(t *testing.T, d *driver, buf []byte) pool.Registration {
	r, err := d.Register(buf, pool.Read, 0)
	require.NoError(t, err)
	return r
}

// useOnce registers and deregisters buf, and returns the handle that it got.
func useOnce(t *testing.T, d *driver, buf []byte) int {
	r := mustHold(t, d, buf)
	require.NoError(t, d.Deregister(r))
	return r.Handle().(int)
}

var zeroedGlobal [1 << 14]byte

func TestWeakPointerIsNilBeforeItsAddressIsReused(t *testing.T) {
	seen, reuses := map[uint64]weak.Pointer[byte]{}, 0
	for i := 0; reuses < 200; i++ {
		require.Less(t, i, 100_000, "the collector reuses no addresses")
		buf := make([]byte, 128<<10)
		if old, ok := seen[pagesOf(buf).Start]; ok {
			require.Nil(t, old.Value())
			reuses++
		}
		seen[pagesOf(buf).Start] = weak.Make(&buf[100])
	}
}

func TestNeighbourDoesNotVouchForCollectedOwner(t *testing.T) {
	d, _ := ledgerDriver(t)
	// Find an object that ends on the page where another begins.
	var owner, neighbour []byte
	for owner == nil || pagesOf(owner).End-pageSize != pagesOf(neighbour).Start {
		owner, neighbour = neighbour, make([]byte, 1500)
	}
	first, gone := useOnce(t, d, owner), weak.Make(&owner[0])
	held := mustHold(t, d, neighbour[:1])
	require.Equal(t, first, held.Handle())
	for i := 0; gone.Value() != nil; i++ {
		require.Less(t, i, 100, "the entry keeps its owner alive")
		runtime.GC()
	}
	require.NotEqual(t, first, useOnce(t, d, neighbour[:1]))
	require.NoError(t, d.Deregister(held))
}

func TestReferenceKeepsItsBufferAliveAndIdleEntryDoesNot(t *testing.T) {
	d, _ := ledgerDriver(t)
	buf := make([]byte, 1<<16)
	alive, r := weak.Make(&buf[0]), mustHold(t, d, buf)
	runtime.GC()
	require.NotNil(t, alive.Value())
	require.NoError(t, d.Deregister(r))
	for i := 0; d.Stats().PinnedBytes > 0; i++ {
		require.Less(t, i, 10_000, "the entry outlives its buffer")
		runtime.GC()
	}
	require.Nil(t, alive.Value())
	require.Zero(t, d.Stats().Evicted)
}

func TestPartialReferenceDoesNotVouchForForeignEntry(t *testing.T) {
	d, _ := ledgerDriver(t)
	mem := foreignPages(t, 2)
	all, part := mustHold(t, d, mem), mustHold(t, d, nthPage(mem, 0))
	require.Equal(t, all.Handle(), part.Handle())
	require.NoError(t, d.Deregister(all))
	require.NotEqual(t, all.Handle(), useOnce(t, d, nthPage(mem, 1)))
	require.ErrorIs(t, d.ReleaseMemory(mem), pool.ErrBusy)
	require.NoError(t, d.Deregister(part))
	require.Zero(t, d.Stats().PinnedBytes)
}

func TestReleaseInvalidatesRegistrationInFlight(t *testing.T) {
	d, l := ledgerDriver(t, "pool_rdma_foreign", "manual")
	mem := foreignPages(t, 1)
	l.during = func() { require.ErrorIs(t, d.ReleaseMemory(mem), pool.ErrBusy) }
	r := mustHold(t, d, mem)
	_, found := d.Find(mem, pool.Read)
	require.False(t, found)
	require.NoError(t, d.Deregister(r))
	require.Zero(t, d.Stats().PinnedBytes)
}

func TestEvictionOrderIsExactlyLeastRecentlyUsed(t *testing.T) {
	const room = 40
	d, l := ledgerDriver(t, "pool_rdma_foreign", "manual", "pool_rdma_max_entries", fmt.Sprint(room))
	mem, rng := foreignPages(t, 64), rand.New(rand.NewPCG(1, 2))
	var idle, evicted []int
	var held []pool.Registration
	refs := map[int]int{}
	for range 20_000 {
		pins := l.pins
		r := mustHold(t, d, nthPage(mem, rng.IntN(64)))
		h := r.Handle().(int)
		if l.pins > max(pins, room) {
			evicted, idle = append(evicted, idle[0]), idle[1:]
		}
		idle = slices.DeleteFunc(idle, func(other int) bool { return other == h })
		refs[h]++
		held = append(held, r)
		if len(held) > 8 {
			i := rng.IntN(len(held))
			require.NoError(t, d.Deregister(held[i]))
			h = held[i].Handle().(int)
			refs[h]--
			if refs[h] == 0 {
				idle = append(idle, h)
			}
			held = slices.Delete(held, i, i+1)
		}
	}
	require.NotEmpty(t, evicted)
	require.Equal(t, evicted, l.unpinned)
	require.EqualValues(t, room, d.Cache().Items)
}

// A dyingCache fails once it has used up its calls.
type dyingCache struct {
	*cache.Cache
	calls *int
}

var (
	callsToLive  int
	errCacheDied = errors.New("died")
)

func init() {
	cache.Register(cache.Component{Name: "dying", Help: "fails", New: func(set *params.Set) (cache.Driver, error) {
		c, err := cache.Open(set, "vb")
		return dyingCache{c, &callsToLive}, err
	}})
}

func (c dyingCache) or(err error) error {
	*c.calls--
	if *c.calls < 0 {
		return errCacheDied
	}
	return err
}

func (c dyingCache) Insert(e cache.Entry) error { return c.or(c.Cache.Insert(e)) }

func (c dyingCache) Delete(e cache.Entry) (bool, error) {
	found, err := c.Cache.Delete(e)
	return found, c.or(err)
}

func (c dyingCache) Cover(r cache.Range) (cache.Entry, bool, error) {
	e, found, err := c.Cache.Cover(r)
	return e, found, c.or(err)
}

func (c dyingCache) Overlaps(dst []cache.Entry, r cache.Range) ([]cache.Entry, error) {
	dst, err := c.Cache.Overlaps(dst, r)
	return dst, c.or(err)
}

func TestCacheMayFailInAnyCall(t *testing.T) {
	for calls := range 9 {
		t.Run(fmt.Sprint(calls), func(t *testing.T) {
			callsToLive = calls
			d, _ := ledgerDriver(t, "pool_rdma_foreign", "manual", "rcache_name", "dying")
			mem := foreignPages(t, 2)
			old := useOnce(t, d, nthPage(mem, 0))
			busy := mustHold(t, d, nthPage(mem, 1))
			require.ErrorIs(t, d.ReleaseMemory(mem), pool.ErrBusy)
			require.NotEqual(t, old, useOnce(t, d, nthPage(mem, 0)))
			require.NotEqual(t, busy.Handle(), useOnce(t, d, nthPage(mem, 1)))
			require.NoError(t, d.Deregister(busy))
			require.Negative(t, callsToLive, "the index has failed")
			require.Zero(t, d.Stats().PinnedBytes)
		})
	}
}

func TestWatchedPoolsMemoryStaysPinnedUntilItsFree(t *testing.T) {
	other, err := pool.Open(isolatedSet(t), pool.WithComponent("shared"))
	require.NoError(t, err)
	defer other.Close()
	if !other.Can(pool.Locating) {
		t.Skip("the shared pool cannot locate its memory on this system")
	}
	p, err := pool.Open(isolatedSet(t), pool.WithRegistrar(new(ledger)), pool.WithWatched(other))
	require.NoError(t, err)
	defer p.Close()
	for round := range uint64(2) {
		buf, _, err := other.Alloc(1<<16, 0, pool.ReadWrite, 0)
		require.NoError(t, errors.Join(err, cycle(p, buf), cycle(p, buf)))
		require.Equal(t, pool.Stats{Hits: round + 1, Misses: round + 1, PinnedBytes: 1 << 16}, p.Stats())
		require.NoError(t, other.Free(buf))
		require.Zero(t, p.Stats().PinnedBytes)
	}
	require.False(t, p.Evict())
	require.NoError(t, cycle(p, zeroedGlobal[:]))
	require.True(t, p.Evict())
	require.Zero(t, p.Stats().PinnedBytes)
}

// warmPool returns a pool that has cached each of bufs.
func warmPool(t testing.TB, bufs [][]byte) *pool.Pool {
	p, err := pool.Open(isolatedSet(t, "pool_rdma_foreign", "manual"), pool.WithRegistrar(new(ledger)))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, p.Close()) })
	for _, buf := range bufs {
		require.NoError(t, cycle(p, buf))
	}
	return p
}

func cycle(p *pool.Pool, buf []byte) error {
	r, err := p.Register(buf, pool.Read, 0)
	if err != nil {
		return err
	}
	return p.Deregister(r)
}

func TestHitAllocatesNothingOnAnyMemory(t *testing.T) {
	bufs := [][]byte{foreignPages(t, 2), make([]byte, 1<<18), zeroedGlobal[:]}
	p := warmPool(t, bufs)
	own, r, err := p.Alloc(1<<18, 0, pool.Read, 0)
	require.NoError(t, err)
	require.NoError(t, p.Deregister(r))
	bufs = append(bufs, own)
	require.Zero(t, testing.AllocsPerRun(100, func() {
		for _, buf := range bufs {
			err = errors.Join(err, cycle(p, buf), cycle(p, buf[len(buf)-1:]))
		}
	}))
	require.NoError(t, err)
	require.EqualValues(t, len(bufs), p.Stats().Misses)
}

func BenchmarkScatteredHits(b *testing.B) {
	for _, n := range []int{1, 1024, 16384} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			mem, bufs := foreignPages(b, 2*n), make([][]byte, n)
			for i := range bufs {
				bufs[i] = nthPage(mem, 2*i)
			}
			p := warmPool(b, bufs)
			rand.New(rand.NewPCG(1, 2)).Shuffle(n, func(i, j int) { bufs[i], bufs[j] = bufs[j], bufs[i] })
			for i := 0; b.Loop(); i++ {
				if err := cycle(p, bufs[i&(n-1)]); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
