package rma

import (
	"context"
	"fmt"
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

	// These two change inside the monitor and under mu, so either lets them be read.
	mu     sync.Mutex
	buf    []byte // nil once it is closed and no grant is left
	closed bool

	pin     *heap.Pin
	grants  map[*grant]bool
	leases  int               // the grants that are not views
	waiters []*progress.Event // for the last lease to end
}

// Expose opens buf to the other ranks.
func (t *Table) Expose(buf []byte, access pool.Access) (w *Window, err error) {
	if access != pool.Read && access != pool.Write && access != pool.ReadWrite {
		return nil, fmt.Errorf("comm: Expose with access %d: use pool.Read, pool.Write or pool.ReadWrite", access)
	}
	t.poller.Do(func() {
		switch {
		case t.closed.Load():
			err = link.ErrClosed
		case len(t.windows) >= maxWindows:
			err = fmt.Errorf("comm: Expose: %d windows are open, which is the limit; close some", maxWindows)
		default:
			t.lastWindow++
			w = &Window{table: t, key: key{access, t.rank, t.job, t.lastWindow, len(buf)}, buf: buf, grants: map[*grant]bool{}}
			w.pin = t.heap.Pin(buf, func() { t.poller.Do(w.revoke) })
			t.windows[w.key.window] = w
		}
	})
	return w, err
}

// Key returns the window's name.
func (w *Window) Key() []byte { return w.key.encode() }

// Close returns when no peer reads or writes the memory any more, except through a view.
func (w *Window) Close() {
	w.table.poller.Do(func() {
		w.revoke()
		_ = w.awaitCopies(context.Background()) // only a context can fail it
	})
}

// revoke refuses the key from now on. It does not wait for peers.
func (w *Window) revoke() {
	if w.closed {
		return
	}
	w.mu.Lock()
	w.closed = true
	w.mu.Unlock()
	for g := range w.grants {
		if !g.view {
			g.revoke()
		}
	}
	w.removeGrant(nil)
}

// awaitCopies returns when the last lease has ended. It may leave the monitor.
func (w *Window) awaitCopies(ctx context.Context) error {
	if w.leases == 0 {
		return nil
	}
	var left progress.Event
	w.waiters = append(w.waiters, &left)
	return w.table.poller.Await(ctx, &left)
}

func (w *Window) addGrant(g *grant) {
	w.grants[g] = true
	if !g.view {
		w.leases++
	}
}

// removeGrant forgets a grant, if it is not nil. If no lease is left, it wakes the goroutines in
// awaitCopies. If the window is closed and no view is left either, it lets go of the memory.
func (w *Window) removeGrant(g *grant) {
	delete(w.grants, g)
	if g != nil && !g.view {
		w.leases--
	}
	for ; w.leases == 0 && len(w.waiters) > 0; w.waiters = w.waiters[1:] {
		w.table.poller.Complete(w.waiters[0])
	}
	if w.closed && len(w.grants) == 0 {
		w.mu.Lock()
		w.buf = nil
		w.mu.Unlock()
		delete(w.table.windows, w.key.window)
		w.pin.Release()
	}
}

// use calls f with a range of the memory, unless the window, which may be nil, refuses. The window
// cannot close while f runs. It may be called inside the monitor or outside, and f must not enter that.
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
