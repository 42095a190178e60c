package rma

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/gomca/gomca/framework/internal/lines"
	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/progress"
	"github.com/gomca/gomca/framework/internal/wire"
	"github.com/gomca/gomca/framework/transport"
)

// A lease is the holder's side of direct access to a window. It is either mapped, and then its
// accesses are loads and stores that never enter the monitor, or each access goes through the
// connection, under [link.Link.Use].
type lease struct {
	peer       *peer
	id, window uint64
	region     transport.Region
	word       leaseWord
	mem        []byte // the window itself, or nil if the lease is not mapped; invalid once it has ended
	detach     func()

	// ended is why the lease has ended, or nil. It is set inside the monitor.
	ended atomic.Pointer[error]

	// mu is held for each piece, and is shared by the leases that share the word. It guards the
	// pacer, and keeps mem mapped.
	mu    *sync.Mutex
	pacer progress.Pacer
}

// maxMapped bounds the leases in this process that keep their windows mapped, to a quarter of the
// mappings that Linux allows by default. The others leave mapping to the transport, at each access.
const maxMapped = 1 << 14

var mappedLeases atomic.Int32

// newLease records the lease that the owner has granted for a call, and maps the window if the
// limits allow.
func (p *peer) newLease(result wire.Result, word leaseWord, c *call) *lease {
	l := &lease{peer: p, id: result.ID, window: c.request.Window, region: result.Region, word: word, mu: &p.wordLocks[word.Number%leaseWords]}
	mappable := l.region.Mechanism == transport.Mapped && mappedLeases.Load() < maxMapped
	if mappable && (!c.forCache || p.mayKeepMapped(l.region.Size)) {
		mem, detach, err := attach(p.link, l.region, c.writable)
		if err == nil { // if not, the transport may still have a way to copy
			l.mem, l.detach = mem, detach
			mappedLeases.Add(1)
		}
	}
	p.leases[l.id] = l
	return l
}

// end makes later accesses fail with cause, and gives the lease back. It is called inside the monitor.
//
// The Release must not leave while a piece is being copied. For a mapped lease, end waits for that
// piece, which is one copy within memory. A copy through the connection may take as long as the
// network does, and the whole rank would stand still if end waited. Nor need it: the link sends
// nothing until that copy has finished.
func (l *lease) end(cause error) {
	if l.ended.Load() != nil {
		return
	}
	l.ended.Store(&cause)
	if l.mem != nil {
		l.mu.Lock()
		l.detach()
		l.mu.Unlock()
		mappedLeases.Add(-1)
	}
	delete(l.peer.leases, l.id)
	l.peer.link.Post(wire.Signal(wire.KindRelease, l.id))
}

// onRevoke ends a lease, unless our Release has crossed the frame. Either way it takes the Revoke
// off the word's count, so that the word's other leases can be used again.
func (p *peer) onRevoke(f wire.Revoke) error {
	word, ok := p.link.PeerWord(f.Word, 0)
	if !ok {
		return wire.Violation("a lease with no such word")
	}
	if l := p.leases[f.ID]; l != nil {
		l.end(refusal(wire.Closed, p.link.Info().Rank))
	}
	leaseWord{word}.revoked()
	return nil
}

// errFrameDue sends one access by way of the owner, and leaves the lease as it is.
var errFrameDue = fmt.Errorf("%w: a frame from the owner must come first", transport.ErrIndirect)

// run calls f outside the monitor, while the window is kept open. F is given the connection's direct
// calls, unless the lease is mapped.
//
// Two frames can stand in its way: a Revoke, which may be for this lease, and the Result of a write
// to this window that was abandoned. Run then handles what has arrived, and tries once more. If the
// frame is still due, the error is [transport.ErrIndirect], and the access must go in frames, which
// the owner handles in order.
func (l *lease) run(f func(d *link.Direct) error) error {
	err := l.try(f)
	if err == errFrameDue { //nolint:errorlint // it comes unwrapped
		l.peer.table.poller.Do(l.peer.link.Drain)
		err = l.try(f)
	}
	return err
}

// try is one attempt of run. It also sees that the link is polled now and then, since a rank that
// only makes accesses must still serve its peers.
func (l *lease) try(f func(d *link.Direct) error) (err error) {
	p := l.peer
	if p.anyAbandoned.Load() && p.hasAbandonedWrite(l.window) {
		return errFrameDue
	}
	if l.mem != nil {
		pollDue, err := l.whileOpen(f, nil)
		if pollDue {
			p.table.poller.DoAndServe(p.link.Drain)
		}
		return err
	}
	p.table.poller.Do(func() {
		err = p.link.Use(func(d *link.Direct, err error) error {
			if err == nil {
				_, err = l.whileOpen(f, d)
			}
			return err
		})
		p.link.Drain() // it has not been polled meanwhile
	})
	return err
}

// whileOpen calls f with the lease marked as in use in its word, unless the lease has ended or the
// word counts a Revoke. It reports whether the link should be polled now: because a Revoke is on its
// way, whose sender may be waiting for our Release, or because many accesses have gone by.
func (l *lease) whileOpen(f func(d *link.Direct) error, d *link.Direct) (pollDue bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if cause := l.ended.Load(); cause != nil {
		return false, *cause
	}
	err = errFrameDue
	open := l.word.beginAccess(l.id)
	if open {
		err = f(d)
	}
	revoking := l.word.endAccess(l.id)
	return revoking || l.pacer.Due(), err
}

// copyPiece moves up to [link.CopyPiece] bytes. After [transport.ErrIndirect], frames still work. If
// that error is the transport's own, no later copy would succeed either, so the lease ends.
func (l *lease) copyPiece(offset int, buf []byte, put bool) error {
	var copyErr error
	err := l.run(func(d *link.Direct) error {
		switch {
		case l.mem != nil && put:
			lines.Write(l.mem[offset:][:len(buf)], buf)
		case l.mem != nil:
			lines.Write(buf, l.mem[offset:][:len(buf)])
		case len(buf) > 0:
			copyErr = d.Copy(l.region, offset, buf, put)
		}
		return nil
	})
	switch {
	case copyErr == nil:
		return err
	case errors.Is(copyErr, transport.ErrIndirect):
		l.peer.table.poller.Do(func() { l.end(transport.ErrIndirect) })
		return copyErr
	}
	return l.peer.blame(copyErr)
}

// update performs an atomic operation, or returns [transport.ErrIndirect] if the owner must.
func (l *lease) update(op *wire.Access) (old int64, err error) {
	err = l.run(func(d *link.Direct) (err error) {
		if l.mem != nil {
			old, err = updateAt(l.mem, op)
		} else {
			old, err = l.updateUnmapped(d, *op)
		}
		return err
	})
	return old, err
}

// updateAt performs an atomic operation on a mapping of the whole window.
func updateAt(mem []byte, op *wire.Access) (old int64, err error) {
	word := wordAt(mem[op.Offset:])
	if word == nil {
		return 0, errUnaligned
	}
	return updateWord(word, op), nil
}

// updateUnmapped has the transport reach the word, or else maps the window for this one operation.
func (l *lease) updateUnmapped(d *link.Direct, op wire.Access) (old int64, err error) {
	err = transport.ErrIndirect
	if d.Atomics != nil {
		err = d.Atomics.UseWord(l.region, op.Offset, func(word *atomic.Int64) { old = updateWord(word, &op) })
	}
	if err != nil && d.Attacher != nil {
		mem, detach, attachErr := d.Attacher.Attach(l.region, true)
		if attachErr == nil {
			defer detach()
			return updateAt(mem, &op)
		}
	}
	if err != nil && !errors.Is(err, transport.ErrIndirect) {
		err = l.peer.blame(err)
	}
	return old, err
}
