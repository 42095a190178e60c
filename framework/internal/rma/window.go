package rma

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/gomca/gomca/framework/internal/heap"
	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/progress"
	"github.com/gomca/gomca/framework/internal/wire"
	"github.com/gomca/gomca/framework/pool"
)

// A Window is exposed memory.
type Window struct {
	table *Table
	key   key

	mu      sync.Mutex
	buf     []byte // nil once it is closed and no grant is left
	pin     *heap.Pin
	closed  bool
	grants  map[*grant]bool
	copiers int               // the grants that are not views
	waiters []*progress.Event // for the last copier to leave
}

// Expose opens buf to the other ranks.
func (t *Table) Expose(buf []byte, access pool.Access) (*Window, error) {
	if access != pool.Read && access != pool.Write && access != pool.ReadWrite {
		return nil, fmt.Errorf("comm: Expose with access %d: use pool.Read, pool.Write or pool.ReadWrite", access)
	}
	w := &Window{table: t, buf: buf}
	w.mu.Lock() // nobody else has it yet, but Free may call as soon as it is pinned
	defer w.mu.Unlock()
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.closed.Load():
		return nil, link.ErrClosed
	case len(t.windows) >= maxWindows:
		return nil, fmt.Errorf("comm: Expose: %d windows are open, which is the limit; close some", maxWindows)
	}
	t.lastWindow++
	w.key = key{access, t.mesh.Rank(), t.job, t.lastWindow, len(buf)}
	w.pin = t.heap.Pin(buf, w.revoke)
	t.windows[w.key.window] = w
	return w, nil
}

// Key returns the window's name.
func (w *Window) Key() []byte { return w.key.encode() }

// Close returns when no peer reads or writes the memory any more, except through a view.
func (w *Window) Close() {
	w.revoke()
	_ = w.awaitCopies(context.Background()) // only a context can fail it
}

// revoke refuses the key from now on. It does not wait for peers.
func (w *Window) revoke() {
	w.mu.Lock()
	again := w.closed
	w.closed = true
	grants := slices.Collect(maps.Keys(w.grants))
	w.mu.Unlock()
	if again {
		return
	}
	for _, g := range grants {
		if !g.view {
			g.peer.link.Lock()
			g.revoke()
			g.peer.link.Unlock()
		}
	}
	w.removeGrant(nil)
}

func (w *Window) awaitCopies(ctx context.Context) error {
	var left progress.Event
	w.mu.Lock()
	if w.copiers == 0 {
		w.mu.Unlock()
		return nil
	}
	w.waiters = append(w.waiters, &left)
	w.mu.Unlock()
	return w.table.mesh.Poller().Wait(ctx, &left)
}

// addGrant returns the window's memory, unless it has closed.
func (w *Window) addGrant(g *grant) (buf []byte, ok bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		return nil, false
	}
	if w.grants == nil {
		w.grants = map[*grant]bool{}
	}
	w.grants[g] = true
	if !g.view {
		w.copiers++
	}
	return w.buf, true
}

// removeGrant forgets a grant, if it is not nil. A closed window lets go of its memory
// with the last.
func (w *Window) removeGrant(g *grant) {
	w.mu.Lock()
	if delete(w.grants, g); g != nil && !g.view {
		w.copiers--
	}
	var waiters []*progress.Event
	if w.copiers == 0 {
		waiters, w.waiters = w.waiters, nil
	}
	unused, pin := w.closed && len(w.grants) == 0, w.pin
	if unused {
		w.buf, w.pin = nil, nil
	}
	w.mu.Unlock()
	if unused {
		w.table.mu.Lock()
		delete(w.table.windows, w.key.window)
		w.table.mu.Unlock()
		pin.Release()
	}
	for _, left := range waiters {
		w.table.mesh.Poller().Complete(left)
	}
}

// use calls f with a range of the memory, unless the window, which may be nil, refuses.
func (w *Window) use(need pool.Access, offset, length int, f func(mem []byte)) wire.Outcome {
	if w == nil {
		return wire.Closed
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.closed:
		return wire.Closed
	case w.key.allows(need, offset, length) != nil:
		return wire.Denied
	}
	f(w.buf[offset : offset+length])
	return wire.Done
}
