package attach

import (
	"encoding/binary"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	_ "github.com/gomca/gomca/components/cache/vb"
	"github.com/gomca/gomca/framework/cache"
	"github.com/gomca/gomca/framework/shm"
	"github.com/gomca/gomca/params"
)

// Tests measure in units of the alignment, which is at least a page everywhere.
const (
	logUnit = 16
	unit    = 1 << logUnit
)

var segmentCount atomic.Int64

// A peer is a segment in which the first word of unit i holds i.
type peer struct {
	*shm.Segment
	name string
}

// newPeer also checks that no mapping of the segment outlives the test.
func newPeer(t testing.TB, size int) peer {
	t.Helper()
	name := fmt.Sprintf("attach-%d-test", segmentCount.Add(1))
	seg, err := shm.NewSegment(name, size)
	require.NoError(t, err)
	mem, err := seg.Map(0, min(size, 64*unit), true)
	require.NoError(t, err)
	for at := 0; at < len(mem); at += unit {
		binary.NativeEndian.PutUint32(mem[at:], uint32(at/unit))
	}
	require.NoError(t, shm.Unmap(mem))
	p := peer{seg, name}
	t.Cleanup(func() {
		require.Empty(t, p.mapped(t), "leaked mappings")
		require.NoError(t, seg.Close())
	})
	return p
}

// mapped lists the units that the kernel has mapped, sorted, one for each mapping
// of them: "r3" if read-only and "w3" if writable. Counting units keeps the list
// the same when the kernel joins neighbouring mappings.
func (p peer) mapped(t testing.TB) (units []string) {
	t.Helper()
	maps, err := os.ReadFile("/proc/self/maps")
	require.NoError(t, err)
	for line := range strings.Lines(string(maps)) {
		if !strings.Contains(line, p.name) {
			continue
		}
		var start, end, offset int
		var perms string
		_, err := fmt.Sscanf(line, "%x-%x %s %x", &start, &end, &perms, &offset)
		require.NoError(t, err)
		for at := offset; at < offset+end-start; at += unit {
			units = append(units, fmt.Sprint(map[string]string{"r--s": "r", "rw-s": "w"}[perms], at/unit))
		}
	}
	slices.Sort(units)
	return units
}

func (p peer) requireMapped(t testing.TB, want string) {
	t.Helper()
	require.Equal(t, want, strings.Join(p.mapped(t), " "))
}

// hold acquires units from to to of p as segment 0, read-only.
func (p peer) hold(t testing.TB, c *Cache, from, to int) (*Mapping, []byte) {
	t.Helper()
	m, mem, err := c.Acquire(p.Segment, 0, from*unit, (to-from)*unit, false)
	require.NoError(t, err)
	require.Equal(t, from, label(mem))
	require.Equal(t, to-1, label(mem[len(mem)-unit:]))
	return m, mem
}

// touch is hold, then Release.
func (p peer) touch(t testing.TB, c *Cache, from, to int) {
	t.Helper()
	m, _ := p.hold(t, c, from, to)
	m.Release()
}

func label(mem []byte) int { return int(binary.NativeEndian.Uint32(mem)) }

func openIndex(t testing.TB, name string) *cache.Cache {
	t.Helper()
	set, err := params.Load(params.Isolated())
	require.NoError(t, err)
	index, err := cache.Open(set, name)
	require.NoError(t, err)
	return index
}

// newCache must follow newPeer, so that it is closed before the check for leaks.
func newCache(t testing.TB, index *cache.Cache, maxCount, maxUnits int) *Cache {
	t.Helper()
	c := New(Config{OpenIndex: opened(index), LogAlign: logUnit, MaxCount: maxCount, MaxBytes: maxUnits * unit})
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	return c
}

func opened(index *cache.Cache) func() (*cache.Cache, error) {
	return func() (*cache.Cache, error) { return index, nil }
}
