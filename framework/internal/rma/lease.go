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

// A lease is the holder's side of direct access to a window.
type lease struct {
	peer       *peer
	id, window uint64
	region     transport.Region
	word       leaseWord
	mapped     bool

	// Mu is held for each piece, and is shared by the leases that share the word. It guards the pacer.
	// The rest changes only inside the monitor as well.
	mu     *sync.Mutex
	pacer  progress.Pacer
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
	mappable := l.region.Mechanism == transport.Mapped && mappedLeases.Load() < maxMapped
	if mappable && (!c.forCache || p.mayKeepMapped(l.region.Size)) {
		var err error
		l.mem, l.detach, err = attach(p.link, l.region, c.writable)
		if err == nil { // if not, the transport may still have a way to copy
			l.mapped = true
			mappedLeases.Add(1)
		}
	}
	p.leases[l.id] = l
	return l
}

// end gives the lease back, after the piece that is being copied.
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
	l.peer.link.Post(wire.Signal(wire.KindRelease, l.id))
}

// onRevoke ends a lease, unless our Release has crossed the frame.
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

// access runs f outside the monitor, while the window is kept open. F is given the connection's direct
// calls, unless the window is mapped.
//
// Two frames can stand in its way: a Revoke, which may be for this lease, and the Result of a write
// to this window that was given up. If they have not arrived, the error is [transport.ErrIndirect].
// The access then goes in frames, which the owner handles in order.
func (l *lease) access(f func(d *link.Direct) error) error {
	err := l.try(f)
	if err == errFrameDue { //nolint:errorlint // it comes unwrapped
		l.peer.table.poller.Do(l.peer.link.Drain)
		err = l.try(f)
	}
	return err
}

func (l *lease) try(f func(d *link.Direct) error) (err error) {
	p := l.peer
	if p.anyUnsettled.Load() && p.isUnsettled(l.window) {
		return errFrameDue
	}
	poller, pollDue := p.table.poller, false
	if l.mapped {
		pollDue, err = l.whileOpen(f, nil)
		if pollDue {
			poller.Tend(p.link.Drain)
		}
		return err
	}
	poller.Do(func() {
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

// whileOpen runs f under the lease's word, unless the lease has ended or is being revoked. It reports
// whether the link should be polled now: the owner may be waiting for our Release, and a rank that only
// makes accesses must still serve its peers.
func (l *lease) whileOpen(f func(d *link.Direct) error, d *link.Direct) (pollDue bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ended != nil {
		return false, l.ended
	}
	err = errFrameDue
	if open := l.word.enter(l.id); open {
		err = f(d)
	}
	revoking := l.word.leave(l.id)
	return revoking || l.pacer.Due(), err
}

// copyPiece moves up to [link.CopyPiece] bytes. After [transport.ErrIndirect], frames still work.
func (l *lease) copyPiece(offset int, buf []byte, put bool) error {
	var failure error
	err := l.access(func(d *link.Direct) error {
		switch {
		case l.mapped && put:
			lines.Write(l.mem[offset:][:len(buf)], buf)
		case l.mapped:
			lines.Write(buf, l.mem[offset:][:len(buf)])
		case len(buf) > 0:
			failure = d.Copy(l.region, offset, buf, put)
		}
		return nil
	})
	switch {
	case failure == nil:
		return err
	case errors.Is(failure, transport.ErrIndirect):
		l.peer.table.poller.Do(func() { l.end(transport.ErrIndirect) })
		return failure
	}
	return l.peer.blame(failure)
}

// update performs an atomic operation, or returns [transport.ErrIndirect] if the owner must.
func (l *lease) update(op *wire.Access) (old int64, err error) {
	err = l.access(func(d *link.Direct) (err error) {
		if l.mapped {
			old, err = updateAt(l.mem, op)
		} else {
			old, err = l.updateUnmapped(d, *op)
		}
		return err
	})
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
func (l *lease) updateUnmapped(d *link.Direct, op wire.Access) (old int64, err error) {
	err = transport.ErrIndirect
	if d.Atomics != nil {
		err = d.Atomics.UseWord(l.region, op.Offset, func(word *atomic.Int64) { old = updateWord(word, &op) })
	}
	if err != nil && d.Attacher != nil {
		if mem, detach, err := d.Attacher.Attach(l.region, true); err == nil {
			defer detach()
			return updateAt(mem, &op)
		}
	}
	if err != nil && !errors.Is(err, transport.ErrIndirect) {
		err = l.peer.blame(err)
	}
	return old, err
}
