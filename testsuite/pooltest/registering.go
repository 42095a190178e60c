package pooltest

import (
	"errors"
	"math/rand/v2"
	"runtime"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/testsuite/internal/suite"
)

// These cases assume no policy. Where one needs a hit it holds a Persist entry,
// and where it needs an unpinning it releases a Bypass one.
var registering = []behaviour{
	{"RegistrationCoversTheBuffer", pool.Registering, registrationCoversTheBuffer},
	{"HitHasEnoughAccess", pool.Registering, hitHasEnoughAccess},
	{"FindTakesAReferenceAndNeverPins", pool.Registering, findTakesAReferenceAndNeverPins},
	{"BypassStaysOutOfTheCache", pool.Registering, bypassStaysOutOfTheCache},
	{"PersistIsSharedAndNeverIdle", pool.Registering, persistIsSharedAndNeverIdle},
	{"CountersFollowTheCalls", pool.Registering, countersFollowTheCalls},
	{"ReferencesAreCountedPastSixteenBits", pool.Registering, manyReferences},
	{"FreedPagesAreNeverHit", pool.Registering, freedPagesAreNeverHit},
	{"UnmappedForeignPagesAreNeverHit", pool.Registering, unmappedPagesAreNeverHit},
	{"CollectedPagesAreNeverHit", pool.Registering, collectedPagesAreNeverHit},
	{"ReleasedPagesAreNeverHit", pool.Registering, releasedPagesAreNeverHit},
	{"ReleasedBusyEntryLastsUntilItsLastRelease", pool.Registering, releasedBusyEntryLasts},
	{"ReleaseMemoryNeverCallsTheRegistrar", pool.Registering, releaseMemoryNeverCallsTheRegistrar},
	{"ReleaseMemoryWorksInsideTheRegistrar", pool.Registering, releaseMemoryWorksInsideTheRegistrar},
	{"HitsDoNotWaitForTheRegistrar", pool.Registering, hitsDoNotWaitForTheRegistrar},
	{"RegistrarIsCalledOneAtATime", pool.Registering, registrarIsCalledOneAtATime},
	{"IdleEntriesMakeRoom", pool.Registering, idleEntriesMakeRoom},
	{"BusyEntriesAreNeverEvicted", pool.Registering, busyEntriesAreNeverEvicted},
	{"RegistrarFailureIsReportedHarmlessly", pool.Registering, registrarFailureIsReportedHarmlessly},
	{"SecondDeregisterReleasesNothing", pool.Registering, secondDeregisterReleasesNothing},
	{"ConcurrentCallersKeepTheirPins", pool.Registering, concurrentCallersKeepTheirPins},
	{"CloseUnpinsEverything", pool.Registering, closeUnpinsEverything},
}

var accesses = []pool.Access{pool.Read, pool.Write, pool.ReadWrite}

// pages returns n whole pages of the Go heap that live as long as the case.
func (f *fixture) pages(n int) []byte {
	mem := make([]byte, (n+1)*page)
	f.Cleanup(func() { runtime.KeepAlive(mem) })
	return mem[-address(mem)&uintptr(page-1):][:n*page]
}

// ownPages returns n whole pages of the pool's memory, with no reference held.
func (f *fixture) ownPages(n int) []byte {
	buf, r, err := f.pool.Alloc(n*page, page, pool.Read, pool.Bypass)
	require.NoError(f, err)
	f.deregister(r)
	return buf
}

// eachMemory returns n pages of each kind, since a pool may cache only one.
func (f *fixture) eachMemory(n int) [][]byte { return [][]byte{f.pages(n), f.ownPages(n)} }

func (f *fixture) register(buf []byte, access pool.Access, flags pool.Flags) pool.Registration {
	r, err := f.pool.Register(buf, access, flags)
	require.NoError(f, err)
	require.NoError(f, serves(r, buf, access))
	return r
}

func (f *fixture) deregister(r pool.Registration) { require.NoError(f, f.pool.Deregister(r)) }

// use registers and deregisters buf, which leaves an idle entry if the pool
// keeps any.
func (f *fixture) use(buf []byte, access pool.Access) *pin {
	r := f.register(buf, access, 0)
	f.deregister(r)
	return pinOf(r)
}

// neverHit fails if Find or Register returns old for buf.
func (f *fixture) neverHit(old *pin, buf []byte, why string) {
	if r, ok := f.pool.Find(buf, pool.Read); ok {
		require.False(f, pinOf(r) == old, "Find returned %s", why)
		f.deregister(r)
	}
	require.False(f, f.use(buf, pool.Read) == old, "Register returned %s", why)
}

func pinOf(r pool.Registration) *pin {
	p, _ := r.Handle().(*pin)
	return p
}

func registrationCoversTheBuffer(f *fixture) {
	for _, mem := range f.eachMemory(4) {
		// Each range overlaps entries that are still held, and most reach past them.
		for _, span := range [][2]int{{page, page + 1}, {page, 2 * page}, {page, 2*page + 1}, {page - 1, page + 1}, {3*page - 1, 3*page + 1}, {0, 4 * page}} {
			f.register(mem[span[0]:span[1]], pool.ReadWrite, 0)
		}
	}
	for _, size := range sizes {
		buf, r, err := f.pool.Alloc(size, 0, pool.Write, 0)
		require.NoError(f, err)
		require.NoError(f, serves(r, buf, pool.Write))
	}
}

func hitHasEnoughAccess(f *fixture) {
	for _, have := range accesses {
		for _, want := range accesses {
			for _, buf := range f.eachMemory(1) {
				first := f.register(buf, have, pool.Persist)
				r, ok := f.pool.Find(buf, want)
				require.True(f, ok || have&want != want, "an entry for %v was not found for %v", have, want)
				if ok {
					require.NoError(f, serves(r, buf, want))
					f.deregister(r)
				}
				f.use(buf, want)
				f.deregister(first)
			}
			for _, buf := range f.eachMemory(1) {
				f.use(buf, have)
				f.use(buf, want)
			}
		}
	}
}

func findTakesAReferenceAndNeverPins(f *fixture) {
	buf, unknown := f.pages(2), f.pages(1)
	first := f.register(buf, pool.ReadWrite, pool.Persist)
	calls := f.device.calls.Load()
	_, ok := f.pool.Find(unknown, pool.Read)
	require.False(f, ok, "found memory that was never registered")
	found, ok := f.pool.Find(buf[page+1:], pool.Read)
	require.True(f, ok, "part of a registered buffer was not found")
	require.Equal(f, calls, f.device.calls.Load(), "calls of the registrar")
	f.deregister(first)
	require.NoError(f, serves(found, buf[page+1:], pool.Read))
	f.deregister(found)
}

func bypassStaysOutOfTheCache(f *fixture) {
	buf := f.pages(1)
	alone := f.register(buf, pool.ReadWrite, pool.Bypass)
	f.neverHit(pinOf(alone), buf, "a Bypass registration")
	cached := f.register(buf, pool.ReadWrite, pool.Persist)
	second := f.register(buf, pool.ReadWrite, pool.Bypass)
	require.False(f, pinOf(second) == pinOf(cached) || pinOf(second) == pinOf(alone), "Bypass did not pin afresh")
	f.deregister(alone)
	require.True(f, pinOf(alone).undone.Load(), "a Bypass registration stayed pinned")
}

func persistIsSharedAndNeverIdle(f *fixture) {
	for _, buf := range f.eachMemory(2) {
		first := f.register(buf, pool.ReadWrite, pool.Persist)
		second := f.register(buf[1:page], pool.Read, 0)
		require.True(f, pinOf(first) == pinOf(second), "a Persist entry was not hit")
		f.deregister(first)
		require.NoError(f, serves(second, buf[1:page], pool.Read))
		f.deregister(second)
		require.True(f, pinOf(first).undone.Load(), "a Persist entry outlived its last release")
	}
}

func countersFollowTheCalls(f *fixture) {
	buf := f.pages(2)
	f.register(buf, pool.ReadWrite, pool.Persist)
	f.register(buf, pool.ReadWrite, pool.Bypass)
	f.register(f.pages(1), pool.Read, 0)
	for range 2 {
		f.use(buf, pool.Read)
	}
	for range 3 {
		f.pool.Find(buf, pool.Read)
	}
	for range 4 {
		f.pool.Find(f.pages(1), pool.Read)
	}
	_, bytes := f.device.pinned()
	require.Equal(f, pool.Stats{Misses: 1, Hits: 2, Found: 3, NotFound: 4, PinnedBytes: bytes}, f.pool.Stats())
}

func manyReferences(f *fixture) {
	buf := f.pages(1)
	first := f.register(buf, pool.Read, pool.Persist)
	var refs []pool.Registration
	for range suite.PastSixteenBits(f.T, 1) {
		r, ok := f.pool.Find(buf, pool.Read)
		require.True(f, ok, "a Persist entry was not found")
		refs = append(refs, r)
	}
	for _, r := range refs {
		f.deregister(r)
	}
	require.NoError(f, serves(first, buf, pool.Read), "after 65,536 other references have come and gone")
}

func releaseMemoryNeverCallsTheRegistrar(f *fixture) {
	for _, buf := range f.eachMemory(2) {
		f.register(buf[:page], pool.Read, 0)
		f.use(buf[page:], pool.Read)
		calls := f.device.calls.Load()
		require.ErrorIs(f, f.pool.ReleaseMemory(buf), pool.ErrBusy)
		require.Equal(f, calls, f.device.calls.Load(), "ReleaseMemory called the registrar")
	}
}

// insideRegistrar runs hook within the registrar's Register, then within its
// Deregister. Prepare runs before each.
func (f *fixture) insideRegistrar(prepare func() (hook func())) {
	var r pool.Registration
	buf := f.pages(1)
	for _, call := range []func(){func() { r = f.register(buf, pool.Read, pool.Bypass) }, func() { f.deregister(r) }} {
		hook := prepare()
		ran := make(chan struct{})
		f.device.set(func() { f.device.hook = func() { hook(); close(ran) } })
		call()
		select {
		case <-ran:
		default:
			f.Fatalf("a Bypass registration did not reach the registrar")
		}
	}
}

// A deadlock here is reported by the watchdog.
func releaseMemoryWorksInsideTheRegistrar(f *fixture) {
	var released [][]byte
	f.insideRegistrar(func() func() {
		bufs := f.eachMemory(1)
		for _, buf := range bufs {
			f.use(buf, pool.Read)
		}
		released = append(released, bufs...)
		return func() {
			for _, buf := range bufs {
				assert.NoError(f, f.pool.ReleaseMemory(buf))
			}
		}
	})
	for _, buf := range released {
		_, ok := f.pool.Find(buf, pool.Read)
		require.False(f, ok, "Find returned a stale registration")
	}
}

func hitsDoNotWaitForTheRegistrar(f *fixture) {
	buf := f.pages(1)
	f.register(buf, pool.Read, pool.Persist)
	f.insideRegistrar(func() func() {
		return func() {
			var wg sync.WaitGroup
			wg.Go(func() {
				f.use(buf, pool.Read)
				_, ok := f.pool.Find(buf, pool.Read)
				assert.True(f, ok, "a Persist entry was not found")
			})
			wg.Wait()
		}
	})
}

// The registrar stalls while rivals try to pin and unpin; the device reports any
// that gets in. A correct pool passes however long or short the stall is.
func registrarIsCalledOneAtATime(f *fixture) {
	var rivals sync.WaitGroup
	defer rivals.Wait()
	f.insideRegistrar(func() func() {
		rivals.Wait()
		buf, held := f.pages(1), f.register(f.pages(1), pool.Read, pool.Bypass)
		return func() {
			done := make(chan struct{}, 2)
			rivals.Go(func() { f.register(buf, pool.Read, 0); done <- struct{}{} })
			rivals.Go(func() { f.deregister(held); done <- struct{}{} })
			select {
			case <-done:
			case <-time.After(100 * time.Millisecond):
			}
		}
	})
}

func idleEntriesMakeRoom(f *fixture) {
	f.device.set(func() { f.device.capacity = 3 })
	for range 8 {
		for _, buf := range f.eachMemory(1) {
			f.use(buf, pool.ReadWrite)
		}
	}
}

func busyEntriesAreNeverEvicted(f *fixture) {
	bufs := [][]byte{f.ownPages(1), f.pages(1), f.pages(1), f.pages(1)}
	f.use(bufs[0], pool.Read) // its entry is idle before it is busy
	var held []pool.Registration
	for i, flags := range []pool.Flags{0, 0, pool.Persist, pool.Bypass} {
		held = append(held, f.register(bufs[i], pool.Read, flags))
	}
	f.device.set(func() { f.device.capacity = len(held) })
	extra := f.pages(1)
	_, err := f.pool.Register(extra, pool.Read, 0)
	for i, r := range held {
		require.NoError(f, serves(r, bufs[i], pool.Read))
	}
	require.ErrorIs(f, err, pool.ErrNoResources)
	f.deregister(held[0])
	f.register(extra, pool.Read, 0)
}

func registrarFailureIsReportedHarmlessly(f *fixture) {
	failure := errors.New("the device is unplugged")
	buf := f.pages(1)
	f.device.set(func() { f.device.failure = failure })
	for _, flags := range []pool.Flags{0, pool.Bypass, pool.Persist} {
		_, err := f.pool.Register(buf, pool.Read, flags)
		require.ErrorIs(f, err, failure)
	}
	_, ok := f.pool.Find(buf, pool.Read)
	require.False(f, ok, "found a registration that failed")
	_, bytes := f.device.pinned()
	require.Equal(f, bytes, f.pool.Stats().PinnedBytes)
	f.device.set(func() { f.device.failure = nil })
	f.use(buf, pool.Read)
}

func secondDeregisterReleasesNothing(f *fixture) {
	buf := f.pages(1)
	theirs := f.register(buf, pool.Read, pool.Persist)
	ours := f.register(buf, pool.Read, 0)
	f.deregister(ours)
	err := f.pool.Deregister(ours)
	require.NoError(f, serves(theirs, buf, pool.Read), "after another's second Deregister")
	require.ErrorIs(f, err, pool.ErrNotRegistered)

	// A newer reference may take the place of ours in the driver's table.
	newer := f.register(buf, pool.Read, 0)
	f.deregister(theirs)
	for _, old := range []pool.Registration{ours, theirs} {
		err = f.pool.Deregister(old)
		require.NoError(f, serves(newer, buf, pool.Read), "after another's second Deregister")
		require.ErrorIs(f, err, pool.ErrNotRegistered)
	}
	f.deregister(newer)
}

func concurrentCallersKeepTheirPins(f *fixture) {
	const pages = 8
	memory := f.eachMemory(pages)
	f.device.set(func() { f.device.capacity = 6 })
	var wg sync.WaitGroup
	for caller := range uint64(8) {
		wg.Go(func() {
			random := rand.New(rand.NewPCG(4, caller))
			for range 500 {
				buf := memory[random.IntN(len(memory))][random.IntN((pages-2)*page):][:1+random.IntN(2*page)]
				access := accesses[random.IntN(len(accesses))]
				r, err := f.pool.Register(buf, access, pool.Flags(random.IntN(3)))
				if errors.Is(err, pool.ErrNoResources) {
					continue
				}
				require.NoError(f, err)
				if random.IntN(8) == 0 {
					if err := f.pool.ReleaseMemory(buf); !errors.Is(err, pool.ErrBusy) {
						require.NoError(f, err)
					}
				}
				runtime.Gosched()
				require.NoError(f, serves(r, buf, access))
				f.deregister(r)
			}
		})
	}
	wg.Wait()
}

func closeUnpinsEverything(f *fixture) {
	f.alloc(page, 0)
	for _, mem := range f.eachMemory(6) {
		at := func(i int) []byte { return mem[i*page:][:page] }
		f.register(at(0), pool.Read, 0)
		f.register(at(1), pool.Read, pool.Bypass)
		f.register(at(2), pool.Read, pool.Persist)
		f.use(at(3), pool.Read)
		f.register(at(4), pool.Read, 0)
		f.use(at(5), pool.Read)
		require.ErrorIs(f, f.pool.ReleaseMemory(mem[4*page:]), pool.ErrBusy)
	}
	require.NoError(f, closePool(f.pool))
	count, _ := f.device.pinned()
	require.Zero(f, count, "registrations left pinned by Close")
	require.Zero(f, f.pool.Stats().PinnedBytes)
}
