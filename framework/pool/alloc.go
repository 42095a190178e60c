package pool

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"runtime"
	"slices"
)

const (
	minAlign = 64 // a cache line
	maxAlign = 1 << 30

	// copyChunk bounds one copy, during which the collector cannot stop us.
	copyChunk = 1 << 20
)

var errUnknownSlice = fmt.Errorf("%w: it was freed already, came from elsewhere, or does not start where Alloc's slice did", ErrNotAllocated)

// A request is what Realloc repeats of the original Alloc.
type request struct {
	align  int
	access Access
	flags  Flags
}

type allocation struct {
	request
	mem []byte // as the driver returned it
	reg Registration
}

// buffer is the caller's slice, clipped so that append cannot reach a neighbour.
func (a allocation) buffer() []byte { return slices.Clip(a.mem) }

// Alloc returns size bytes of zeros, which are the caller's until [Pool.Free].
// The size must be positive. The address is a multiple of 64 and of align, which
// is 0 or a power of two up to 1 GiB.
//
// A [Registering] pool also registers the buffer with access and flags; any
// other returns the zero Registration.
func (p *Pool) Alloc(size, align int, access Access, flags Flags) ([]byte, Registration, error) {
	if err := p.enter(); err != nil {
		return nil, Registration{}, p.wrapSize("allocate", size, err)
	}
	defer p.calls.Done()
	a, err := p.allocate(size, request{align, access, flags})
	if err != nil {
		return nil, Registration{}, p.wrapSize("allocate", size, err)
	}
	p.record(a)
	return a.buffer(), a.reg, nil
}

// Realloc moves an allocation to a new one of size bytes with the same
// alignment, access and flags. It keeps as much of the contents as fits, zeroes
// the rest, and frees buf. The pool needs room for both at once. On error buf
// and its registration stay valid.
func (p *Pool) Realloc(buf []byte, size int) ([]byte, Registration, error) {
	if err := p.enter(); err != nil {
		return nil, Registration{}, p.wrapSize("reallocate to", size, err)
	}
	defer p.calls.Done()
	old, ok := p.claim(buf)
	if !ok {
		return nil, Registration{}, p.wrapSize("reallocate", len(buf), errUnknownSlice)
	}
	a, err := p.allocate(size, old.request)
	if err != nil {
		p.record(old)
		return nil, Registration{}, p.wrapSize("reallocate to", size, err)
	}
	copyInChunks(a.buffer(), old.buffer())
	p.record(a)
	if err := p.release(old); err != nil {
		// An error would tell the caller that buf is still valid.
		slog.Warn("gomca: Realloc could not release the old buffer", "pool", p.name, "bytes", len(old.mem), "error", err)
	}
	return a.buffer(), a.reg, nil
}

// Free gives back an allocation, and the reference that Alloc took unless the
// caller has deregistered it. Buf must start where Alloc's slice did, and may
// be shorter. Any other slice gets [ErrNotAllocated], as does a second Free
// unless the address has been allocated again since.
func (p *Pool) Free(buf []byte) error {
	if err := p.enter(); err != nil {
		return p.wrapSize("free", len(buf), err)
	}
	defer p.calls.Done()
	a, ok := p.claim(buf)
	if !ok {
		return p.wrapSize("free", len(buf), errUnknownSlice)
	}
	return p.wrapSize("free", len(a.mem), p.release(a))
}

// Locate tells where another process can map buf, which may be any part of a
// live allocation. It reports false for an empty slice, for other memory, and
// if the pool is closed or not [Locating]. It does not tell live memory from
// freed. It takes no lock and allocates nothing.
func (p *Pool) Locate(buf []byte) (Location, bool) {
	if p.locating == nil || len(buf) == 0 || p.closed.Load() {
		return Location{}, false
	}
	return p.locating.Locate(buf)
}

// enter holds off Close until p.calls.Done.
func (p *Pool) enter() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed.Load() {
		return ErrClosed
	}
	p.calls.Add(1)
	return nil
}

func (p *Pool) allocate(size int, req request) (allocation, error) {
	switch {
	case size <= 0:
		return allocation{}, errors.New("the size must be positive")
	case req.align < 0 || req.align > maxAlign || req.align&(req.align-1) != 0:
		return allocation{}, fmt.Errorf("alignment %d must be 0 or a power of two up to %d", req.align, maxAlign)
	case !req.access.valid() || !req.flags.valid():
		return allocation{}, badMode(req.access, req.flags)
	}
	mem, err := p.driver.Alloc(size, max(req.align, minAlign))
	if err != nil {
		return allocation{}, err
	}
	if len(mem) != size {
		return allocation{}, errors.Join(fmt.Errorf("the driver returned %d bytes", len(mem)), p.driver.Free(mem))
	}
	a := allocation{request: req, mem: mem}
	if p.registering != nil {
		if a.reg, err = p.registering.Register(a.buffer(), req.access, req.flags); err != nil {
			return allocation{}, errors.Join(err, p.driver.Free(mem))
		}
		a.reg.pool = p.id
	}
	return a, nil
}

// Watch has freeing called with each allocation before it is freed, until stop is called.
func (p *Pool) Watch(freeing func(buf []byte)) (stop func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.watchers == nil {
		p.watchers = map[*func([]byte)]bool{}
	}
	p.watchers[&freeing] = true
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.watchers, &freeing)
	}
}

func (p *Pool) release(a allocation) error {
	p.mu.Lock()
	watchers := slices.Collect(maps.Keys(p.watchers))
	p.mu.Unlock()
	for _, freeing := range watchers {
		(*freeing)(a.mem)
	}
	var err error
	if p.registering != nil {
		if p.checker != nil {
			// The driver's Free comes much later. Hidden first, the entry is
			// unpinned by its last release; the checker reports other holders.
			_ = p.registering.ReleaseMemory(a.mem)
		}
		err = p.registering.Deregister(a.reg)
		if errors.Is(err, ErrNotRegistered) {
			err = nil // the caller gave it back early
		}
	}
	return errors.Join(err, p.driver.Free(a.mem))
}

func (p *Pool) record(a allocation) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.live[&a.mem[0]] = a
}

// claim takes buf's allocation out of the table, so that of several calls that
// race to free it only one succeeds.
func (p *Pool) claim(buf []byte) (allocation, bool) {
	if cap(buf) == 0 {
		return allocation{}, false
	}
	first := &buf[:1][0]
	p.mu.Lock()
	defer p.mu.Unlock()
	a, ok := p.live[first]
	delete(p.live, first)
	return a, ok
}

func copyInChunks(dst, src []byte) {
	for min(len(dst), len(src)) > copyChunk {
		copy(dst, src[:copyChunk])
		dst, src = dst[copyChunk:], src[copyChunk:]
		runtime.Gosched()
	}
	copy(dst, src)
}
