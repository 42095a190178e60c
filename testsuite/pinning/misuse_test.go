//go:build linux

package pinning

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/components/registrar/mlock"
	"github.com/gomca/gomca/framework/pool"
)

// A hooked registrar calls hook before each call, as an allocator's hook runs
// inside a device library.
type hooked struct {
	pool.Registrar
	hook func()
}

func (h *hooked) Register(addr, length uintptr, access pool.Access) (any, error) {
	h.hook()
	return h.Registrar.Register(addr, length, access)
}

func (h *hooked) Deregister(handle any) error {
	h.hook()
	return h.Registrar.Deregister(handle)
}

func TestReleaseMemoryInsideTheRegistrar(t *testing.T) {
	withEachRegistrar(t, func(t *testing.T, r pool.Registrar) {
		if r == nil {
			r = mlock.New()
		}
		idle, other := mapMemory(t, 2*page, readWrite), mapMemory(t, page, readWrite)
		h := &hooked{r, func() {}}
		p := openPool(t, h, "pool_rdma_foreign", "manual")

		// releaseDuring makes the next call of the registrar, which action must
		// cause, release an idle entry.
		releaseDuring := func(action func()) {
			called := false
			h.hook = func() {
				if called {
					return
				}
				called = true
				before := pinned(t)
				require.NoError(t, p.ReleaseMemory(idle))
				require.Equal(t, before, pinned(t), "ReleaseMemory unpins nothing")
			}
			action()
			require.True(t, called)
			_, found := p.Find(idle, pool.Read)
			require.False(t, found)
		}

		use(t, p, idle)
		var reg pool.Registration
		releaseDuring(func() {
			var err error
			reg, err = p.Register(other, pool.ReadWrite, pool.Persist)
			require.NoError(t, err)
		})
		require.Equal(t, 3*page, pinned(t))
		use(t, p, other)
		require.Equal(t, page, pinned(t), "the next Register unpins the garbage")

		use(t, p, idle)
		releaseDuring(func() { require.NoError(t, p.Deregister(reg)) })
	})
}

func TestEmptyBuffers(t *testing.T) {
	withEachRegistrar(t, func(t *testing.T, r pool.Registrar) {
		p := openPool(t, r)
		for _, empty := range [][]byte{nil, {}, mapMemory(t, page, readWrite)[8:8]} {
			_, err := p.Register(empty, pool.ReadWrite, 0)
			require.ErrorContains(t, err, "empty")
			_, found := p.Find(empty, pool.Read)
			require.False(t, found)
			require.NoError(t, p.ReleaseMemory(empty))
			require.ErrorIs(t, p.Free(empty), pool.ErrNotAllocated)
		}
		for _, size := range []int{0, -1} {
			_, _, err := p.Alloc(size, 0, pool.ReadWrite, 0)
			require.ErrorContains(t, err, "positive")
		}
		require.Zero(t, pinned(t))
	})
}

func TestHugeBuffers(t *testing.T) {
	withEachRegistrar(t, func(t *testing.T, r pool.Registrar) {
		p := openPool(t, r)
		buf, _, err := p.Alloc(page, 0, pool.ReadWrite, 0)
		require.NoError(t, err)
		buf[0] = 7

		_, err = p.Register(mapMemory(t, 4<<30, unix.PROT_READ), pool.Read, 0)
		require.ErrorIs(t, err, pool.ErrNoResources)
		require.ErrorContains(t, err, "size_limit")
		for _, size := range []int{2 << 30, 1 << 50, math.MaxInt} {
			_, _, err = p.Alloc(size, 1<<30, pool.ReadWrite, 0)
			require.ErrorIs(t, err, pool.ErrNoResources)
			_, _, err = p.Realloc(buf, size)
			require.ErrorIs(t, err, pool.ErrNoResources)
		}
		require.EqualValues(t, 7, buf[0])
		require.Equal(t, page, pinned(t))
	})
}

func TestBufferAboveWhatIOUringTakesEvictsNothing(t *testing.T) {
	needToLock(t, page)
	p := openPool(t, openDevice(t, 4).Registrar, "size_limit", "0", "pool_rdma_foreign", "manual")
	use(t, p, mapMemory(t, page, readWrite))
	_, err := p.Register(mapMemory(t, 1<<30+1, unix.PROT_READ), pool.Read, 0)
	require.ErrorContains(t, err, "1 GiB")
	require.Equal(t, page, pinned(t))
}

func TestReadOnlyBuffers(t *testing.T) {
	withEachRegistrar(t, func(t *testing.T, r pool.Registrar) {
		p := openPool(t, r)
		reg, err := p.Register(mapMemory(t, 2*page, unix.PROT_READ), pool.Read, 0)
		if r == nil {
			require.NoError(t, err)
			require.Equal(t, 2*page, pinned(t))
			require.NoError(t, p.Deregister(reg))
		} else {
			require.ErrorContains(t, err, "read-only")
		}
		require.Zero(t, pinned(t))
		require.Zero(t, p.Stats().PinnedBytes)
	})
}

func TestDoubleDeregisterReleasesNobodyElsesPin(t *testing.T) {
	withEachRegistrar(t, func(t *testing.T, r pool.Registrar) {
		mem, p := mapMemory(t, page, readWrite), openPool(t, r)
		first, err := p.Register(mem, pool.Read, 0)
		require.NoError(t, err)
		require.NoError(t, p.Deregister(first))
		second, err := p.Register(mem, pool.Read, 0)
		require.NoError(t, err)

		require.ErrorIs(t, p.Deregister(first), pool.ErrNotRegistered)
		require.ErrorIs(t, p.Deregister(pool.Registration{}), pool.ErrNotRegistered)
		require.ErrorIs(t, openPool(t, r).Deregister(second), pool.ErrNotRegistered)
		require.Equal(t, page, pinned(t))
		require.NoError(t, p.Deregister(second))
		require.Zero(t, pinned(t))
	})
}

func TestFreeTakesOnlyLiveAllocations(t *testing.T) {
	withEachRegistrar(t, func(t *testing.T, r pool.Registrar) {
		p, other := openPool(t, r), openPool(t, r)
		buf, reg, err := p.Alloc(2*page, 0, pool.ReadWrite, 0)
		require.NoError(t, err)
		for _, foreign := range [][]byte{make([]byte, 64), mapMemory(t, page, readWrite), buf[1:], buf[page:]} {
			require.ErrorIs(t, p.Free(foreign), pool.ErrNotAllocated)
			_, _, err = p.Realloc(foreign, page)
			require.ErrorIs(t, err, pool.ErrNotAllocated)
		}
		require.ErrorIs(t, other.Free(buf), pool.ErrNotAllocated)
		require.Equal(t, 2*page, pinned(t))

		require.NoError(t, p.Free(buf))
		require.ErrorIs(t, p.Free(buf), pool.ErrNotAllocated)
		require.ErrorIs(t, p.Deregister(reg), pool.ErrNotRegistered)
		require.Zero(t, pinned(t))
	})
}

func TestCloseUnpinsEverythingAndRefusesMore(t *testing.T) {
	withEachRegistrar(t, func(t *testing.T, r pool.Registrar) {
		mem, p := mapMemory(t, 5*page, readWrite), openPool(t, r, "pool_rdma_foreign", "manual")
		buf, reg, err := p.Alloc(page, 0, pool.ReadWrite, 0)
		require.NoError(t, err)
		for i, flags := range []pool.Flags{0, pool.Bypass, pool.Persist} {
			_, err = p.Register(mem[i*page:][:page], pool.Read, flags)
			require.NoError(t, err)
		}
		use(t, p, mem[3*page:4*page]) // idle
		use(t, p, mem[4*page:])
		require.NoError(t, p.ReleaseMemory(mem[4*page:])) // garbage
		require.Equal(t, 6*page, pinned(t))

		require.NoError(t, p.Close())
		require.Zero(t, pinned(t))
		require.Zero(t, p.Stats().PinnedBytes)

		_, _, err = p.Alloc(page, 0, pool.ReadWrite, 0)
		require.ErrorIs(t, err, pool.ErrClosed)
		_, _, err = p.Realloc(buf, 2*page)
		require.ErrorIs(t, err, pool.ErrClosed)
		_, err = p.Register(mem, pool.Read, 0)
		require.ErrorIs(t, err, pool.ErrClosed)
		require.ErrorIs(t, p.Free(buf), pool.ErrClosed)
		require.ErrorIs(t, p.Deregister(reg), pool.ErrClosed)
		require.ErrorIs(t, p.ReleaseMemory(mem), pool.ErrClosed)
		_, found := p.Find(mem[:page], pool.Read)
		require.False(t, found)
	})
}
