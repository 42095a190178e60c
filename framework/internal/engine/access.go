package engine

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/gomca/gomca/framework/internal/lines"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/shm"
	"github.com/gomca/gomca/framework/transport"
)

// Put and Get copy directly under a lease where the connection can (window.go):
//
//	open ->   <- outcome, region      (copy, as often as we like)      release ->
//
// and otherwise by frames, which the owner's engine handles while it computes:
//
//	put ->  put ->  put end ->   <- outcome          get ->   <- got  <- got  <- outcome

// An access is the one-sided part of a request.
type access struct {
	window uint64
	at     int // offset in the window
	put    bool
	view   bool
	loan   *loan
}

// A loan is the borrower's record of a lease.
type loan struct {
	window, id uint64
	region     transport.Region
	latch      latch
	users      int
	kept       bool  // in peer.borrowed, for the next call
	indirect   error // why there is no lease after all
}

// maxLoans bounds the leases that are kept for one peer's windows.
const maxLoans = 32

// The owner's answers.
type outcome uint64

const (
	outcomeOK outcome = iota
	outcomeClosed
	outcomeDenied
	outcomeIndirect
)

func (o outcome) err(k key) error {
	switch o {
	case outcomeOK:
		return nil
	case outcomeDenied:
		return fmt.Errorf("comm: %w: rank %d refuses this access or range", ErrAccess, k.rank)
	default:
		return fmt.Errorf("comm: %w: rank %d has closed the window", ErrKey, k.rank)
	}
}

// Transfer is Put or Get.
func (e *Engine) Transfer(ctx context.Context, rawKey []byte, offset int, buf []byte, put bool) error {
	need := pool.Read
	if put {
		need = pool.Write
	}
	k, err := e.checkKey(ctx, rawKey, need, offset, len(buf))
	if err != nil {
		return err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	p := &e.peers[k.rank]
	if k.rank == e.config.Rank {
		return e.transferOwn(ctx, k, offset, buf, put, need)
	}
	r := e.newRequest(cancellable(ctx), p, 0, buf)
	r.access, r.offset, r.end = access{window: k.window, at: offset, put: put}, 0, len(buf)
	e.startAccess(r)
	_, err = e.collect(r)
	return err
}

func (e *Engine) checkKey(ctx context.Context, rawKey []byte, need pool.Access, offset, length int) (key, error) {
	k, err := parseKey(rawKey, e.config.Job, len(e.peers))
	if err == nil {
		err = k.allows(need, offset, length)
	}
	if err == nil {
		err = ctx.Err()
	}
	return k, err
}

// transferOwn copies as memmove would, letting go of the lock between chunks.
func (e *Engine) transferOwn(ctx context.Context, k key, offset int, buf []byte, put bool, need pool.Access) error {
	// As a probe for nothing, the request keeps Free from taking buf meanwhile.
	r := e.newRequest(nil, &e.peers[k.rank], noTag, buf) //nolint:staticcheck // it is never waited for
	r.stage = probing
	e.probes.push(&r.link)
	defer e.spare.recycleRequest(r)
	defer e.finish(r, nil)
	for done := 0; !e.closed; e.yield() {
		w, o := e.windows.open(k.window, need, offset, len(buf))
		if w == nil {
			return o.err(k)
		}
		dst, src := buf, w.buf[offset:][:len(buf)]
		if put {
			dst, src = src, dst
		}
		n := min(len(buf)-done, 4*copyChunk)
		from := done
		if spanOf(dst).start > spanOf(src).start {
			from = len(buf) - done - n
		}
		copy(dst[from:from+n], src[from:])
		if done += n; done == len(buf) {
			return nil
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	return ErrClosed
}

// startAccess gives a request its id, and its first step once the peer is connected.
func (e *Engine) startAccess(r *request) {
	p := r.peer
	if err := e.reach(p); err != nil {
		e.finish(r, err)
		return
	}
	p.lastID++
	r.stage, r.id = connecting, p.lastID
	p.accesses.add(r)
	if p.out != nil {
		e.routeAccess(r)
	}
}

func (e *Engine) routeAccess(r *request) {
	p, a := r.peer, &r.access
	if _, ok := p.out.(transport.Attacher); a.view && !ok {
		e.finish(r, fmt.Errorf("comm: %w: transport %s, which reaches rank %d, cannot map memory; use Get", ErrNoAttach, p.route, p.rank))
		return
	}
	var view uint64
	switch {
	case a.view:
		view = 1
	case p.direct == nil || r.end == 0:
		e.emulate(r)
		return
	default:
		for _, l := range p.borrowed {
			if l.window == a.window {
				e.useLoan(r, l)
				return
			}
		}
	}
	r.stage = opening
	e.control(p, header(frameOpen, a.window, r.id), e.body().word(view))
}

func (e *Engine) useLoan(r *request, l *loan) {
	if l.indirect != nil {
		e.emulate(r)
		return
	}
	l.users++
	r.access.loan = l
	e.startJob(r, copying)
}

// returnLoan ends a request's use of its loan, and the loan unless it is kept.
func (e *Engine) returnLoan(r *request) {
	if l := r.access.loan; l != nil {
		r.access.loan = nil
		l.users--
		e.releaseIfUnused(r.peer, l)
	}
}

func (e *Engine) releaseIfUnused(p *peer, l *loan) {
	if l.users == 0 && !l.kept && l.id != 0 {
		e.control(p, header(frameRelease, 0, l.id), nil)
	}
}

func (e *Engine) forgetLoan(p *peer, l *loan) {
	if l.kept {
		l.kept = false
		p.borrowed = slices.DeleteFunc(p.borrowed, func(other *loan) bool { return other == l })
		e.releaseIfUnused(p, l)
	}
}

func (e *Engine) keepLoan(p *peer, l *loan) {
	if slices.ContainsFunc(p.borrowed, func(other *loan) bool { return other.window == l.window }) {
		return
	}
	if len(p.borrowed) == maxLoans {
		e.forgetLoan(p, p.borrowed[0])
	}
	l.kept = true
	p.borrowed = append(p.borrowed, l)
}

// copyChunkOf copies the next chunk of a Put or Get under its lease.
func (e *Engine) copyChunkOf(r *request) {
	p, a, l := r.peer, &r.access, r.access.loan
	if l.latch.word != nil && !l.latch.set(latchBusy, latchRevoked) {
		e.forgetLoan(p, l)
		e.finish(r, outcomeClosed.err(key{rank: p.rank}))
		return
	}
	chunk := r.buf[r.offset:min(r.end, r.offset+copyChunk)]
	var err error
	if a.put {
		err = p.direct.Put(l.region, a.at+r.offset, chunk)
	} else {
		err = p.direct.Get(l.region, a.at+r.offset, chunk)
	}
	if l.latch.word != nil {
		if l.latch.unset(latchBusy); l.latch.has(latchRevoked) {
			e.forgetLoan(p, l)
		}
	}
	switch {
	case errors.Is(err, transport.ErrIndirect):
		l.indirect = err
		e.returnLoan(r)
		r.link.unlink()
		e.emulate(r)
	case err != nil:
		e.finish(r, e.blame(p, err))
	default:
		if r.offset += len(chunk); r.offset == r.end {
			p.traffic.last = directPath(l.region)
			e.finish(r, nil)
		}
	}
}

// emulate moves the whole of a Put or Get by frames. It takes a new id, since the
// old one may name a lease.
func (e *Engine) emulate(r *request) {
	p := r.peer
	p.accesses.remove(r.id)
	p.lastID++
	r.id, r.offset = p.lastID, 0
	p.accesses.add(r)
	if r.access.put {
		r.stage = putting
		p.sends.push(&r.link)
		p.backlog.stale = true
		e.attend(p)
		return
	}
	r.stage = awaiting
	e.control(p, header(frameGet, r.access.window, r.id), e.body().word(uint64(r.access.at)).word(uint64(r.end)))
}

// advancePut sends the next piece of a Put, or its end.
func (e *Engine) advancePut(p *peer, r *request) (n int, ok bool) {
	a := &r.access
	if n = min(r.end-r.offset, p.chunk); n > 0 {
		if ok = p.put(header(framePut, a.window, uint64(a.at+r.offset)), r.buf[r.offset:][:n]); ok {
			r.offset += n
		}
		return n, ok
	}
	r.link.unlink()
	r.stage = awaiting
	e.control(p, header(framePutEnd, a.window, r.id), e.body().word(uint64(a.at)).word(uint64(r.end)))
	return 0, true
}

func (e *Engine) onGot(p *peer, offset, id uint64, piece []byte) error {
	r := p.accesses.get(id)
	if r == nil {
		return nil
	}
	if r.stage != awaiting || r.access.put || offset != uint64(r.offset) || len(piece) > r.end-r.offset {
		return violation("a piece of no Get")
	}
	r.offset += lines.Read(r.buf[r.offset:], piece)
	return nil
}

func (e *Engine) onOutcome(p *peer, o outcome, id uint64, in *reader) error {
	r := p.accesses.get(id)
	switch {
	case r == nil: // given up, and released if need be
	case r.stage != opening && r.stage != awaiting, r.stage == awaiting && o == outcomeOK && r.offset != r.end:
		return violation("an answer out of turn")
	case r.stage == awaiting:
		p.traffic.last = byPipeline
		e.finish(r, o.err(key{rank: p.rank}))
	case o == outcomeIndirect:
		e.onLease(r, &loan{window: r.access.window, indirect: fmt.Errorf("its owner says: %q", in.text())})
	case o != outcomeOK:
		e.finish(r, o.err(key{rank: p.rank}))
	default:
		latchID, number, region := in.word(), in.length(), in.region()
		if in.bad || number > len(p.latches.theirs) {
			return violation("a malformed lease")
		}
		e.onLease(r, &loan{window: r.access.window, id: id, region: region, latch: p.latches.find(offer{id: latchID, latch: number})})
	}
	return nil
}

func (e *Engine) onLease(r *request, l *loan) {
	p := r.peer
	if r.access.view {
		e.mapView(r, l)
		return
	}
	// A lease with no latch cannot be revoked, so it lasts for one call only.
	if l.latch.word != nil || l.indirect != nil {
		e.keepLoan(p, l)
	}
	e.useLoan(r, l)
}

// abandonAccess gives up a one-sided request. Frames are handled in order, so the
// release finds whatever our last frame brought about.
func (e *Engine) abandonAccess(r *request, cause error) {
	if r.stage == opening || r.stage == awaiting {
		e.control(r.peer, header(frameRelease, 0, r.id), nil)
	}
	e.finish(r, cause)
}

// A View is a mapping of a window.
type View struct {
	engine *Engine
	mem    []byte
	end    func() // called under the lock; nil once closed
}

// Attach maps a window.
func (e *Engine) Attach(ctx context.Context, rawKey []byte) (*View, error) {
	k, err := e.checkKey(ctx, rawKey, pool.Read, 0, 0)
	if err != nil {
		return nil, err
	}
	if k.size == 0 {
		return nil, fmt.Errorf("comm: %w: the window is empty", ErrNoAttach)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if k.rank == e.config.Rank && !e.closed {
		return e.ownView(k)
	}
	v := &View{engine: e}
	r := e.newRequest(cancellable(ctx), &e.peers[k.rank], 0, nil)
	r.access, r.view = access{window: k.window, view: true, put: k.access&pool.Write != 0}, v
	e.startAccess(r)
	if _, err := e.collect(r); err != nil {
		return nil, err
	}
	return v, nil
}

func (e *Engine) mapView(r *request, l *loan) {
	p, v, err := r.peer, r.view, l.indirect
	var detach func()
	if err == nil {
		v.mem, detach, err = p.out.(transport.Attacher).Attach(l.region, r.access.put)
	}
	if err != nil {
		e.releaseIfUnused(p, l)
		e.finish(r, fmt.Errorf("comm: %w of rank %d: %w; use Get", ErrNoAttach, p.rank, err))
		return
	}
	v.end = func() {
		detach()
		e.releaseIfUnused(p, l)
	}
	e.finish(r, nil)
}

// Bytes returns the memory, or nil after Close.
func (v *View) Bytes() []byte {
	v.engine.mu.Lock()
	defer v.engine.mu.Unlock()
	return v.mem
}

// Close ends the view.
func (v *View) Close() {
	v.engine.mu.Lock()
	defer v.engine.mu.Unlock()
	if v.end != nil {
		v.end()
		v.mem, v.end = nil, nil
	}
}

// mapAgain maps length bytes of our own pool.
func mapAgain(at pool.Location, length int, writable bool) (mem []byte, unmap func(), err error) {
	skip := at.Offset % os.Getpagesize()
	whole, err := at.Segment.Map(at.Offset-skip, skip+length, writable)
	if err != nil {
		return nil, nil, err
	}
	return whole[skip:], func() { _ = shm.Unmap(whole) }, nil
}
