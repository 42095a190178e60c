package rma

import (
	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/wire"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/transport"
)

// This file is the owner's side of a peer's accesses.

// A grant is the owner's record of a lease.
type grant struct {
	window *Window
	peer   *peer // nil for a view of our own
	id     uint64
	view   bool
	region transport.Region
	word   leaseWord
}

// onAccess serves a request. It posts the Result at once, except for a Get that is allowed, whose
// Result follows its bytes. The window may be nil, and then refuses everything as closed.
func (p *peer) onAccess(access wire.Access) error {
	if p.grants[access.ID] != nil || p.replies[access.ID] != nil || len(p.replies) >= maxWindows {
		return wire.Violation("an access to a window that repeats an id, or is one too many")
	}
	w, result := p.table.windows[access.Window], wire.Result{ID: access.ID}
	switch access.Op {
	case wire.OpLease, wire.OpView:
		result = p.grant(w, access)
	case wire.OpPutEnd: // a window that is open now was open for all the pieces
		result.Outcome = w.use(pool.Write, access.Offset, access.Length, func([]byte) {})
	case wire.OpGet:
		result.Outcome = w.use(pool.Read, access.Offset, access.Length, func([]byte) {})
		if result.Outcome == wire.Done {
			r := &reply{peer: p, window: w, id: access.ID, offset: access.Offset, end: access.Offset + access.Length}
			r.slot.Item = r
			p.replies[r.id] = r
			p.link.EnqueueBulk(&r.slot)
			return nil
		}
	default:
		result.Value, result.Outcome = w.update(access)
	}
	p.link.Post(result.Encode())
	return nil
}

// grant exports a window, which may be nil, for a lease or a view. Leases take turns at the peer's
// words. Each grant holds the link open, since only the link can tell us when the peer has finished.
func (p *peer) grant(w *Window, access wire.Access) wire.Result {
	g := &grant{window: w, peer: p, id: access.ID, view: access.Op == wire.OpView}
	switch {
	case w == nil || w.closed:
		return wire.Result{ID: g.id, Outcome: wire.Closed}
	case len(p.grants) >= maxWindows:
		return wire.Result{ID: g.id, Outcome: wire.Full}
	}
	err := transport.ErrIndirect
	if len(w.buf) > 0 {
		g.region, err = p.link.Export(w.buf, w.key.access)
	}
	if err != nil {
		return wire.Result{ID: g.id, Outcome: wire.Indirect, Cause: err.Error()}
	}
	w.addGrant(g)
	if !g.view && len(p.words) > 0 {
		g.word = p.words[p.leasesGranted%len(p.words)]
		p.leasesGranted++
	}
	p.grants[g.id] = g
	p.link.Hold(1)
	return wire.Result{ID: g.id, Word: g.word.Number, Region: g.region}
}

// revoke tells the holder that the window has closed. If the word shows that the lease is not in use,
// it can never be used again, and so ends at once, even if the holder is stopped. Otherwise, or if
// there is no word, it lasts until the holder's Release or its departure.
func (g *grant) revoke() {
	g.peer.link.Post(wire.Revoke{ID: g.id, Word: g.word.Number}.Encode())
	inUse := g.word.revoke(g.id)
	if g.word.Number != 0 && !inUse {
		g.end()
	} else {
		g.peer.link.Expect()
	}
}

// end undoes a grant whose holder no longer touches the window.
func (g *grant) end() {
	l := g.peer.link
	delete(g.peer.grants, g.id)
	l.Unexport(&g.region)
	l.Hold(-1)
	g.window.removeGrant(g)
}

// onRelease ends a lease, or a Get that its caller has abandoned.
func (p *peer) onRelease(id uint64) {
	if g := p.grants[id]; g != nil {
		g.end()
	} else if r := p.replies[id]; r != nil {
		r.finish()
	}
}

// onPut writes a piece, or drops it if the window refuses. The Access that follows reports which.
func (p *peer) onPut(piece wire.Piece, payload []byte) {
	p.table.windows[piece.Of].use(pool.Write, piece.Offset, len(payload), func(mem []byte) { writeForPeer(p.link, mem, payload) })
}

// A reply is the bytes of a peer's Get, on their way.
type reply struct {
	slot        link.Slot
	peer        *peer
	window      *Window
	id          uint64
	offset, end int
}

// Advance implements [link.Item]. It sends the next piece, and then the Result if that was the last
// or the window has closed meanwhile.
func (r *reply) Advance() (n int, ok bool) {
	l := r.peer.link
	n, ok = min(r.end-r.offset, l.Info().Chunk), true
	outcome := r.window.use(pool.Read, r.offset, n, func(mem []byte) {
		ok = l.Send(wire.Piece{Kind: wire.KindGot, Of: r.id, Offset: r.offset}.Header(), readForPeer(mem))
	})
	if !ok {
		return 0, false
	}
	r.offset += n
	if r.offset == r.end || outcome != wire.Done {
		r.finish()
		l.Post(wire.Result{ID: r.id, Outcome: outcome}.Encode())
	}
	return n, true
}

func (r *reply) finish() {
	r.slot.Remove()
	delete(r.peer.replies, r.id)
}
