package rma

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/wire"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/shm"
)

// A View is a mapping of a window.
type View struct {
	mu  sync.Mutex
	mem []byte
	end func() // nil once closed
}

// Attach maps a window.
func (t *Table) Attach(ctx context.Context, rawKey []byte) (*View, error) {
	k, err := parseKey(rawKey, t.job, len(t.peers))
	if err == nil {
		err = k.allows(pool.Read, 0, 0)
	}
	if err == nil {
		err = ctx.Err()
	}
	switch {
	case err != nil:
		return nil, err
	case t.closed.Load():
		return nil, link.ErrClosed
	case k.size == 0:
		return nil, fmt.Errorf("comm: %w: the window is empty", ErrNoAttach)
	case k.rank == t.mesh.Rank():
		return t.ownView(k)
	}
	c := &call{access: wire.Access{Op: wire.OpView, Window: k.window}, writable: k.access&pool.Write != 0}
	if err := t.peers[k.rank].perform(ctx, c); err != nil {
		return nil, err
	}
	return c.view, nil
}

func cannotAttach(l *link.Link) error {
	return fmt.Errorf("comm: %w: transport %s, which reaches rank %d, cannot map memory; use Get", ErrNoAttach, l.Route(), l.Rank())
}

// newView maps the region that the owner has granted. It needs the link's lock.
func (p *peer) newView(result wire.Result, writable bool) (*View, error) {
	l := p.link
	if result.Outcome == wire.Indirect {
		return nil, fmt.Errorf("comm: %w of rank %d: its owner says: %q; use Get", ErrNoAttach, l.Rank(), result.Cause)
	}
	mem, detach, err := l.Attach(result.Region, writable)
	if err != nil {
		l.Signal(wire.KindRelease, result.ID)
		return nil, fmt.Errorf("comm: %w of rank %d: %w; use Get", ErrNoAttach, l.Rank(), err)
	}
	l.Hold()
	return &View{mem: mem, end: func() {
		detach()
		l.Lock()
		defer l.Unlock()
		l.Signal(wire.KindRelease, result.ID)
		l.Unhold()
	}}, nil
}

// Bytes returns the memory, or nil after Close.
func (v *View) Bytes() []byte {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.mem
}

// Close ends the view.
func (v *View) Close() {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.end != nil {
		v.end()
		v.mem, v.end = nil, nil
	}
}

// ownView is Attach of one of our own windows. A writable view is the memory itself.
func (t *Table) ownView(k key) (*View, error) {
	w := t.window(k.window)
	if w == nil {
		return nil, refusal(wire.Closed, k.rank)
	}
	g := &grant{window: w, view: true}
	buf, open := w.addGrant(g)
	if !open {
		return nil, refusal(wire.Closed, k.rank)
	}
	at, ok := t.heap.Pool().Locate(buf)
	if !ok {
		w.removeGrant(g)
		return nil, fmt.Errorf("comm: %w: it does not come from Alloc; use Get", ErrNoAttach)
	}
	if w.key.access&pool.Write != 0 {
		return &View{mem: slices.Clip(buf), end: func() { w.removeGrant(g) }}, nil
	}
	segment, err := t.mapReadOnly(at)
	if err != nil {
		w.removeGrant(g)
		return nil, fmt.Errorf("comm: %w: %w", ErrNoAttach, err)
	}
	return &View{mem: slices.Clip(segment[at.Offset:][:len(buf)]), end: func() {
		t.unmapReadOnly(at)
		w.removeGrant(g)
	}}, nil
}

// An ownMapping is a whole segment of our pool, mapped once more for all the read-only
// views in it.
type ownMapping struct {
	mem   []byte
	views int
}

func (t *Table) mapReadOnly(at pool.Location) ([]byte, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	m := t.readOnly[at.Index]
	if m == nil {
		mem, err := at.Segment.Map(0, at.Segment.Size(), false)
		if err != nil {
			return nil, err
		}
		m = &ownMapping{mem: mem}
		t.readOnly[at.Index] = m
	}
	m.views++
	return m.mem, nil
}

func (t *Table) unmapReadOnly(at pool.Location) {
	t.mu.Lock()
	defer t.mu.Unlock()
	m := t.readOnly[at.Index]
	if m.views--; m.views == 0 {
		delete(t.readOnly, at.Index)
		_ = shm.Unmap(m.mem) // removing a whole mapping cannot fail
	}
}
