package pool_test

import (
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/params"
)

func alloc(t *testing.T, p *pool.Pool, size int) ([]byte, pool.Registration) {
	t.Helper()
	buf, r, err := p.Alloc(size, 0, pool.ReadWrite, 0)
	require.NoError(t, err)
	return buf, r
}

func TestOpenChooses(t *testing.T) {
	registrar := pool.WithRegistrar(&fake{})
	for name, c := range map[string]struct {
		list string
		opts []pool.Option
		want string
	}{
		"by priority":               {"", []pool.Option{registrar}, "fake"},
		"past one that steps aside": {"", nil, "shared"},
		"by the parameter":          {"modest", []pool.Option{registrar}, "modest"},
		"by exclusion":              {"^fake", []pool.Option{registrar}, "shared"},
		"by the option above all":   {"^shared", []pool.Option{pool.WithComponent("shared")}, "shared"},
	} {
		t.Run(name, func(t *testing.T) {
			p, err := pool.Open(isolated(t, params.With("pool", c.list)), c.opts...)
			require.NoError(t, err)
			require.Equal(t, c.want, p.Name())
			require.NoError(t, p.Close())
		})
	}
}

func TestOpenExplainsFailure(t *testing.T) {
	_, err := pool.Open(isolated(t), pool.WithComponent("absent"))
	require.ErrorContains(t, err, "absent")
	require.ErrorContains(t, err, "shared")

	_, err = pool.Open(isolated(t, params.With("pool", "fake")))
	require.ErrorContains(t, err, "no registrar was given")

	d := &fake{}
	_, err = pool.Open(isolated(t, params.With("pool", "broken,modest")), pool.WithRegistrar(d))
	require.ErrorIs(t, err, errInjected, "a real failure must not fall through to the next component")

	_, err = pool.Open(isolated(t), pool.WithComponent("boastful"), pool.WithRegistrar(d))
	require.ErrorContains(t, err, "LocatingDriver")
	require.Equal(t, 1, d.closes)
}

func TestBadArgumentsNeverReachTheDriver(t *testing.T) {
	p, d := openFake(t, "fake")
	for _, c := range []struct {
		size, align int
		access      pool.Access
		flags       pool.Flags
		want        string
	}{
		{0, 0, pool.Read, 0, "positive"},
		{-1, 0, pool.Read, 0, "positive"},
		{1, 48, pool.Read, 0, "alignment 48"},
		{1, -64, pool.Read, 0, "alignment -64"},
		{1, 1 << 31, pool.Read, 0, "power of two up to"},
		{1, 0, 0, 0, "access 0"},
		{1, 0, 5, 0, "access 5"},
		{1, 0, pool.Read, 4, "flags 0x4"},
	} {
		_, _, err := p.Alloc(c.size, c.align, c.access, c.flags)
		require.ErrorContains(t, err, c.want)
		require.ErrorContains(t, err, "pool fake")
	}
	buf := make([]byte, 1)
	_, err := p.Register(nil, pool.Read, 0)
	require.ErrorContains(t, err, "empty")
	_, err = p.Register(buf, 0, 0)
	require.ErrorContains(t, err, "access 0")
	_, err = p.Register(buf, pool.Read, 8)
	require.ErrorContains(t, err, "flags 0x8")
	_, ok := p.Find(nil, pool.Read)
	require.False(t, ok)
	_, ok = p.Find(buf, 0)
	require.False(t, ok)
	require.NoError(t, p.ReleaseMemory(nil))
	require.Zero(t, d.live+d.references()+d.released)
}

func TestFreeTakesOnlyTheStartOfALiveAllocation(t *testing.T) {
	p, d := openFake(t, "fake")
	buf, r := alloc(t, p, 100)
	require.Equal(t, 100, cap(buf))
	require.Equal(t, 64, d.align)
	require.Equal(t, "key", r.Handle())
	for _, wrong := range [][]byte{nil, make([]byte, 100), buf[1:], buf[100:]} {
		require.ErrorIs(t, p.Free(wrong), pool.ErrNotAllocated)
		_, _, err := p.Realloc(wrong, 10)
		require.ErrorIs(t, err, pool.ErrNotAllocated)
	}
	require.NoError(t, p.Free(buf[:0]))
	require.ErrorIs(t, p.Free(buf), pool.ErrNotAllocated)
	require.Zero(t, d.live)
	require.Zero(t, d.references())
}

func TestOneOfManyRacingFreesSucceeds(t *testing.T) {
	p, d := openFake(t, "fake")
	for range 100 {
		buf, _ := alloc(t, p, 8)
		var wg sync.WaitGroup
		var successes atomic.Int32
		for range 4 {
			wg.Go(func() {
				if p.Free(buf) == nil {
					successes.Add(1)
				}
			})
		}
		wg.Wait()
		require.EqualValues(t, 1, successes.Load())
	}
	require.Zero(t, d.live)
}

func TestReallocRepeatsTheRequest(t *testing.T) {
	p, d := openFake(t, "fake")
	old, oldReg, err := p.Alloc(3, 256, pool.Write, pool.Persist)
	require.NoError(t, err)
	copy(old, "abc")
	d.align, d.access, d.flags = 0, 0, 0
	buf, r, err := p.Realloc(old[:1], 4)
	require.NoError(t, err)
	require.Equal(t, "abc\x00", string(buf))
	require.Equal(t, 256, d.align)
	require.Equal(t, pool.Write, d.access)
	require.Equal(t, pool.Persist, d.flags)
	require.ErrorIs(t, p.Free(old), pool.ErrNotAllocated)
	require.ErrorIs(t, p.Deregister(oldReg), pool.ErrNotRegistered)
	require.NoError(t, p.Deregister(r))
}

func TestFailedReallocKeepsTheBufferAndLeaksNothing(t *testing.T) {
	for name, spoil := range map[string]func(*fake){
		"allocating":   func(d *fake) { d.failAlloc = errInjected },
		"registering":  func(d *fake) { d.failRegister = errInjected },
		"wrong length": func(d *fake) { d.short = true },
	} {
		t.Run(name, func(t *testing.T) {
			p, d := openFake(t, "fake")
			buf, _ := alloc(t, p, 10)
			spoil(d)
			_, _, err := p.Realloc(buf, 20)
			require.Error(t, err)
			require.Equal(t, 1, d.live)
			require.Equal(t, 1, d.references())
			require.NoError(t, p.Free(buf))
		})
	}
}

func TestFailedFreeStillEndsTheAllocation(t *testing.T) {
	p, d := openFake(t, "fake")
	buf, _ := alloc(t, p, 10)
	d.failFree = errInjected
	require.ErrorIs(t, p.Free(buf), errInjected)
	require.ErrorIs(t, p.Free(buf), pool.ErrNotAllocated)
}

func TestNoCallReleasesAnothersReference(t *testing.T) {
	p, d := openFake(t, "fake")
	other, _ := openFake(t, "fake")
	buf, first := alloc(t, p, 10)
	_, foreign := alloc(t, other, 10) // the same slot and generation
	require.ErrorIs(t, p.Deregister(foreign), pool.ErrNotRegistered)
	require.ErrorIs(t, p.Deregister(pool.Registration{}), pool.ErrNotRegistered)
	require.NoError(t, p.Deregister(first))

	second, ok := p.Find(buf, pool.Read) // takes the slot of the first
	require.True(t, ok)
	require.ErrorIs(t, p.Deregister(first), pool.ErrNotRegistered)
	require.NoError(t, p.Free(buf))
	require.Equal(t, 1, d.references())
	require.EqualValues(t, 1, p.Stats().PinnedBytes)
	require.NoError(t, p.Deregister(second))
}

func TestUndeclaredAbilitiesAreNotUsed(t *testing.T) {
	p, d := openFake(t, "modest")
	require.False(t, p.Can(pool.Registering))
	buf, r := alloc(t, p, 10)
	require.Zero(t, r)
	_, err := p.Register(buf, pool.Read, 0)
	require.ErrorIs(t, err, errors.ErrUnsupported)
	require.ErrorIs(t, p.Deregister(r), pool.ErrNotRegistered)
	_, ok := p.Find(buf, pool.Read)
	require.False(t, ok)
	_, ok = p.Locate(buf)
	require.False(t, ok)
	require.NoError(t, p.ReleaseMemory(buf))
	require.Zero(t, p.Stats())
	require.Zero(t, d.references()+d.released)
}

func TestRegistrarMayCallBack(t *testing.T) {
	p, d := openFake(t, "fake")
	old, _ := alloc(t, p, 10)
	d.inRegister = func() {
		require.ErrorIs(t, p.ReleaseMemory(old), pool.ErrBusy)
		require.NoError(t, p.Free(old))
	}
	alloc(t, p, 10)
	require.Equal(t, 1, d.live)
}

func TestUseAfterClose(t *testing.T) {
	p, d := openFake(t, "fake")
	buf, r := alloc(t, p, 10)
	require.NoError(t, p.Close())
	require.NoError(t, p.Close())
	require.Equal(t, 1, d.closes)

	_, _, errAlloc := p.Alloc(1, 0, pool.Read, 0)
	_, _, errRealloc := p.Realloc(buf, 1)
	_, errRegister := p.Register(buf, pool.Read, 0)
	for i, err := range []error{errAlloc, errRealloc, errRegister, p.Free(buf), p.Deregister(r), p.ReleaseMemory(buf)} {
		require.ErrorIs(t, err, pool.ErrClosed, "call %d", i)
	}
	_, ok := p.Find(buf, pool.Read)
	require.False(t, ok)
}

func TestCloseWaitsForAnAllocUnderWay(t *testing.T) {
	p, d := openFake(t, "fake")
	var wg sync.WaitGroup
	d.inAlloc = func() {
		wg.Go(func() { assert.NoError(t, p.Close()) })
		for !errors.Is(p.Free(nil), pool.ErrClosed) {
			runtime.Gosched()
		}
	}
	alloc(t, p, 10) // the driver panics if it was closed first
	wg.Wait()
	require.Equal(t, 1, d.closes)
}

func hit(tb testing.TB, p *pool.Pool, buf []byte) {
	r, err := p.Register(buf, pool.Read, 0)
	if err == nil {
		err = p.Deregister(r)
	}
	if err != nil {
		tb.Fatal(err)
	}
}

func TestRegisterAndDeregisterAllocateNothing(t *testing.T) {
	p, _ := openFake(t, "fake")
	buf := make([]byte, 10)
	require.Zero(t, testing.AllocsPerRun(100, func() { hit(t, p, buf) }))
}

// BenchmarkHit is the floor under any driver: the Pool, a lock and a slot table.
func BenchmarkHit(b *testing.B) {
	p, _ := openFake(b, "fake")
	buf := make([]byte, 10)
	for b.Loop() {
		hit(b, p, buf)
	}
}
