package pooltest

import (
	"runtime/debug"
	"strings"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/testsuite/conformance"
	"github.com/gomca/gomca/testsuite/internal/suite"
)

// A registration is stale once its pages have left their address. A device that used it would
// reach other memory than the program does.

// A pool may keep freed pages, and then their registration too. It may also give them up much
// later. So after each call the case asks the kernel what has become of all that it has freed.
func freedPagesAreNeverHit(f *fixture) {
	freed, stale := map[*pin][]byte{}, map[*pin]bool{}
	inspect := func() {
		for old, buf := range freed {
			stale[old] = stale[old] || spanOf(buf).givenUp()
			if !stale[old] {
				continue
			}
			if r, ok := f.pool.Find(buf, pool.Read); ok {
				require.False(f, pinOf(r) == old, "Find returned a stale registration of %d freed bytes", len(buf))
				f.deregister(r)
			}
		}
	}
	for range 4 {
		for _, size := range []int{page, 4 * page, 1 << 20} {
			buf, r, err := f.pool.Alloc(size, page, pool.ReadWrite, 0)
			require.NoError(f, err)
			require.NoError(f, serves(r, buf, pool.ReadWrite))
			inspect()
			require.False(f, stale[pinOf(r)], "Alloc returned a stale registration")
			fill(buf, 1)
			f.free(buf)
			freed[pinOf(r)] = buf
			inspect()
		}
	}
}

// useDefaults drops the pool's own parameters, if it can do without. One of them may be a promise
// that the program calls ReleaseMemory.
func (f *fixture) useDefaults() {
	set, err := suite.LoadParams(f.opts, nil)
	require.NoError(f, err)
	var opts []params.Option
	for name, value := range conformance.Settings(set) {
		if !strings.HasPrefix(name, "pool_"+f.name+"_") {
			opts = append(opts, params.With(name, value))
		}
	}
	if p, err := open(f.name, opts, freeRegistrar{}); err == nil && p.Close() == nil {
		f.opts = opts
		f.pool, f.device = f.openWithDevice()
	}
}

func unmappedPagesAreNeverHit(f *fixture) {
	const protection, flags = unix.PROT_READ | unix.PROT_WRITE, unix.MAP_ANON | unix.MAP_PRIVATE
	f.useDefaults()
	buf, err := unix.Mmap(-1, 0, 4*page, protection, flags)
	require.NoError(f, err)
	f.Cleanup(func() { require.NoError(f, unix.Munmap(buf)) })
	old := f.use(buf, pool.ReadWrite)
	// This is munmap and then mmap of the same address, with no moment between for another thread.
	_, err = unix.MmapPtr(-1, 0, unsafe.Pointer(&buf[0]), uintptr(len(buf)), protection, flags|unix.MAP_FIXED)
	require.NoError(f, err)
	f.neverHit(old, buf, "a stale registration of memory that was unmapped after Deregister")
}

// The runtime gives the pages of a dead object to the kernel, and its address to a later object.
func collectedPagesAreNeverHit(f *fixture) {
	const size = 1 << 20
	f.useDefaults()
	stale := map[*pin]bool{}
	for range 6 {
		buf := make([]byte, size)
		fill(buf, 1)
		used, pages := f.use(buf, pool.ReadWrite), spanOf(buf)
		require.False(f, stale[used], "Register returned a stale registration of memory that had been collected")
		debug.FreeOSMemory()
		stale[used] = pages.givenUp()
	}
}

func releasedPagesAreNeverHit(f *fixture) {
	for _, at := range []int{0, page + 1, 3*page - 1} {
		for _, buf := range f.eachMemory(3) {
			// Two entries overlap the released byte, and neither serves for the other.
			part := f.use(buf[at:at+1], pool.Read)
			whole := f.use(buf, pool.ReadWrite)
			require.NoError(f, f.pool.ReleaseMemory(buf[at:at+1]))
			_, ok := f.pool.Find(buf[at:at+1], pool.Read)
			require.False(f, ok, "Find returned a stale registration")
			f.neverHit(part, buf[at:at+1], "a stale registration")
			f.neverHit(whole, buf, "a stale registration")
		}
	}
}

func releasedBusyEntryLasts(f *fixture) {
	for _, flags := range []pool.Flags{0, pool.Persist} {
		for _, buf := range f.eachMemory(2) {
			r := f.register(buf, pool.ReadWrite, flags)
			require.ErrorIs(f, f.pool.ReleaseMemory(buf[page:]), pool.ErrBusy)
			f.neverHit(pinOf(r), buf[:page], "a stale registration")
			require.NoError(f, serves(r, buf, pool.ReadWrite))
			f.deregister(r)
			require.True(f, pinOf(r).undone.Load(), "a released entry outlived its last release")
		}
	}
}
