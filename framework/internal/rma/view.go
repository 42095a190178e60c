package rma

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/progress"
	"github.com/gomca/gomca/framework/internal/wire"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/shm"
	"github.com/gomca/gomca/framework/transport"
)

// A View is a mapping of a window.
type View struct {
	poller *progress.Poller
	mem    []byte
	closed atomic.Bool
	end    func() // is called inside the monitor
}

// Attach maps a window.
func (t *Table) Attach(ctx context.Context, rawKey []byte) (*View, error) {
	k, err := parseKey(rawKey, t.job, len(t.peers))
	switch err = cmp.Or(err, k.allows(pool.Read, 0, 0), ctx.Err()); {
	case err != nil:
		return nil, err
	case t.closed.Load():
		return nil, link.ErrClosed
	case k.size == 0:
		return nil, fmt.Errorf("comm: %w: the window is empty", ErrNoAttach)
	case k.rank == t.rank:
		var view *View
		t.poller.Do(func() { view, err = t.ownView(k) })
		return view, err
	}
	c := &call{request: wire.Access{Op: wire.OpView, Window: k.window}, writable: k.access&pool.Write != 0}
	err = t.peers[k.rank].perform(ctx, c)
	return c.view, err
}

// canAttach reports whether the connection can map memory. One that is ending counts as able, so that
// the call fails with the cause of that end.
func canAttach(l *link.Link) bool {
	d, err := l.Direct()
	return err == nil && d.Attacher != nil || errors.Is(err, link.ErrEnding)
}

// attach maps a region of the peer's, for a handler of its frames.
func attach(l *link.Link, r transport.Region, writable bool) (mem []byte, detach func(), err error) {
	d, err := l.Direct()
	if err != nil || d.Attacher == nil {
		return nil, nil, cmp.Or(err, transport.ErrIndirect)
	}
	return d.Attacher.Attach(r, writable)
}

func cannotAttach(l *link.Link) error {
	return fmt.Errorf("comm: %w: transport %s, which reaches rank %d, cannot map memory; use Get", ErrNoAttach, l.Info().Transport, l.Info().Rank)
}

// newView maps the region that the owner has granted.
func (p *peer) newView(result wire.Result, writable bool) (*View, error) {
	l := p.link
	if result.Outcome == wire.Indirect {
		return nil, fmt.Errorf("comm: %w of rank %d: its owner says: %q; use Get", ErrNoAttach, l.Info().Rank, result.Cause)
	}
	mem, detach, err := attach(l, result.Region, writable)
	if err != nil {
		l.Post(wire.Signal(wire.KindRelease, result.ID))
		return nil, fmt.Errorf("comm: %w of rank %d: %w; use Get", ErrNoAttach, l.Info().Rank, err)
	}
	l.Hold(1)
	return &View{poller: p.table.poller, mem: mem, end: func() {
		detach()
		l.Post(wire.Signal(wire.KindRelease, result.ID))
		l.Hold(-1)
	}}, nil
}

// Bytes returns the memory, or nil after Close.
func (v *View) Bytes() []byte {
	if v.closed.Load() {
		return nil
	}
	return v.mem
}

// Close ends the view.
func (v *View) Close() {
	again := v.closed.Swap(true)
	if !again {
		v.poller.Do(v.end)
	}
}

// ownView is Attach of one of our own windows. A writable view is the memory itself.
func (t *Table) ownView(k key) (*View, error) {
	w := t.windows[k.window]
	if w == nil || w.closed {
		return nil, refusal(wire.Closed, k.rank)
	}
	g, buf := &grant{window: w, view: true}, w.buf
	at, ok := t.heap.Pool().Locate(buf)
	if !ok {
		return nil, fmt.Errorf("comm: %w: it does not come from Alloc; use Get", ErrNoAttach)
	}
	if w.key.access&pool.Write != 0 {
		w.addGrant(g)
		return &View{poller: t.poller, mem: slices.Clip(buf), end: func() { w.removeGrant(g) }}, nil
	}
	segment, err := t.mapReadOnly(at)
	if err != nil {
		return nil, fmt.Errorf("comm: %w: %w", ErrNoAttach, err)
	}
	w.addGrant(g)
	return &View{poller: t.poller, mem: slices.Clip(segment[at.Offset:][:len(buf)]), end: func() {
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
	m := t.readOnly[at.Index]
	m.views--
	if m.views == 0 {
		delete(t.readOnly, at.Index)
		_ = shm.Unmap(m.mem) // removing a whole mapping cannot fail
	}
}
