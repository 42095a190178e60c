package engine

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/gomca/gomca/framework/internal/lines"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/transport"
)

// This file is the owner's side of one-sided access; access.go is the other.
//
// A peer that can reach our memory directly first asks for a lease on the window.
// While it has one, the memory is kept alive, even if the window is closed or the
// buffer freed. So that closing never waits for a peer, a lease for copying has a
// latch: the peer marks it busy for each chunk, and we mark it revoked. If it was
// not busy the lease ends there and then; otherwise the peer releases it.

// maxWindows bounds the open windows of a rank, and the leases and Gets in
// progress of one peer.
const maxWindows = 1 << 20

// A Window is exposed memory.
type Window struct {
	engine *Engine
	key    key
	buf    []byte // nil once it is closed and no lease is left
	closed bool
	leases list[lease]
	node   spanNode
	// freed is set if the allocation was given back while leases remained.
	freed *retained
}

type lease struct {
	window *Window
	peer   *peer // nil for a view of our own
	id     uint64
	view   bool
	region transport.Region
	latch  latch
	link   link[lease]
}

// A retained allocation returns to the pool with the last window over it.
type retained struct {
	buf     []byte
	windows int
}

// windows are those that are open, or closed with leases left.
type windows struct {
	all       map[uint64]*Window
	byAddress spanTree
	last      uint64
}

// open returns a window that allows a use, or the outcome that refuses it.
func (ws *windows) open(id uint64, need pool.Access, offset, length int) (*Window, outcome) {
	switch w := ws.all[id]; {
	case w == nil || w.closed:
		return nil, outcomeClosed
	case w.key.allows(need, offset, length) != nil:
		return nil, outcomeDenied
	default:
		return w, outcomeOK
	}
}

// Expose opens buf to the other ranks.
func (e *Engine) Expose(buf []byte, access pool.Access) (*Window, error) {
	if access != pool.Read && access != pool.Write && access != pool.ReadWrite {
		return nil, fmt.Errorf("comm: Expose with access %d: use pool.Read, pool.Write or pool.ReadWrite", access)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case e.closed:
		return nil, ErrClosed
	case len(e.windows.all) >= maxWindows:
		return nil, fmt.Errorf("comm: Expose: %d windows are open, which is the limit; close some", maxWindows)
	}
	e.windows.last++
	w := &Window{engine: e, buf: buf, key: key{access, e.config.Rank, e.config.Job, e.windows.last, len(buf)}}
	e.windows.all[w.key.window] = w
	e.windows.byAddress.insert(w, spanOf(buf))
	return w, nil
}

// Key returns the window's name.
func (w *Window) Key() []byte { return w.key.encode() }

// Close refuses the key from now on.
func (w *Window) Close() {
	w.engine.mu.Lock()
	defer w.engine.mu.Unlock()
	w.engine.closeWindow(w)
}

func (e *Engine) closeWindow(w *Window) {
	if w.closed {
		return
	}
	for _, l := range w.leases.appendTo(nil) {
		if l.latch.word != nil && !l.latch.revoke() {
			e.endLease(l)
		}
	}
	w.closed = true
	e.dropIfUnused(w)
}

func (e *Engine) dropIfUnused(w *Window) {
	if !w.closed || !w.leases.empty() {
		return
	}
	delete(e.windows.all, w.key.window)
	e.windows.byAddress.remove(w)
	if f := w.freed; f != nil {
		if f.windows--; f.windows == 0 {
			_ = e.config.Memory.Free(f.buf) // it fails only if the pool has closed
		}
	}
	w.buf, w.freed = nil, nil
}

// retain closes the windows over an allocation that is being freed, and reports
// whether one of them has taken over the duty to return it to the pool.
func (e *Engine) retain(buf []byte) bool {
	var f *retained
	for _, w := range e.windows.byAddress.overlapping(spanOf(buf)) {
		if e.closeWindow(w); !w.leases.empty() {
			if f == nil {
				f = &retained{buf: buf}
			}
			w.freed = f
			f.windows++
		}
	}
	return f != nil
}

func (w *Window) lend(l *lease) {
	l.window, l.link.item = w, l
	w.leases.push(&l.link)
}

func (e *Engine) endLease(l *lease) {
	l.detach()
	l.link.unlink()
	e.dropIfUnused(l.window)
}

// detach cuts a lease from its connection, and leaves it holding the memory.
func (l *lease) detach() {
	if p := l.peer; p != nil {
		p.direct.Unexport(l.region)
		p.latches.give(l.latch)
		delete(p.leases, l.id)
		l.peer, l.latch = nil, latch{}
	}
}

// stranded keeps for good the heap memory that a peer may still be writing when
// the connection to it closes.
var stranded struct {
	sync.Mutex
	buffers [][]byte
}

// endLeases is called before a peer's connection closes. Unless the peer is dead,
// its views live on, and keep their memory from being reused.
func (e *Engine) endLeases(p *peer) {
	// A peer hangs up when it hears our goodbye, which looks just like its death.
	alive := p.gone == nil || e.closed || errors.Is(p.gone, errLeft)
	for _, l := range p.leases {
		copying := !l.view && (l.latch.word == nil || l.latch.revoke())
		switch {
		case l.view && alive:
			l.detach()
		case copying && p.gone == nil:
			stranded.Lock()
			stranded.buffers = append(stranded.buffers, l.window.buf)
			stranded.Unlock()
			l.detach()
		default:
			e.endLease(l)
		}
	}
	p.borrowed = nil
}

func (e *Engine) answer(p *peer, id uint64, o outcome, payload []byte) {
	e.control(p, header(frameOutcome, uint64(o), id), payload)
}

func (e *Engine) onOpen(p *peer, window, id uint64, view bool) error {
	if p.direct == nil || p.leases[id] != nil || len(p.leases) >= maxWindows {
		return violation("a request for a lease out of turn")
	}
	w, o := e.windows.open(window, 0, 0, 0)
	if w == nil || len(w.buf) == 0 {
		e.answer(p, id, max(o, outcomeClosed), nil)
		return nil
	}
	region, err := p.direct.Export(w.buf, w.key.access)
	if err != nil {
		e.answer(p, id, outcomeIndirect, e.body().text(err.Error()))
		return nil
	}
	l := &lease{peer: p, id: id, view: view, region: region}
	if !view {
		p.lastID++
		l.latch = p.latches.take(p.lastID)
	}
	w.lend(l)
	p.leases[id] = l
	e.answer(p, id, outcomeOK, e.body().word(l.latch.id).word(uint64(l.latch.number)).region(region))
	return nil
}

// onRelease ends a lease, or a Get that its caller has given up.
func (e *Engine) onRelease(p *peer, id uint64) {
	if l := p.leases[id]; l != nil {
		e.endLease(l)
	} else if r := p.serving.get(id); r != nil {
		e.finish(r, nil)
	}
}

// onPut stores a piece, unless the window refuses it.
func (e *Engine) onPut(p *peer, window, offset uint64, piece []byte) {
	if w, _ := e.windows.open(window, pool.Write, int(min(offset, maxMessage)), len(piece)); w != nil {
		lines.Read(w.buf[offset:], piece)
	}
}

// onPutEnd answers a Put. A window that is open now was open for all its pieces.
func (e *Engine) onPutEnd(p *peer, window, id uint64, in *reader) {
	offset, length := in.length(), in.length()
	_, o := e.windows.open(window, pool.Write, offset, length)
	e.answer(p, id, o, nil)
}

func (e *Engine) onGet(p *peer, window, id uint64, in *reader) error {
	offset, length := in.length(), in.length()
	if in.bad || id == 0 || p.serving.get(id) != nil || p.serving.len() >= maxWindows {
		return violation("a malformed Get")
	}
	if _, o := e.windows.open(window, pool.Read, offset, length); o != outcomeOK {
		e.answer(p, id, o, nil)
		return nil
	}
	r := newRequest()
	r.stage, r.peer, r.id, r.end = serving, p, id, length
	r.access = access{window: window, at: offset}
	p.serving.add(r)
	p.sends.push(&r.link)
	p.backlog.stale = true
	return nil
}

// advanceServe sends the next piece of a peer's Get, or its outcome.
func (e *Engine) advanceServe(p *peer, r *request) (n int, ok bool) {
	w, o := e.windows.open(r.access.window, pool.Read, 0, 0)
	if w == nil || r.offset == r.end {
		e.answer(p, r.id, o, nil)
		e.finish(r, nil)
		return 0, true
	}
	n = min(r.end-r.offset, p.chunk)
	if ok = p.put(header(frameGot, uint64(r.offset), r.id), w.buf[r.access.at+r.offset:][:n]); ok {
		r.offset += n
	}
	return n, ok
}

// ownView is Attach of one of our own windows. It maps the memory a second time,
// so that the view can be read-only and outlive the pool.
func (e *Engine) ownView(k key) (*View, error) {
	w, o := e.windows.open(k.window, pool.Read, 0, 0)
	if w == nil {
		return nil, o.err(k)
	}
	at, ok := e.config.Memory.Locate(w.buf)
	if !ok {
		return nil, fmt.Errorf("comm: %w: it does not come from Alloc; use Get", ErrNoAttach)
	}
	mem, unmap, err := mapAgain(at, len(w.buf), k.access&pool.Write != 0)
	if err != nil {
		return nil, fmt.Errorf("comm: %w: %w", ErrNoAttach, err)
	}
	l := &lease{view: true}
	w.lend(l)
	return &View{engine: e, mem: slices.Clip(mem), end: func() {
		unmap()
		e.endLease(l)
	}}, nil
}
