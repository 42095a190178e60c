package shared

import (
	"bytes"
	"flag"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/shm"
)

// residentPages is the kernel's count of the pages in d's segments.
func residentPages(t require.TestingT, d *driver) int {
	total := 0
	for _, a := range d.arenas[:d.count.Load()] {
		var st unix.Stat_t
		require.NoError(t, unix.Fstat(a.segment.Fd(), &st))
		total += int(st.Blocks) * 512 / pageSize
	}
	return total
}

// touch fills buf with b, in small pages whatever the machine prefers.
func touch(d *driver, buf []byte, b byte) []byte {
	index, _, _ := d.find(buf)
	_ = unix.Madvise(d.arenas[index].mem, unix.MADV_NOHUGEPAGE) // fails only where there are none
	copy(buf, bytes.Repeat([]byte{b}, len(buf)))
	return buf
}

func holds(buf []byte, b byte) bool { return bytes.Count(buf, []byte{b}) == len(buf) }

func TestPagesCostOnlyWhileTouchedAndAllocated(t *testing.T) {
	d := closing(t, newDriver(0))
	buf := mustAlloc(t, d, 100*pageSize+1)
	require.Zero(t, residentPages(t, d))
	touch(d, buf, 1)
	require.Equal(t, 101, residentPages(t, d))
	require.NoError(t, d.Free(buf))
	require.Zero(t, residentPages(t, d))
}

func TestAPageGoesWithItsLastSmallAllocation(t *testing.T) {
	d := closing(t, newDriver(0))
	var bufs [][]byte
	for range pageSize / cacheLine {
		bufs = append(bufs, touch(d, mustAlloc(t, d, 1), 1))
	}
	for _, buf := range bufs {
		require.Equal(t, 1, residentPages(t, d))
		require.NoError(t, d.Free(buf))
	}
	require.Zero(t, residentPages(t, d))
}

func TestLockedPagesAreZeroedAllTheSame(t *testing.T) {
	d := closing(t, newDriver(0))
	buf := touch(d, mustAlloc(t, d, 2*pageSize), 1)
	if err := unix.Mlock(buf[pageSize:]); err != nil {
		require.Empty(t, os.Getenv("CI_REQUIRE_ALL"), "mlock: %v", err)
		t.Skipf("mlock: %v", err)
	}
	require.NoError(t, d.Free(buf))
	again := mustAlloc(t, d, len(buf))
	require.Equal(t, address(buf), address(again))
	require.True(t, holds(again, 0))
}

// held counts this process's descriptors and mappings of pool segments.
func held(t *testing.T) (descriptors, mappings int) {
	const name = "memfd:gomca-pool"
	entries, err := os.ReadDir("/proc/self/fd")
	require.NoError(t, err)
	for _, e := range entries {
		if target, _ := os.Readlink("/proc/self/fd/" + e.Name()); strings.Contains(target, name) {
			descriptors++
		}
	}
	maps, err := os.ReadFile("/proc/self/maps")
	require.NoError(t, err)
	return descriptors, bytes.Count(maps, []byte(name))
}

func TestSegmentIsHeldFromFirstAllocUntilClose(t *testing.T) {
	expect := func(n int) {
		t.Helper()
		descriptors, mappings := held(t)
		require.Equal(t, n, descriptors)
		require.Equal(t, n, mappings)
	}
	p := openPool(t)
	expect(0)
	for range 1000 {
		buf, _, err := p.Alloc(1<<20, 0, pool.ReadWrite, 0)
		require.NoError(t, err)
		require.NoError(t, p.Free(buf))
	}
	expect(1)
	require.NoError(t, p.Close())
	expect(0)
}

func TestLargestAllocation(t *testing.T) {
	d := closing(t, newDriver(math.MaxInt))
	_, err := d.Alloc(maxSegment+1, cacheLine)
	require.ErrorIs(t, err, pool.ErrNoResources)
	buf, err := d.Alloc(maxSegment, cacheLine)
	if tooLarge(err) {
		require.Empty(t, os.Getenv("CI_REQUIRE_ALL"), "%v", err)
		t.Skipf("no room for a mapping of 1 TiB: %v", err)
	}
	require.NoError(t, err)
	loc, ok := d.Locate(buf[maxSegment-1:])
	require.True(t, ok)
	require.Equal(t, maxSegment-1, loc.Offset)
	require.NoError(t, d.Free(buf))
}

func TestFileSizeLimitMakesSmallSegmentsUntilTheyRunOut(t *testing.T) {
	const limit = 1 << 20
	d := closing(t, newDriver(math.MaxInt))
	d.newSegment = func(name string, size int) (*shm.Segment, error) {
		if size > limit {
			return nil, unix.EFBIG
		}
		return shm.NewSegment(name, size)
	}
	_, err := d.Alloc(limit+1, cacheLine)
	require.ErrorIs(t, err, unix.EFBIG)
	var last []byte
	for range pool.MaxSegments {
		last = mustAlloc(t, d, limit)
	}
	_, err = d.Alloc(1, cacheLine)
	require.ErrorIs(t, err, pool.ErrNoResources)
	require.ErrorContains(t, err, "64 segments")
	require.NoError(t, d.Free(last))
	mustAlloc(t, d, 1)
}

// A model is the live allocations, from which all else follows.
type model struct {
	d    *driver
	live []block
}

type block struct {
	buf  []byte
	mark byte
}

func (m *model) alloc(t *rapid.T) {
	size := rapid.OneOf(rapid.IntRange(1, 200), rapid.IntRange(1, pageSize),
		rapid.IntRange(pageSize-65, pageSize+1), rapid.IntRange(pageSize, 12*pageSize)).Draw(t, "size")
	align := cacheLine << rapid.SampledFrom([]int{0, 0, 0, 1, 4, 6, 9, 15}).Draw(t, "shift")
	buf, err := m.d.Alloc(size, align)
	require.NoError(t, err)
	require.Zero(t, address(buf)%uintptr(align))
	require.True(t, holds(buf, 0), "new memory is not zeroed")
	mark := rapid.ByteRange(1, 255).Draw(t, "mark")
	m.live = append(m.live, block{touch(m.d, buf, mark), mark})
}

func (m *model) free(t *rapid.T) {
	if len(m.live) == 0 {
		t.Skip("nothing to free")
	}
	i := rapid.IntRange(0, len(m.live)-1).Draw(t, "victim")
	require.NoError(t, m.d.Free(m.live[i].buf))
	m.live = slices.Delete(m.live, i, i+1)
}

func (m *model) check(t *rapid.T) {
	users := map[int]int{} // by page number
	for _, b := range m.live {
		require.True(t, holds(b.buf, b.mark), "a live allocation changed")
		start := int(address(b.buf))
		for page := start / pageSize; page*pageSize < start+len(b.buf); page++ {
			users[page]++
		}
	}
	for _, b := range m.live {
		if start := int(address(b.buf)); len(b.buf) >= pageSize {
			require.Zero(t, start%pageSize)
			require.Equal(t, 1, users[(start+len(b.buf)-1)/pageSize], "a large allocation shares its last page")
		}
	}
	require.Equal(t, len(users), residentPages(t, m.d), "pages that the kernel holds")
}

func TestAgreesWithModelAndKernel(t *testing.T) {
	if seed := flag.Lookup("rapid.seed"); seed.Value.String() == "0" {
		require.NoError(t, seed.Value.Set("1"))
	}
	rapid.Check(t, func(t *rapid.T) {
		m := &model{d: newDriver(math.MaxInt)}
		defer func() { require.NoError(t, m.d.Close()) }()
		m.d.nextSize = rapid.SampledFrom([]int{segmentUnit, firstSegment}).Draw(t, "first segment")
		t.Repeat(map[string]func(*rapid.T){"alloc": m.alloc, "alloc more": m.alloc, "free": m.free, "": m.check})
		for len(m.live) > 0 {
			m.free(t)
			m.check(t)
		}
		require.Zero(t, m.d.used)
		for _, a := range m.d.arenas[:m.d.count.Load()] {
			require.Len(t, a.free.byStart, 1)
			require.Equal(t, len(a.mem), a.free.byStart[0].end)
		}
	})
}
