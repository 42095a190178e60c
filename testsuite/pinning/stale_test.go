//go:build linux

package pinning

import (
	"runtime"
	"runtime/debug"
	"strings"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/pool"
)

const (
	bufferSize = 256 << 10 // on the Go heap, a span of its own
	message    = "these bytes come from the device"
	attempts   = 100
)

// A reuse calls old with a buffer, gives the buffer up, and returns another at
// the same address with other pages. Allocators promise no such thing, so it
// may have to start again.
type reuse func(t *testing.T, p *pool.Pool, old func([]byte)) []byte

func freeThenAlloc(t *testing.T, p *pool.Pool, old func([]byte)) []byte {
	alloc := func() []byte {
		buf, reg, err := p.Alloc(bufferSize, 0, pool.ReadWrite, 0)
		require.NoError(t, err)
		require.NoError(t, p.Deregister(reg))
		return buf
	}
	buf := alloc()
	for range attempts {
		old(buf)
		was := address(buf)
		require.NoError(t, p.Free(buf))
		buf = alloc()
		if address(buf) == was {
			return buf
		}
	}
	t.Fatal("Alloc never reused an address")
	return nil
}

func unmapThenMap(t *testing.T, _ *pool.Pool, old func([]byte)) []byte {
	mem := mapMemory(t, bufferSize, readWrite)
	old(mem)
	remap(t, mem)
	return mem
}

func collectThenMake(t *testing.T, _ *pool.Pool, old func([]byte)) []byte {
	for range attempts {
		runtime.GC() // so that the slice takes the lowest free address, the first to be reused
		was := lendSlice(old)
		runtime.GC()
		debug.FreeOSMemory() // the scavenger's work, done now
		if resident(t, was) {
			continue // it would come back with the same pages
		}
		var others [][]byte
		for range 32 {
			buf := make([]byte, bufferSize)
			if address(buf) == was {
				return buf
			}
			others = append(others, buf)
		}
		runtime.KeepAlive(others)
	}
	t.Fatal("the address was never reused: something keeps the slice alive")
	return nil
}

// resident reports whether there is a page at an address.
func resident(t *testing.T, addr uintptr) bool {
	var state byte
	_, _, errno := unix.Syscall(unix.SYS_MINCORE, addr, 1, uintptr(unsafe.Pointer(&state)))
	require.Zero(t, errno)
	return state&1 != 0
}

// lendSlice passes use a slice that is garbage afterwards.
//
//go:noinline
func lendSlice(use func([]byte)) uintptr {
	buf := make([]byte, bufferSize)
	use(buf)
	return address(buf)
}

var reuses = []struct {
	name  string
	reuse reuse
}{
	{"Free then Alloc", freeThenAlloc},
	{"munmap then mmap", unmapThenMap},
	{"collected slice", collectThenMake},
}

// requireOldPages shows a transfer succeed, and miss the buffer.
func requireOldPages(t *testing.T, d device, handle any, buf []byte) {
	t.Helper()
	d.deliver(t, handle, buf, message)
	buf = buf[:len(message)]
	require.Equal(t, strings.Repeat("\x00", len(message)), string(buf), "the new pages are untouched")
	require.Equal(t, message, d.fetch(t, handle, buf), "the old pages have the data")
}

func requireNewPages(t *testing.T, d device, p *pool.Pool, buf []byte) {
	t.Helper()
	reg, err := p.Register(buf, pool.ReadWrite, 0)
	require.NoError(t, err)
	d.deliver(t, reg.Handle(), buf, message)
	require.Equal(t, message, string(buf[:len(message)]))
	require.NoError(t, p.Deregister(reg))
}

// A cache that never invalidates keeps the handle it has for an address. The
// same buffer is also registered through the pool, so one reuse shows both.
func TestReusedAddress(t *testing.T) {
	for _, c := range reuses {
		for _, cache := range []string{"vb", "flat"} {
			t.Run(c.name+"/"+cache, func(t *testing.T) {
				needToLock(t, 4*bufferSize)
				d := openDevice(t, 16)
				p := openPool(t, d.Registrar, "rcache_name", cache)

				var kept any
				buf := c.reuse(t, p, func(old []byte) {
					if kept != nil {
						require.NoError(t, d.Deregister(kept))
					}
					var err error
					kept, err = d.Register(address(old), uintptr(len(old)), pool.ReadWrite)
					require.NoError(t, err)
					d.deliver(t, kept, old, "sound so far")
					require.Equal(t, "sound so far", string(old[:12]))
					requireNewPages(t, d, p, old)
				})

				requireOldPages(t, d, kept, buf)
				requireNewPages(t, d, p, buf)
				requireNewPages(t, d, p, buf[2*page:]) // not by its first page
			})
		}
	}
}

// Were heap slices never cached, they could not be stale either.
func TestLiveSliceStaysCachedAcrossCollections(t *testing.T) {
	needToLock(t, 2*bufferSize)
	d := openDevice(t, 16)
	p := openPool(t, d.Registrar)
	buf := make([]byte, bufferSize)
	use(t, p, buf)
	debug.FreeOSMemory()
	requireNewPages(t, d, p, buf)
	require.EqualValues(t, 1, p.Stats().Hits)
	require.EqualValues(t, 1, p.Stats().Misses)
}

// Under pool_rdma_foreign=manual, leaving out ReleaseMemory defeats the pool's
// own invalidation.
func TestManualModeRestsOnReleaseMemory(t *testing.T) {
	needToLock(t, 2*bufferSize)
	d := openDevice(t, 16)
	p := openPool(t, d.Registrar, "pool_rdma_foreign", "manual")
	mem := unmapThenMap(t, p, func(old []byte) { use(t, p, old) })

	reg, err := p.Register(mem, pool.ReadWrite, 0)
	require.NoError(t, err)
	requireOldPages(t, d, reg.Handle(), mem)
	require.NoError(t, p.Deregister(reg))

	require.NoError(t, p.ReleaseMemory(mem))
	remap(t, mem)
	requireNewPages(t, d, p, mem)
}

func TestBusyRegistrationOfReleasedMemoryIsNotShared(t *testing.T) {
	needToLock(t, 2*bufferSize)
	d := openDevice(t, 16)
	p := openPool(t, d.Registrar)
	var busy pool.Registration
	mem := unmapThenMap(t, p, func(old []byte) {
		var err error
		busy, err = p.Register(old, pool.ReadWrite, 0)
		require.NoError(t, err)
		require.ErrorIs(t, p.ReleaseMemory(old), pool.ErrBusy)
	})
	requireOldPages(t, d, busy.Handle(), mem)
	requireNewPages(t, d, p, mem)
	require.NoError(t, p.Deregister(busy))
	require.Zero(t, pinned(t))
}

func TestFullTableEvicts(t *testing.T) {
	needToLock(t, 8*page)
	d := openDevice(t, 2)
	p := openPool(t, d.Registrar, "pool_rdma_foreign", "manual")
	mem := mapMemory(t, 8*page, readWrite)
	for i := range 8 {
		requireNewPages(t, d, p, mem[i*page:][:page])
	}
	require.EqualValues(t, 6, p.Stats().Evicted)
	require.Equal(t, 2*page, pinned(t))
}
