package rdma_test

// What the model tests share: drawn settings and buffers, and a scripted registrar.

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"runtime"
	"strconv"
	"sync/atomic"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/params"
)

const regionPages = 8

var (
	modelPage = os.Getpagesize()

	errScriptedFull   = fmt.Errorf("scripted: %w", pool.ErrNoResources)
	errScriptedBroken = errors.New("scripted: the device is broken")

	anyAccess = rapid.SampledFrom([]pool.Access{pool.Read, pool.Write, pool.ReadWrite})
	anyFlags  = rapid.SampledFrom([]pool.Flags{0, 0, 0, 0, 0, pool.Persist, pool.Bypass, pool.Bypass | pool.Persist})
)

// A pageSpan is a half-open range of whole pages.
type pageSpan struct{ start, end uintptr }

func pagesOf(buf []byte) pageSpan {
	addr, mask := uintptr(unsafe.Pointer(unsafe.SliceData(buf))), uintptr(modelPage-1)
	return pageSpan{addr &^ mask, (addr + uintptr(len(buf)) + mask) &^ mask}
}

func (s pageSpan) size() int                { return int(s.end - s.start) }
func (s pageSpan) covers(o pageSpan) bool   { return s.start <= o.start && o.end <= s.end }
func (s pageSpan) overlaps(o pageSpan) bool { return s.start < o.end && o.start < s.end }

// modelSettings are the pool's parameters. A limit of 0 is no limit.
type modelSettings struct {
	Cache                           string
	SizeLimit, MaxEntries           int
	LeavePinned, Manual, PrintStats bool
}

func drawSettings(t *rapid.T, cache string) modelSettings {
	return modelSettings{
		Cache:       cache,
		SizeLimit:   rapid.SampledFrom([]int{0, 1, 3, 6, 10, 16}).Draw(t, "limit in pages") * modelPage,
		MaxEntries:  rapid.SampledFrom([]int{0, 1, 2, 4, 7}).Draw(t, "max_entries"),
		LeavePinned: rapid.SampledFrom([]bool{true, true, true, false}).Draw(t, "leave_pinned"),
		Manual:      rapid.Bool().Draw(t, "foreign=manual"),
	}
}

func (s modelSettings) exceeded(count, bytes int) (entries, size bool) {
	return s.MaxEntries != 0 && count > s.MaxEntries, s.SizeLimit != 0 && bytes > s.SizeLimit
}

func (s modelSettings) open(t *rapid.T, r pool.Registrar) *pool.Pool {
	opts := []params.Option{
		params.Isolated(),
		params.With("pool_rdma_rcache_name", s.Cache),
		params.With("pool_rdma_size_limit", strconv.Itoa(s.SizeLimit)),
		params.With("pool_rdma_max_entries", strconv.Itoa(s.MaxEntries)),
		params.With("pool_rdma_leave_pinned", strconv.FormatBool(s.LeavePinned)),
		params.With("pool_rdma_print_stats", strconv.FormatBool(s.PrintStats)),
	}
	if s.Manual {
		opts = append(opts, params.With("pool_rdma_foreign", "manual"))
	}
	set, err := params.Load(opts...)
	require.NoError(t, err)
	p, err := pool.Open(set, pool.WithComponent("rdma"), pool.WithRegistrar(r))
	require.NoError(t, err)
	return p
}

// callerRegions returns pages of the Go heap and pages mapped behind the pool's
// back. Both last for the whole run.
func callerRegions(t *rapid.T) (heap, mapped []byte) {
	size := regionPages * modelPage
	heap = make([]byte, 2*size)
	mapped, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	require.NoError(t, err)
	t.Cleanup(func() {
		runtime.KeepAlive(heap)
		require.NoError(t, unix.Munmap(mapped))
	})
	return heap[:size], mapped
}

// drawPart picks up to about four pages of mem, with ends on or beside page boundaries.
func drawPart(t *rapid.T, mem []byte) []byte {
	nudge := rapid.SampledFrom([]int{0, 0, 1, -1, 100})
	start := rapid.IntRange(0, (len(mem)-1)/modelPage).Draw(t, "page")*modelPage + nudge.Draw(t, "offset")
	start = min(max(start, 0), len(mem)-1)
	return mem[start:min(start+drawSize(t), len(mem))]
}

func drawSize(t *rapid.T) int {
	return max(1, rapid.IntRange(0, 3).Draw(t, "pages")*modelPage+rapid.IntRange(-1, 1).Draw(t, "bytes"))
}

// A scriptedPin is the handle of a scriptedRegistrar.
type scriptedPin struct {
	pageSpan
	access pool.Access
	made   int64 // by the registrar's clock
	undone atomic.Int32
}

// A registrarCall is a Register, whose pin is void if it failed, or a Deregister.
type registrarCall struct {
	pin  *scriptedPin
	undo bool
	err  error
}

// A scriptedRegistrar fails as it is told to, and records its calls. It has no
// lock, so the race detector sees calls that the pool does not order.
type scriptedRegistrar struct {
	script    []error // the results of the next calls of Register
	undoFails bool
	calls     []registrarCall
	inside    func() // runs within every call, if not nil
	clock     atomic.Int64
}

func (r *scriptedRegistrar) Register(addr, length uintptr, access pool.Access) (any, error) {
	call := registrarCall{pin: &scriptedPin{pageSpan: pageSpan{addr, addr + length}, access: access, made: r.clock.Add(1)}}
	if len(r.script) > 0 {
		call.err, r.script = r.script[0], r.script[1:]
	}
	r.record(call)
	if call.err != nil {
		return nil, call.err
	}
	return call.pin, nil
}

func (r *scriptedRegistrar) Deregister(handle any) error {
	call := registrarCall{pin: handle.(*scriptedPin), undo: true}
	call.pin.undone.Add(1)
	if r.undoFails {
		call.err = errScriptedBroken
	}
	r.record(call)
	return call.err
}

func (r *scriptedRegistrar) record(call registrarCall) {
	r.calls = append(r.calls, call)
	if r.inside != nil {
		r.inside()
	}
}

// audit replays a closed pool's calls: the limits held throughout, and every
// registration was undone exactly once.
func (r *scriptedRegistrar) audit(t *rapid.T, s modelSettings) {
	var count, bytes int
	for _, call := range r.calls {
		switch {
		case call.undo:
			count, bytes = count-1, bytes-call.pin.size()
		case call.err == nil:
			count, bytes = count+1, bytes+call.pin.size()
			entries, size := s.exceeded(count, bytes)
			require.False(t, entries || size, "%d entries of %d bytes under %+v", count, bytes, s)
			require.EqualValues(t, 1, call.pin.undone.Load(), "times that a registration was undone")
		}
	}
}

// stderrOf returns what f prints, which must fit a pipe's buffer.
func stderrOf(t *rapid.T, f func()) string {
	r, w, err := os.Pipe()
	require.NoError(t, err)
	defer r.Close()
	func() {
		defer func(old *os.File) { os.Stderr = old; require.NoError(t, w.Close()) }(os.Stderr)
		os.Stderr = w
		f()
	}()
	printed, err := io.ReadAll(r)
	require.NoError(t, err)
	return string(printed)
}

// overBothCaches checks a property with a fixed seed, unless -rapid.seed gives one.
func overBothCaches(t *testing.T, property func(*rapid.T, modelSettings)) {
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		require.NoError(t, seed.Set("1"))
		t.Cleanup(func() { require.NoError(t, seed.Set("0")) })
	}
	for _, cache := range []string{"vb", "flat"} {
		t.Run(cache, rapid.MakeCheck(func(t *rapid.T) { property(t, drawSettings(t, cache)) }))
	}
}
