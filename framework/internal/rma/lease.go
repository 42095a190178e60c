package rma

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/gomca/gomca/framework/internal/lines"
	"github.com/gomca/gomca/framework/internal/wire"
	"github.com/gomca/gomca/framework/transport"
)

// A lease is the holder's side of direct access to a window.
type lease struct {
	peer       *peer
	id, window uint64
	region     transport.Region
	word       leaseWord
	mapped     bool

	// Mu is held for each piece, and is shared by the leases that share the word. What follows
	// changes under the link's lock as well.
	mu     *sync.Mutex
	mem    []byte // the window itself, if it is mapped
	detach func()
	ended  error
}

// maxMapped bounds the leases in this process that keep their windows mapped, to a quarter of the
// mappings that Linux allows by default. The others leave mapping to the transport, at each access.
const maxMapped = 1 << 14

var mappedLeases atomic.Int32

func (p *peer) newLease(result wire.Result, word leaseWord, c *call) *lease {
	if p.wordLocks[word.Number] == nil {
		p.wordLocks[word.Number] = new(sync.Mutex)
	}
	l := &lease{peer: p, id: result.ID, window: c.access.Window, region: result.Region, word: word, mu: p.wordLocks[word.Number]}
	mappable := l.region.Mechanism == transport.Mapped && p.link.CanAttach() && mappedLeases.Load() < maxMapped
	if mappable && (!c.forCache || p.mayKeepMapped(l.region.Size)) {
		var err error
		l.mem, l.detach, err = p.link.Attach(l.region, c.writable)
		if err == nil { // if not, the transport may still have a way to copy
			l.mapped = true
			mappedLeases.Add(1)
		}
	}
	p.leases[l.id] = l
	return l
}

// end gives the lease back, after the piece that is being copied. It needs the link's lock.
func (l *lease) end(cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ended != nil {
		return
	}
	if l.mapped {
		l.detach()
		mappedLeases.Add(-1)
	}
	l.ended, l.mem = cause, nil
	delete(l.peer.leases, l.id)
	l.peer.link.Signal(wire.KindRelease, l.id)
}

func (l *lease) lockAndEnd(cause error) {
	l.peer.link.Lock()
	defer l.peer.link.Unlock()
	l.end(cause)
}

// onRevoke ends a lease, unless our Release has crossed the frame.
func (p *peer) onRevoke(f wire.Revoke) error {
	word, ok := p.link.PeerWord(f.Word, 0)
	if !ok {
		return wire.Violation("a lease with no such word")
	}
	if l := p.leases[f.ID]; l != nil {
		l.end(refusal(wire.Closed, p.link.Rank()))
	}
	leaseWord{word}.revoked()
	return nil
}

// errFrameDue sends one access by way of the owner, and leaves the lease as it is.
var errFrameDue = fmt.Errorf("%w: a frame from the owner must come first", transport.ErrIndirect)

// enter starts an access, during which the window stays open. If it succeeds, leave must follow.
//
// Two frames can stand in its way: a Revoke, which may be for this lease, and the Result of a write
// to this window that was given up. If they have not arrived, the error is [transport.ErrIndirect].
// The access then goes in frames, which the owner handles in order.
func (l *lease) enter() error {
	err := l.tryEnter()
	if err == errFrameDue { //nolint:errorlint // it comes unwrapped
		l.peer.link.Drain()
		err = l.tryEnter()
	}
	return err
}

func (l *lease) tryEnter() error {
	if l.peer.anyUnsettled.Load() && l.peer.isUnsettled(l.window) {
		return errFrameDue
	}
	if !l.mapped {
		l.peer.link.Lock()
	}
	l.mu.Lock()
	err := l.ended
	if err == nil {
		open := l.word.enter(l.id)
		if open {
			return nil
		}
		l.word.leave(l.id)
		err = errFrameDue
	}
	l.unlock()
	return err
}

func (l *lease) leave() {
	revoking := l.word.leave(l.id)
	l.unlock()
	if revoking {
		l.peer.link.Drain() // the owner may be waiting for our Release
	}
}

func (l *lease) unlock() {
	l.mu.Unlock()
	if !l.mapped {
		l.peer.link.Unlock()
	}
}

// copyPiece moves up to [link.CopyPiece] bytes. After [transport.ErrIndirect] the lease
// has ended, and frames still work.
func (l *lease) copyPiece(offset int, buf []byte, put bool) error {
	err := l.enter()
	if err != nil {
		return err
	}
	switch {
	case l.mapped:
		l.copyMapped(offset, buf, put)
	case len(buf) > 0:
		err = l.peer.link.Copy(l.region, offset, buf, put)
	}
	l.leave()
	if err != nil {
		return l.explain(err)
	}
	return nil
}

func (l *lease) copyMapped(offset int, buf []byte, put bool) {
	dst, src := buf, l.mem[offset:][:len(buf)]
	if put {
		dst, src = src, dst
	}
	lines.Write(dst, src)
}

// explain takes the error of a direct call.
func (l *lease) explain(err error) error {
	if errors.Is(err, transport.ErrIndirect) {
		l.lockAndEnd(transport.ErrIndirect)
		return err
	}
	return l.peer.blame(err)
}

// update performs an atomic operation, or returns [transport.ErrIndirect] if the owner must.
func (l *lease) update(op *wire.Access) (old int64, err error) {
	if err := l.enter(); err != nil {
		return 0, err
	}
	if l.mapped {
		old, err = updateAt(l.mem, op)
	} else {
		old, err = l.updateUnmapped(*op)
	}
	l.leave()
	return old, err
}

func updateAt(mem []byte, op *wire.Access) (old int64, err error) {
	word := wordAt(mem[op.Offset:])
	if word == nil {
		return 0, errUnaligned
	}
	return updateWord(word, op), nil
}

// updateUnmapped has the transport reach the word, or else maps the window for this one operation.
func (l *lease) updateUnmapped(op wire.Access) (old int64, err error) {
	conn := l.peer.link
	err = conn.UseWord(l.region, op.Offset, func(word *atomic.Int64) { old = updateWord(word, &op) })
	if err != nil && conn.CanAttach() {
		if mem, detach, err := conn.Attach(l.region, true); err == nil {
			defer detach()
			return updateAt(mem, &op)
		}
	}
	if err != nil && !errors.Is(err, transport.ErrIndirect) {
		err = l.peer.blame(err)
	}
	return old, err
}
