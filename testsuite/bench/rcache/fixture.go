package main

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"syscall"
	"time"

	_ "github.com/gomca/gomca/components/all"
	"github.com/gomca/gomca/components/registrar/iouring"
	"github.com/gomca/gomca/components/registrar/mlock"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/testsuite/bench/internal/protocol"
)

// A fixture is a pool and its buffers. It is kept from round to round.
type fixture struct {
	pool        *pool.Pool
	buffers     [][]byte // in the order of their visits
	leavePinned bool
	registrar   counter
	undo        []func() error
}

// A counter counts the calls of a registrar. Without one it pins nothing, which a hit cannot tell,
// so that many entries fit under any RLIMIT_MEMLOCK.
type counter struct {
	inner        pool.Registrar
	pins, unpins int
}

func (c *counter) Register(addr, length uintptr, access pool.Access) (any, error) {
	c.pins++
	if c.inner == nil {
		return addr, nil
	}
	return c.inner.Register(addr, length, access)
}

func (c *counter) Deregister(handle any) error {
	c.unpins++
	if c.inner == nil {
		return nil
	}
	return c.inner.Deregister(handle)
}

func newFixture(w protocol.Workload, leavePinned bool) (*fixture, error) {
	f := &fixture{leavePinned: leavePinned}
	for _, step := range []func(protocol.Workload) error{f.makeBuffers, f.makeRegistrar, f.openPool} {
		if err := step(w); err != nil {
			return nil, errors.Join(err, f.close())
		}
	}
	runtime.GC() // so that no collection is under way in the first rounds
	return f, nil
}

// makeBuffers leaves a page between mapped buffers, so that no cache can join their entries.
func (f *fixture) makeBuffers(w protocol.Workload) error {
	page := os.Getpagesize()
	rounded := (w.Size + page - 1) / page * page
	f.buffers = make([][]byte, w.Window)
	if w.Op == protocol.Heap {
		for i := range f.buffers {
			f.buffers[i] = make([]byte, w.Size, rounded)
		}
	} else {
		stride := rounded + page
		mapping, err := syscall.Mmap(-1, 0, stride*w.Window, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANON)
		if err != nil {
			return fmt.Errorf("mapping %d buffers: %w", w.Window, err)
		}
		f.undo = append(f.undo, func() error { return syscall.Munmap(mapping) })
		for i := range f.buffers {
			f.buffers[i] = mapping[i*stride:][:w.Size]
		}
	}
	scatter(f.buffers)
	return nil
}

// scatter is the same shuffle as in ../ucx/rcache.c.
func scatter(buffers [][]byte) {
	state := uint64(1)
	for i := len(buffers) - 1; i > 0; i-- {
		state = state*6364136223846793005 + 1442695040888963407
		k := (state >> 33) % uint64(i+1)
		buffers[i], buffers[k] = buffers[k], buffers[i]
	}
}

func (f *fixture) makeRegistrar(w protocol.Workload) error {
	switch w.Op {
	case protocol.Mapped, protocol.Heap:
	case protocol.Mlock:
		f.registrar.inner = mlock.New()
	case protocol.IOUring:
		ring, err := newRing()
		if err != nil {
			return fmt.Errorf("io_uring_setup (leave it out with -cases 'hit|mlock'): %w", err)
		}
		f.undo = append(f.undo, func() error { return syscall.Close(ring) })
		if f.registrar.inner, err = iouring.New(ring, w.Window); err != nil {
			return err
		}
	default:
		return fmt.Errorf("unknown operation %q", w.Op)
	}
	return nil
}

func (f *fixture) openPool(w protocol.Workload) error {
	set, err := params.Load(
		params.With("pool_rdma_size_limit", "0"),
		params.With("pool_rdma_max_entries", strconv.Itoa(2*w.Window)),
		params.With("pool_rdma_leave_pinned", strconv.FormatBool(f.leavePinned)),
		params.With("pool_rdma_foreign", "manual"), // the mapping outlives the pool
	)
	if err != nil {
		return err
	}
	if f.pool, err = pool.Open(set, pool.WithComponent("rdma"), pool.WithRegistrar(&f.registrar)); err != nil {
		return err
	}
	f.undo = append(f.undo, f.pool.Close)
	return nil
}

func (f *fixture) close() (err error) {
	for _, undo := range slices.Backward(f.undo) {
		err = errors.Join(err, undo())
	}
	return err
}

// visit is the timed loop.
func (f *fixture) visit(count int) error {
	p, buffers := f.pool, f.buffers
	for i := 0; count > 0; count-- {
		r, err := p.Register(buffers[i], pool.ReadWrite, 0)
		if err != nil {
			return err
		}
		if err := p.Deregister(r); err != nil {
			return err
		}
		i++
		if i == len(buffers) {
			i = 0
		}
	}
	return nil
}

// A tally is what a timed loop did, by the pool's counters and the registrar's.
type tally struct{ Hits, Misses, Pins, EntriesLeft int }

// measure times iters visits. It fails unless all were hits or, with leave_pinned off, all misses.
func (f *fixture) measure(warmup, iters int) (protocol.Reply, error) {
	var heapBefore, heapAfter runtime.MemStats
	if err := f.visit(max(warmup, len(f.buffers))); err != nil {
		return protocol.Reply{}, err
	}
	before, pins := f.pool.Stats(), f.registrar.pins
	runtime.ReadMemStats(&heapBefore)
	start := time.Now()
	err := f.visit(iters)
	elapsed := time.Since(start)
	if err != nil {
		return protocol.Reply{}, err
	}
	runtime.ReadMemStats(&heapAfter)
	after := f.pool.Stats()

	got := tally{
		Hits: int(after.Hits - before.Hits), Misses: int(after.Misses - before.Misses),
		Pins: f.registrar.pins - pins, EntriesLeft: f.registrar.pins - f.registrar.unpins,
	}
	path, want := "hit", tally{Hits: iters, EntriesLeft: len(f.buffers)}
	if !f.leavePinned {
		path, want = "miss", tally{Misses: iters, Pins: iters}
	}
	if got != want {
		return protocol.Reply{}, fmt.Errorf("not every visit was a %s: counted %+v, want %+v", path, got, want)
	}
	allocs := float64(heapAfter.Mallocs-heapBefore.Mallocs) / float64(iters)
	return protocol.Reply{Kind: protocol.Done, Value: int64(elapsed), Text: fmt.Sprintf("%s, %.2f allocs", path, allocs)}, nil
}
