package rma

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/gomca/gomca/framework/internal/lines"
	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/wire"
	"github.com/gomca/gomca/framework/transport"
)

// A lease is the holder's side of direct access to a window.
type lease struct {
	peer   *peer
	id     uint64
	region transport.Region
	word   link.StateWord
	mapped bool

	// Mu is held for each piece. What follows changes under the link's lock as well.
	mu     sync.Mutex
	mem    []byte // the window itself, if it is mapped
	detach func()
	ended  error
}

func (p *peer) newLease(result wire.Result, word link.StateWord, c *call) *lease {
	l := &lease{peer: p, id: result.ID, region: result.Region, word: word}
	if result.Region.Mechanism == transport.Mapped && p.link.CanAttach() && (!c.forCache || p.mayKeepMapped(l.region.Size)) {
		var err error
		l.mem, l.detach, err = p.link.Attach(result.Region, c.writable)
		l.mapped = err == nil // if not, the transport may still have a way to copy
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

// enter starts an access, during which the window stays open. If it succeeds, leave
// must follow.
func (l *lease) enter() error {
	if !l.mapped {
		l.peer.link.Lock()
	}
	l.mu.Lock()
	if l.beginLocked() {
		return nil
	}
	err := l.ended
	l.unlock()
	if err == nil {
		err = refusal(wire.Closed, l.peer.link.Rank())
	}
	return err
}

// beginLocked marks the lease busy, unless it has ended or been revoked.
func (l *lease) beginLocked() bool {
	return l.ended == nil && (l.word.Number == 0 || l.word.SetFirst(busy))
}

// finishLocked undoes that, and reports whether the owner is waiting for the lease to end.
func (l *lease) finishLocked() bool { return l.word.Number != 0 && l.word.Lower(busy)&revoked != 0 }

func (l *lease) endRevoked() { l.lockAndEnd(refusal(wire.Closed, l.peer.link.Rank())) }

func (l *lease) leave() {
	awaited := l.finishLocked()
	if l.unlock(); awaited {
		l.endRevoked()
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
	if !l.mapped {
		old, err = l.updateUnmapped(*op)
	} else if word := wordAt(l.mem[op.Offset:]); word != nil {
		old = updateWord(word, op)
	} else {
		err = errUnaligned
	}
	l.leave()
	return old, err
}

func (l *lease) updateUnmapped(op wire.Access) (old int64, err error) {
	err = l.peer.link.UseWord(l.region, op.Offset, func(word *atomic.Int64) { old = updateWord(word, &op) })
	if err != nil && !errors.Is(err, transport.ErrIndirect) {
		err = l.peer.blame(err)
	}
	return old, err
}
