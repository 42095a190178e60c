package pooltest

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/shm"
)

var locating = []behaviour{
	{"LocationMapsTheSameBytes", pool.Locating, locationMapsTheSameBytes},
	{"PartsOfAnAllocationAreLocated", pool.Locating, partsOfAnAllocationAreLocated},
	{"ForeignMemoryIsNotLocated", pool.Locating, foreignMemoryIsNotLocated},
	{"SegmentsKeepTheirIndex", pool.Locating, segmentsKeepTheirIndex},
	{"LocateAllocatesNothing", pool.Locating, locateAllocatesNothing},
	{"LocateIsSteadyWhileOthersAllocate", pool.Locating, locateIsSteadyWhileOthersAllocate},
	{"ViewsOutliveClose", pool.Locating, viewsOutliveClose},
}

func (f *fixture) locate(buf []byte) pool.Location {
	loc, ok := f.pool.Locate(buf)
	require.True(f, ok, "%d bytes of the pool's own memory were not located", len(buf))
	require.NotNil(f, loc.Segment)
	require.True(f, 0 <= loc.Index && loc.Index < pool.MaxSegments, "segment index %d", loc.Index)
	require.True(f, 0 <= loc.Offset && loc.Offset+len(buf) <= loc.Segment.Size(),
		"%d bytes at offset %d in a segment of %d", len(buf), loc.Offset, loc.Segment.Size())
	return loc
}

// view maps buf as a peer would, from a descriptor of its own.
func (f *fixture) view(buf []byte) []byte {
	loc := f.locate(buf)
	fd, err := unix.FcntlInt(uintptr(loc.Segment.Fd()), unix.F_DUPFD_CLOEXEC, 0)
	require.NoError(f, err)
	segment, err := shm.OpenSegment(fd)
	require.NoError(f, err)
	defer segment.Close()
	skip := loc.Offset % page
	mem, err := segment.Map(loc.Offset-skip, skip+len(buf), true)
	require.NoError(f, err)
	f.Cleanup(func() { require.NoError(f, shm.Unmap(mem)) })
	return mem[skip:]
}

func locationMapsTheSameBytes(f *fixture) {
	for i, size := range sizes {
		buf := f.allocFilled(size, mark(i))
		view := f.view(buf)
		require.NoError(f, holds(view, mark(i)), "the peer's view of the owner's bytes")
		fill(view, 0xf0)
		require.NoError(f, holds(buf, 0xf0), "the owner's view of the peer's bytes")
	}
}

func partsOfAnAllocationAreLocated(f *fixture) {
	buf := f.alloc(3*page, 0)
	whole := f.locate(buf)
	for _, part := range [][2]int{{0, 1}, {1, 100}, {page - 1, page + 1}, {len(buf) - 1, len(buf)}} {
		want := whole
		want.Offset += part[0]
		require.Equal(f, want, f.locate(buf[part[0]:part[1]]), "bytes %d to %d", part[0], part[1])
	}
}

func foreignMemoryIsNotLocated(f *fixture) {
	mapped, err := unix.Mmap(-1, 0, page, unix.PROT_READ, unix.MAP_ANON|unix.MAP_PRIVATE)
	require.NoError(f, err)
	f.Cleanup(func() { require.NoError(f, unix.Munmap(mapped)) })
	others, _, err := f.open().Alloc(page, 0, pool.ReadWrite, 0)
	require.NoError(f, err)

	for _, when := range []string{"before", "after"} {
		for what, buf := range map[string][]byte{"the Go heap": make([]byte, page), "a private mapping": mapped, "another pool": others} {
			_, ok := f.pool.Locate(buf)
			require.False(f, ok, "memory of %s was located %s the first Alloc", what, when)
		}
		f.alloc(page, 0)
	}
}

func segmentsKeepTheirIndex(f *fixture) {
	segments := map[int]pool.Segment{}
	indexes := map[pool.Segment]int{}
	// More allocations than a pool may have segments, twice over.
	for range 2 {
		var bufs [][]byte
		for range 2 * pool.MaxSegments {
			buf := f.alloc(100<<10, 0)
			bufs = append(bufs, buf)
			loc := f.locate(buf)
			if _, seen := indexes[loc.Segment]; !seen {
				require.Nil(f, segments[loc.Index], "two segments have index %d", loc.Index)
				segments[loc.Index], indexes[loc.Segment] = loc.Segment, loc.Index
			}
			require.Equal(f, indexes[loc.Segment], loc.Index, "a segment changed its index")
		}
		for _, buf := range bufs {
			f.free(buf)
		}
	}
	for index, segment := range segments {
		require.GreaterOrEqual(f, segment.Fd(), 0, "segment %d was closed before its pool", index)
	}
}

func locateAllocatesNothing(f *fixture) {
	own, foreign := f.alloc(page, 0), make([]byte, page)
	require.Zero(f, testing.AllocsPerRun(1000, func() {
		f.pool.Locate(own)
		f.pool.Locate(foreign)
	}), "heap allocations per Locate")
}

func locateIsSteadyWhileOthersAllocate(f *fixture) {
	buf := f.alloc(100, 0)
	want := f.locate(buf)
	done := make(chan struct{})
	var wg sync.WaitGroup
	defer wg.Wait()
	defer close(done)
	wg.Go(func() {
		for {
			if got, ok := f.pool.Locate(buf); !ok || got != want {
				f.Errorf("the location changed from %+v to %+v (found: %t)", want, got, ok)
				return
			}
			select {
			case <-done:
				return
			default:
			}
		}
	})
	for size := 1; size <= 4<<20; size *= 2 {
		f.locate(f.alloc(size, 0))
		f.free(f.alloc(size, 0))
	}
}

func viewsOutliveClose(f *fixture) {
	var views [][]byte
	for i, size := range sizes {
		views = append(views, f.view(f.allocFilled(size, mark(i))))
	}
	require.NoError(f, closePool(f.pool))
	for i, view := range views {
		require.NoError(f, holds(view, mark(i)), "a peer's view after Close")
	}
}
