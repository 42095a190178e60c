//go:build linux

package pinning

import (
	"runtime"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/components/registrar/mlock"
	"github.com/gomca/gomca/framework/pool"
)

func TestKernelCountFollowsSizeLimit(t *testing.T) {
	withEachRegistrar(t, func(t *testing.T, r pool.Registrar) {
		mem := mapMemory(t, 32*page, readWrite)
		bufs := slices.Collect(slices.Chunk(mem, 2*page))
		p := openPool(t, r, "size_limit", strconv.Itoa(8*page), "pool_rdma_foreign", "manual")
		for i, buf := range bufs {
			use(t, p, buf)
			require.Equal(t, min(i+1, 4)*2*page, pinned(t))
			require.EqualValues(t, pinned(t), p.Stats().PinnedBytes)
		}

		_, err := p.Register(mem, pool.Read, 0)
		require.ErrorContains(t, err, "size_limit")
		require.Equal(t, 8*page, pinned(t), "a request above the whole limit evicts nothing")

		for _, buf := range bufs[:4] {
			_, err = p.Register(buf, pool.Read, 0)
			require.NoError(t, err)
		}
		_, err = p.Register(bufs[4], pool.Read, 0)
		require.ErrorIs(t, err, pool.ErrNoResources)
		require.ErrorContains(t, err, "size_limit")
		require.Equal(t, 8*page, pinned(t), "busy entries stay")
	})
}

func TestKernelCountFollowsLeavePinned(t *testing.T) {
	for value, idle := range map[string]int{"on": 4 * page, "off": 0} {
		t.Run(value, func(t *testing.T) {
			withEachRegistrar(t, func(t *testing.T, r pool.Registrar) {
				p := openPool(t, r, "leave_pinned", value)
				buf, reg, err := p.Alloc(4*page, 0, pool.ReadWrite, 0)
				require.NoError(t, err)
				require.Equal(t, 4*page, pinned(t))
				require.NoError(t, p.Deregister(reg))
				require.Equal(t, idle, pinned(t))
				use(t, p, buf)
				require.Equal(t, idle, pinned(t))
				require.NoError(t, p.Free(buf))
				require.Zero(t, pinned(t))

				use(t, p, mapMemory(t, page, readWrite))
				require.Zero(t, pinned(t), "foreign memory is never left pinned")
			})
		})
	}
}

func TestCollectedSliceIsUnlocked(t *testing.T) {
	needToLock(t, 2*bufferSize)
	p := openPool(t, nil)
	lendSlice(func(buf []byte) {
		use(t, p, buf)
		require.GreaterOrEqual(t, locked(t), bufferSize)
		runtime.KeepAlive(buf)
	})
	require.Eventually(t, func() bool {
		runtime.GC()
		return p.Stats().PinnedBytes == 0
	}, 20*time.Second, time.Millisecond)
	require.Zero(t, locked(t))
}

func TestTwoPoolsKeepEachOthersLocks(t *testing.T) {
	needToLock(t, 6*page)
	mem := mapMemory(t, 6*page, readWrite)
	a, b := openPool(t, nil), openPool(t, nil)
	_, err := a.Register(mem[:4*page], pool.Read, 0)
	require.NoError(t, err)
	reg, err := b.Register(mem[2*page:], pool.Read, 0)
	require.NoError(t, err)
	require.Equal(t, 6*page, locked(t))

	require.NoError(t, a.Close())
	require.Equal(t, 4*page, locked(t))
	require.NoError(t, b.Deregister(reg))
	require.Zero(t, locked(t))
}

func lock(t *testing.T, r *mlock.Registrar, mem []byte) any {
	t.Helper()
	handle, err := r.Register(address(mem), uintptr(len(mem)), pool.ReadWrite)
	require.NoError(t, err)
	return handle
}

func TestConcurrentRegistrarsKeepALock(t *testing.T) {
	needToLock(t, 8*page)
	mem := mapMemory(t, 8*page, readWrite)
	keeper := mlock.New()
	kept := lock(t, keeper, mem[3*page:5*page])
	var wg sync.WaitGroup
	for i := range 4 {
		wg.Go(func() {
			r := mlock.New()
			for range 200 {
				handle, err := r.Register(address(mem[i*page:]), uintptr(4*page), pool.Read)
				assert.NoError(t, err)
				assert.NoError(t, r.Deregister(handle))
			}
		})
	}
	wg.Wait()
	require.Equal(t, 2*page, locked(t))

	require.ErrorIs(t, mlock.New().Deregister(kept), pool.ErrNotRegistered)
	require.NoError(t, keeper.Deregister(kept))
	require.ErrorIs(t, keeper.Deregister(kept), pool.ErrNotRegistered)
	require.ErrorIs(t, keeper.Deregister(nil), pool.ErrNotRegistered)
	require.Zero(t, locked(t))
}

func TestNewPagesUnderAnOldRegistrationAreLocked(t *testing.T) {
	needToLock(t, 2*page)
	mem, r := mapMemory(t, 2*page, readWrite), mlock.New()
	old := lock(t, r, mem)
	remap(t, mem)
	require.Zero(t, locked(t))
	fresh := lock(t, r, mem)
	require.Equal(t, 2*page, locked(t))
	require.NoError(t, r.Deregister(old))
	require.Equal(t, 2*page, locked(t))
	require.NoError(t, r.Deregister(fresh))
	require.Zero(t, locked(t))
}

// unmapPage makes a hole in mem, too small for the Go runtime to map.
func unmapPage(t *testing.T, mem []byte, index int) {
	t.Helper()
	require.NoError(t, unix.MunmapPtr(unsafe.Pointer(&mem[index*page]), uintptr(page)))
}

func TestPagesPastAHoleAreUnlocked(t *testing.T) {
	for _, pages := range []int{4, 300} { // page by page, and by the list of mappings
		needToLock(t, pages*page)
		mem, r := mapMemory(t, pages*page, readWrite), mlock.New()
		handle := lock(t, r, mem)
		unmapPage(t, mem, 1)
		require.NoError(t, r.Deregister(handle))
		require.Zero(t, locked(t))
	}
}

func TestFailedLockLeavesOnlyWhatWasLocked(t *testing.T) {
	needToLock(t, 6*page)
	for want, spoil := range map[string]func(mem []byte){
		"not mapped":   func(mem []byte) { unmapPage(t, mem, 4) },
		"inaccessible": func(mem []byte) { require.NoError(t, unix.Mprotect(mem[4*page:5*page], unix.PROT_NONE)) },
	} {
		mem, r := mapMemory(t, 6*page, readWrite), mlock.New()
		kept := lock(t, r, mem[page:2*page])
		spoil(mem)
		_, err := r.Register(address(mem), uintptr(len(mem)), pool.Read)
		require.ErrorContains(t, err, want)
		require.NotErrorIs(t, err, pool.ErrNoResources, "evicting would not help")
		require.Equal(t, page, locked(t))
		require.NoError(t, r.Deregister(kept))
		require.Zero(t, locked(t))
	}

	for _, bad := range [][2]uintptr{{1, 0}, {^uintptr(0) - 1, 1}, {4096, ^uintptr(0)}} {
		_, err := mlock.New().Register(bad[0], bad[1], pool.Read)
		require.ErrorContains(t, err, "empty or passes the end")
	}
}
