package engine

import (
	"errors"
	"fmt"
	"sync"
	"unsafe"

	"github.com/gomca/gomca/framework/pool"
)

// A span is a range of addresses.
type span struct{ start, end uintptr }

func spanOf(buf []byte) span {
	start := uintptr(unsafe.Pointer(unsafe.SliceData(buf)))
	return span{start, start + uintptr(len(buf))}
}

func (s span) overlaps(other span) bool { return max(s.start, other.start) < min(s.end, other.end) }

// memory is what Alloc has handed out. It outlives Close: the pool closes when
// the engine has and the last buffer is freed.
type memory struct {
	mu      sync.Mutex
	pool    *pool.Pool
	buffers map[uintptr][]byte
	closed  bool
	// viewed says that a freed buffer stays in the pool for good, because a peer's
	// view of it outlives our Close.
	viewed bool
}

func (m *memory) init(p *pool.Pool) { m.pool, m.buffers = p, map[uintptr][]byte{} }

// Alloc returns zeroed memory that local peers can attach.
func (e *Engine) Alloc(size int) ([]byte, error) {
	m := &e.memory
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case m.closed:
		return nil, ErrClosed
	case size < 0:
		return nil, fmt.Errorf("comm: Alloc of %d bytes: the size must not be negative", size)
	case size == 0:
		return []byte{}, nil
	}
	buf, _, err := m.pool.Alloc(size, 64, pool.ReadWrite, 0)
	if err != nil {
		return nil, fmt.Errorf("comm: %w", err)
	}
	m.buffers[spanOf(buf).start] = buf
	return buf, nil
}

// Free gives back what Alloc returned.
func (e *Engine) Free(buf []byte) error {
	if cap(buf) == 0 {
		return nil
	}
	m := &e.memory
	m.mu.Lock()
	defer m.mu.Unlock()
	start := spanOf(buf).start
	whole, ok := m.buffers[start]
	if !ok {
		return errors.New("comm: Free of a slice that does not start a live allocation: pass what Alloc returned, once")
	}
	e.mu.Lock()
	lent := e.lent(spanOf(whole))
	retained := !lent && e.retain(whole)
	e.mu.Unlock()
	if lent {
		return errors.New("comm: Free of a buffer that a send or receive still uses: Wait for it first")
	}
	delete(m.buffers, start)
	if retained {
		m.viewed = m.viewed || m.closed
		return m.closeIfUnused()
	}
	return errors.Join(m.pool.Free(whole), m.closeIfUnused())
}

// lent reports whether a pending request uses any of the memory.
func (e *Engine) lent(s span) bool {
	for _, r := range e.pending() {
		if spanOf(r.buf).overlaps(s) {
			return true
		}
	}
	return false
}

func (e *Engine) closeMemory() error {
	m := &e.memory
	m.mu.Lock()
	defer m.mu.Unlock()
	m.closed = true
	e.mu.Lock()
	for _, w := range e.windows.all {
		m.viewed = m.viewed || w.freed != nil
	}
	e.mu.Unlock()
	if len(m.buffers) > 0 {
		return m.pool.Leaks() // nil without pool_debug; the buffers stay mapped either way
	}
	return m.closeIfUnused()
}

func (m *memory) closeIfUnused() error {
	if !m.closed || len(m.buffers) > 0 {
		return nil
	}
	if err := m.pool.Close(); !m.viewed || !errors.Is(err, pool.ErrLeaked) {
		return err
	}
	return nil // the program has freed everything
}
