package debugtest

import (
	"fmt"
	"os"
	"runtime/debug"
	"strings"
	"sync"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	_ "github.com/gomca/gomca/components/pool/rdma"
	_ "github.com/gomca/gomca/components/pool/shared"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/params"
)

var (
	debugOn      = params.With("pool_debug", "on")
	checkedPools = []string{"rdma", "shared"}
)

type noPins struct{}

func (noPins) Register(addr, _ uintptr, _ pool.Access) (any, error) { return addr, nil }
func (noPins) Deregister(any) error                                 { return nil }

func isolated(t *testing.T, opts ...params.Option) *params.Set {
	t.Helper()
	set, err := params.Load(append(opts, params.Isolated(), params.With("pool_rdma_size_limit", "0"))...)
	require.NoError(t, err)
	return set
}

func alloc(t *testing.T, p *pool.Pool, size int) ([]byte, pool.Registration) {
	t.Helper()
	buf, r, err := p.Alloc(size, 0, pool.ReadWrite, 0)
	require.NoError(t, err)
	return buf, r
}

func openChecked(t *testing.T, name string, opts ...params.Option) *pool.Pool {
	t.Helper()
	p, err := pool.Open(isolated(t, append(opts, debugOn)...), pool.WithComponent(name), pool.WithRegistrar(noPins{}))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, p.Close()) })
	return p
}

func eachChecked(t *testing.T, test func(*testing.T, *pool.Pool)) {
	for _, name := range checkedPools {
		t.Run(name, func(t *testing.T) { test(t, openChecked(t, name)) })
	}
}

var loaded byte

// faults reports whether reading *b raises a memory fault.
func faults(b *byte) (faulted bool) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() { _, faulted = recover().(interface{ Addr() uintptr }) }()
	loaded = *b
	return false
}

func TestDebugFreedMemoryFaults(t *testing.T) {
	eachChecked(t, func(t *testing.T, p *pool.Pool) {
		for _, size := range []int{1, 100, os.Getpagesize(), 1<<20 + 1} {
			buf, _ := alloc(t, p, size)
			neighbour, _ := alloc(t, p, size)
			require.Equal(t, size, cap(buf))
			require.False(t, faults(&buf[0]))
			require.NoError(t, p.Free(buf))

			later, _ := alloc(t, p, size)
			require.True(t, faults(&buf[0]))
			require.True(t, faults(&buf[size-1]))
			require.False(t, faults(&neighbour[0]))
			require.ErrorIs(t, p.Free(buf), pool.ErrNotAllocated)
			require.NoError(t, p.Free(neighbour))
			require.NoError(t, p.Free(later))
		}
	})
}

func TestDebugReallocProtectsTheOldBuffer(t *testing.T) {
	eachChecked(t, func(t *testing.T, p *pool.Pool) {
		old, _ := alloc(t, p, 5)
		copy(old, "hello")
		buf, _, err := p.Realloc(old, 6)
		require.NoError(t, err)
		require.Equal(t, "hello\x00", string(buf))
		require.True(t, faults(&old[0]))
		require.NoError(t, p.Free(buf))
	})
}

func TestDebugFreeReturnsThePages(t *testing.T) {
	eachChecked(t, func(t *testing.T, p *pool.Pool) {
		const pages = 16
		buf, _ := alloc(t, p, pages*os.Getpagesize())
		resident := func() (n int) {
			var vec [pages]byte
			_, _, errno := unix.Syscall(unix.SYS_MINCORE,
				uintptr(unsafe.Pointer(&buf[0])), uintptr(len(buf)), uintptr(unsafe.Pointer(&vec)))
			require.Zero(t, errno)
			for _, state := range vec {
				n += int(state & 1)
			}
			return n
		}
		for i := range buf {
			buf[i] = 1
		}
		require.Equal(t, pages, resident())
		require.NoError(t, p.Free(buf))
		require.Zero(t, resident())
	})
}

func TestDebugQuarantineIsBounded(t *testing.T) {
	for name, c := range map[string]struct{ size, held int }{
		"by count": {64, 1024},
		"by bytes": {256 << 20, 4},
	} {
		t.Run(name, func(t *testing.T) {
			p := openChecked(t, "shared", params.With("pool_shared_size_limit", "4g"))
			seen := map[*byte]bool{}
			for i := range c.held + 10 {
				buf, _ := alloc(t, p, c.size)
				require.Equal(t, i > c.held, seen[&buf[0]], "whether allocation %d reuses an address", i)
				require.Zero(t, buf[0])
				buf[0], seen[&buf[0]] = 1, true
				require.NoError(t, p.Free(buf))
			}
		})
	}
}

func TestDebugQuarantineYieldsToALimit(t *testing.T) {
	p := openChecked(t, "shared", params.With("pool_shared_size_limit", "1m"))
	for range 4 {
		buf, _ := alloc(t, p, 1<<20)
		_, _, err := p.Alloc(1, 0, pool.Read, 0)
		require.ErrorIs(t, err, pool.ErrNoResources)
		require.NoError(t, p.Free(buf))
	}
}

func forgetToFree(t *testing.T, p *pool.Pool, size int) []byte {
	buf, _ := alloc(t, p, size)
	return buf
}

func TestDebugCloseReportsAllocations(t *testing.T) {
	eachChecked(t, func(t *testing.T, p *pool.Pool) {
		require.NoError(t, p.Free(forgetToFree(t, p, 1)))
		require.NoError(t, p.Leaks())
		var want []string
		for size := range 3 {
			want = append(want, fmt.Sprintf("allocation of %d bytes at %p", 10+size, forgetToFree(t, p, 10+size)))
		}
		require.ErrorIs(t, p.Leaks(), pool.ErrLeaked)
		err := p.Close()
		require.ErrorIs(t, err, pool.ErrLeaked)
		require.ErrorContains(t, err, "allocations: 3, registrations: 0")
		require.ErrorContains(t, err, strings.Join(want, "\n"))
		require.ErrorContains(t, err, "debug_linux_test.go:")
		require.Equal(t, 1, strings.Count(err.Error(), "forgetToFree"))
		require.NoError(t, p.Leaks())
	})
}

func TestLeaksAreSilentWithoutDebug(t *testing.T) {
	p, err := pool.Open(isolated(t), pool.WithComponent("shared"))
	require.NoError(t, err)
	forgetToFree(t, p, 1)
	require.NoError(t, p.Leaks())
	require.NoError(t, p.Close())
}

func TestDebugFreeUnpinsAndInvalidates(t *testing.T) {
	p, err := pool.Open(isolated(t, debugOn), pool.WithComponent("rdma")) // with mlock
	require.NoError(t, err)
	buf, _ := alloc(t, p, 100)
	require.EqualValues(t, os.Getpagesize(), p.Stats().PinnedBytes)
	require.NoError(t, p.Free(buf))
	require.Zero(t, p.Stats().PinnedBytes)
	require.True(t, faults(&buf[0]))
	_, found := p.Find(buf, pool.Read)
	require.False(t, found)
	_, err = p.Register(buf[10:], pool.Read, 0)
	require.ErrorIs(t, err, pool.ErrNotAllocated)
	require.NoError(t, p.Close())
}

func forgetToDeregister(t *testing.T, p *pool.Pool, buf []byte) pool.Registration {
	r, err := p.Register(buf, pool.Read, 0)
	require.NoError(t, err)
	return r
}

func TestDebugFreeNamesWhoStillHoldsTheBuffer(t *testing.T) {
	p := openChecked(t, "rdma")
	buf, _ := alloc(t, p, 100)
	r := forgetToDeregister(t, p, buf[10:])
	err := p.Free(buf)
	require.ErrorIs(t, err, pool.ErrBusy)
	require.ErrorContains(t, err, "forgetToDeregister")
	require.True(t, faults(&buf[0]))
	require.NoError(t, p.Deregister(r))
	require.Zero(t, p.Stats().PinnedBytes)
}

func TestDebugCloseReportsRegistrations(t *testing.T) {
	p := openChecked(t, "rdma")
	buf := make([]byte, 100)
	idle := forgetToDeregister(t, p, buf)
	require.NoError(t, p.Deregister(idle))
	require.NoError(t, p.Leaks(), "an idle entry is no leak")
	forgetToDeregister(t, p, buf[:7])
	require.ErrorIs(t, p.Deregister(idle), pool.ErrNotRegistered)
	_, found := p.Find(buf[:9], pool.Read)
	require.True(t, found)

	err := p.Close()
	require.ErrorIs(t, err, pool.ErrLeaked)
	for _, want := range []string{
		"allocations: 0, registrations: 2", "registration of 7 bytes", "forgetToDeregister",
		"registration of 9 bytes", "(*Pool).Find",
	} {
		require.ErrorContains(t, err, want)
	}
	require.Zero(t, p.Stats().PinnedBytes)
}

func TestDebugFromManyGoroutines(t *testing.T) {
	eachChecked(t, func(t *testing.T, p *pool.Pool) {
		var workers sync.WaitGroup
		for range 4 {
			workers.Go(func() {
				for range 400 { // together, more than the quarantine holds
					buf, _, err := p.Alloc(100, 0, pool.ReadWrite, 0)
					if !assert.NoError(t, err) {
						return
					}
					assert.Zero(t, buf[99])
					buf[99] = 1
					if r, found := p.Find(buf, pool.Read); found {
						assert.NoError(t, p.Deregister(r))
					}
					assert.NoError(t, p.Free(buf))
				}
			})
		}
		workers.Wait()
	})
}
