package shared

import (
	"errors"
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/shm"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/testsuite/pooltest"
)

// The component "private" is this one as it runs where memfds do not exist.
func init() {
	pool.Register(pool.Component{Name: "private", Help: "for tests",
		New: func(pool.Config) (pool.Driver, error) { return withoutMemfds(), nil }})
}

func withoutMemfds() *driver {
	d := newDriver(0)
	d.newSegment = func(string, int) (*shm.Segment, error) { return nil, errors.ErrUnsupported }
	return d
}

func TestConformance(t *testing.T)              { pooltest.Run(t, "shared") }
func TestConformanceWithoutMemfds(t *testing.T) { pooltest.Run(t, "private") }
func BenchmarkShared(b *testing.B)              { pooltest.Benchmark(b, "shared") }

func openPool(t *testing.T, opts ...params.Option) *pool.Pool {
	set, err := params.Load(append(opts, params.Isolated())...)
	require.NoError(t, err)
	p, err := pool.Open(set)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, p.Close()) })
	return p
}

func closing(t *testing.T, d *driver) *driver {
	t.Cleanup(func() { require.NoError(t, d.Close()) })
	return d
}

func mustAlloc(t require.TestingT, d *driver, size int) []byte {
	buf, err := d.Alloc(size, cacheLine)
	require.NoError(t, err)
	return buf
}

func TestPrivateMemoryIsNotLocated(t *testing.T) {
	d := closing(t, withoutMemfds())
	_, ok := d.Locate(mustAlloc(t, d, 100))
	require.False(t, ok)
}

func TestSizeLimitCapsLiveBytes(t *testing.T) {
	p := openPool(t, params.With("pool_shared_size_limit", "1MiB"))
	buf, _, err := p.Alloc(1<<20, 0, pool.ReadWrite, 0)
	require.NoError(t, err)
	_, _, err = p.Alloc(1, 0, pool.ReadWrite, 0)
	require.ErrorIs(t, err, pool.ErrNoResources)
	require.ErrorContains(t, err, "pool_shared_size_limit")
	require.NoError(t, p.Free(buf))
	_, _, err = p.Alloc(1<<20, 0, pool.ReadWrite, 0)
	require.NoError(t, err)
}

func TestMoreThanTheMachineHasIsRefused(t *testing.T) {
	memory, _, err := machineMemory()
	require.NoError(t, err)
	require.Greater(t, memory, 16<<20)
	_, _, err = openPool(t).Alloc(memory+1, 0, pool.ReadWrite, 0)
	require.ErrorIs(t, err, pool.ErrNoResources)
	require.ErrorContains(t, err, fmt.Sprint(min(memory, maxSegment)))
}

func TestSegmentsGrowGeometrically(t *testing.T) {
	d := closing(t, newDriver(math.MaxInt))
	for range 15 {
		mustAlloc(t, d, firstSegment)
	}
	require.EqualValues(t, 4, d.count.Load())
	for i, a := range d.arenas[:4] {
		require.Equal(t, firstSegment<<i, len(a.mem))
	}
}

func TestHolesAreReusedAndCoalesceAmongManyAllocations(t *testing.T) {
	d := closing(t, newDriver(0))
	bufs := make([][]byte, 100_000)
	for i := range bufs {
		bufs[i] = mustAlloc(t, d, 100)
	}
	free := d.arenas[0].free
	for i := 0; i < len(bufs); i += 2 {
		require.NoError(t, d.Free(bufs[i]))
	}
	require.Equal(t, len(bufs)/2+1, len(free.byStart))
	for i := 0; i < len(bufs); i += 2 {
		bufs[i] = mustAlloc(t, d, 100)
	}
	require.Equal(t, 1, len(free.byStart))
	for _, buf := range bufs {
		require.NoError(t, d.Free(buf))
	}
	mustAlloc(t, d, firstSegment)
	require.EqualValues(t, 1, d.count.Load())
}
