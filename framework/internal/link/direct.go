package link

import (
	"fmt"
	"sync/atomic"

	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/transport"
)

// Everything in this file needs the receive lock. The calls of [transport.Direct]
// take the send lock too, since they may run beside no other call of the connection.

// CopyPiece bounds one direct copy, and so how long it holds the link and holds up
// the garbage collector.
const CopyPiece = 512 << 10

// Direct reports whether the connection can copy to and from the peer's memory.
func (l *Link) Direct() bool { return l.direct != nil }

// ErrEnding refuses a direct call on a connection that sends nothing more. The link's
// handlers will soon hear why.
var ErrEnding = fmt.Errorf("%w: the connection is ending", transport.ErrIndirect)

// lockDirect takes the send lock, unless there can be no direct call now.
func (l *Link) lockDirect() (err error) {
	l.sendMu.Lock()
	switch {
	case l.paused:
		err = ErrEnding
	case l.direct == nil:
		err = transport.ErrIndirect
	default:
		return nil
	}
	l.sendMu.Unlock()
	return err
}

// Export makes buf, which is not empty, reachable by the peer.
func (l *Link) Export(buf []byte, access pool.Access) (transport.Region, error) {
	if err := l.lockDirect(); err != nil {
		return transport.Region{}, err
	}
	defer l.sendMu.Unlock()
	return l.direct.Export(buf, access)
}

// Unexport undoes the Export that made a region, unless that is zero, and zeroes it.
func (l *Link) Unexport(r *transport.Region) {
	if r.Size != 0 && l.lockDirect() == nil { // otherwise closing the connection does it
		l.direct.Unexport(*r)
		l.sendMu.Unlock()
	}
	*r = transport.Region{}
}

// Copy moves a piece between buf and a region of the peer's: into the region if put is set.
func (l *Link) Copy(r transport.Region, offset int, buf []byte, put bool) error {
	if err := l.lockDirect(); err != nil {
		return err
	}
	defer l.sendMu.Unlock()
	if put {
		return l.direct.Put(r, offset, buf)
	}
	return l.direct.Get(r, offset, buf)
}

// CanAttach reports whether the connection is a [transport.Attacher].
func (l *Link) CanAttach() bool {
	_, ok := transport.As[transport.Attacher](l.out)
	return ok
}

// Attach maps a region of the peer's. The connection must be able to.
func (l *Link) Attach(r transport.Region, writable bool) (mem []byte, detach func(), err error) {
	if err := l.lockDirect(); err != nil {
		return nil, nil, err
	}
	defer l.sendMu.Unlock()
	attacher, _ := transport.As[transport.Attacher](l.out)
	return attacher.Attach(r, writable)
}

// UseWord works on a word of the peer's memory, or returns [transport.ErrIndirect].
func (l *Link) UseWord(r transport.Region, offset int, use func(*atomic.Int64)) error {
	if err := l.lockDirect(); err != nil {
		return err
	}
	defer l.sendMu.Unlock()
	if words, ok := transport.As[transport.Atomics](l.out); ok {
		return words.UseWord(r, offset, use)
	}
	return transport.ErrIndirect
}

// Variants returns the transport's names for its ways of copying, also after it has closed.
func (l *Link) Variants() []string { return l.variants }

// A StateWord is a word of shared memory in which the two ends of a link settle a
// race without a round trip. It belongs to one transfer or lease at a time:
//
//	| id, 56 bits | flags, 8 bits |
//
// The side that took it may reuse it as soon as it has finished. A peer that comes
// late then finds another id, and can set nothing. It is valid until the link's
// handlers hear Disconnecting.
type StateWord struct {
	word   *atomic.Uint64
	ID     uint64
	Number int // from 1; 0 if there is no word
}

// Set adds flags, unless the word has any of some others or another id.
func (w StateWord) Set(flags, unless uint64) bool {
	// Two honest ends change a word only a few times, so the bound is for a corrupt peer.
	for range 64 {
		old := w.word.Load()
		if old>>8 != w.ID || old&unless != 0 {
			return false
		}
		if w.word.CompareAndSwap(old, old|flags) {
			return true
		}
	}
	return false
}

// Has reports whether there is a word, and it has the id and one of the flags.
func (w StateWord) Has(flags uint64) bool {
	if w.word == nil {
		return false
	}
	now := w.word.Load()
	return now>>8 == w.ID && now&flags != 0
}

// Raise adds flags to a word that cannot have been reused, and returns the old ones.
func (w StateWord) Raise(flags uint64) (old uint64) { return w.word.Or(flags) }

// Add adds to a word that cannot have been reused, and returns the sum.
func (w StateWord) Add(delta uint64) uint64 { return w.word.Add(delta) }

type wordTable struct {
	ours, theirs []atomic.Uint64
	used         int   // how many of ours have ever been taken
	free         []int // the numbers of those that came back
	lastID       uint64
}

// NewID returns a number that the link has not used before, for a transfer or a lease.
func (l *Link) NewID() uint64 {
	l.words.lastID++
	return l.words.lastID
}

// TakeWord returns one of our words with no flags, or the zero StateWord if none is left.
func (l *Link) TakeWord(id uint64) StateWord {
	t := &l.words
	var number int
	switch n := len(t.free); {
	case n > 0:
		number, t.free = t.free[n-1], t.free[:n-1]
	case t.used < len(t.ours):
		t.used++
		number = t.used
	default:
		return StateWord{}
	}
	t.ours[number-1].Store(id << 8)
	return StateWord{&t.ours[number-1], id, number}
}

// ReturnWord takes back a word from TakeWord, unless that is zero, and zeroes it.
func (l *Link) ReturnWord(w *StateWord) {
	if w.Number != 0 {
		l.words.free = append(l.words.free, w.Number)
	}
	*w = StateWord{}
}

// PeerWord returns the word that the peer names, or false if it has no such word.
func (l *Link) PeerWord(number int, id uint64) (StateWord, bool) {
	if number == 0 || number > len(l.words.theirs) {
		return StateWord{}, number == 0
	}
	return StateWord{&l.words.theirs[number-1], id, number}, true
}
