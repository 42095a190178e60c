package smcore

import (
	"slices"

	"github.com/gomca/gomca/framework/shm"
	"github.com/gomca/gomca/framework/transport"
)

// A fast box is a large ring that takes whole frames. Each direction of a pair has room
// for one, but a rank's budget allows it to use only a few at a time. So boxes follow
// the traffic. A connection gets one after its first few frames, if the budget allows.
// If not, it takes the place of a connection that has sent nothing during all the time
// in which it has itself sent enough to pay for the page faults. A box with little
// traffic is given back too, since its pages would only pile up.
//
// The sender moves between its queue and its box with a note in the ring that it is
// leaving. So order holds, and the receiver polls only one cache line. The receiver is
// the last to use a box, and so is the one that returns its pages to the system.

// A box is the state of one connection's fast box. It is the sender's.
type box struct {
	held      bool
	uses      uint64 // how often the connection has had it
	written   uint64 // its ring's position when the store last looked
	trimmedAt uint64 // its position at the latest trim
	lastUsed  uint64 // the store's epoch in which that last moved

	// While it is not held:
	frames, traffic int
	trims           uint64 // the store's, when frames began to count
	since           uint64 // the epoch from which traffic counts; 0 until the budget has refused
}

const (
	// A frame counts as this many bytes of traffic more than its payload.
	frameTraffic = 4 << 10
	// Taking another's box needs this many times its size in traffic.
	takeoverTraffic = 16
)

func (b *box) count(length int) { b.frames, b.traffic = b.frames+1, b.traffic+length+frameTraffic }

func (c *Conn) boxSize() int { return len(c.ours.box) - shm.RingSize(0) }

// BoxBytes returns the size of the fast box in which the connection now sends, or 0.
func (c *Conn) BoxBytes() int {
	if !c.box.held {
		return 0
	}
	return c.boxSize()
}

// askForBox moves to the fast box if the connection deserves it, and reports whether it did.
func (c *Conn) askForBox() bool {
	b, s := &c.box, c.store
	if trims := s.trims.Load(); b.uses > 0 && b.trims != trims {
		b.trims, b.frames = trims, 0 // to get its box back, it must send that many between two trims
	}
	if c.ours.box == nil || s.boxBudget < c.boxSize() || b.frames < s.boxThreshold || c.Err() != nil ||
		c.theirs.boxesReturned.Load() != b.uses {
		return false
	}
	takeover := b.since != 0 && b.traffic >= takeoverTraffic*c.boxSize()
	if b.since != 0 && !takeover && int(s.boxBytes.Load()) > s.boxBudget-c.boxSize() {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if takeover {
		s.reclaimBoxesLocked(b.since, s.boxBudget-c.boxSize())
	}
	if int(s.boxBytes.Load()) > s.boxBudget-c.boxSize() {
		b.since, b.traffic = s.newEpochLocked(), 0
		return false
	}
	if c.SendNote(transport.Header{}, note{kind: toBox}.encode(&c.note)) != nil {
		return false
	}
	c.Out, c.Divert, c.box = shm.NewProducer(c.ours.box), nil, box{held: true, uses: b.uses + 1}
	c.ledger.stalled = false
	s.boxHolders = append(s.boxHolders, c)
	s.boxBytes.Add(int64(c.boxSize()))
	s.scheduleTrimLocked()
	return true
}

// eachQuietHolderLocked calls f, as its sender, for each connection with a box that is
// not sending just now.
func (s *store) eachQuietHolderLocked(f func(c *Conn)) {
	for _, c := range slices.Clone(s.boxHolders) {
		c.AsSender(func() {
			if written := c.Out.Written(); written != c.box.written {
				c.box.written, c.box.lastUsed = written, s.epoch
			}
			f(c)
		})
	}
}

// newEpochLocked starts a period in which boxes must be used to count as busy.
func (s *store) newEpochLocked() uint64 {
	s.eachQuietHolderLocked(func(*Conn) {})
	s.epoch++
	return s.epoch
}

// reclaimBoxesLocked takes back boxes that have not been used since an epoch began, until
// the rest have at most so many bytes.
func (s *store) reclaimBoxesLocked(epoch uint64, keep int) {
	s.eachQuietHolderLocked(func(c *Conn) {
		if c.box.lastUsed < epoch && int(s.boxBytes.Load()) > keep {
			c.returnBoxLocked()
		}
	})
}

// minBoxTraffic is what a box must carry between two trims, in bytes of its ring.
const minBoxTraffic = 32 << 10

func (s *store) reclaimQuietBoxesLocked() {
	s.eachQuietHolderLocked(func(c *Conn) {
		if c.box.written-c.box.trimmedAt < minBoxTraffic {
			c.returnBoxLocked()
		}
		c.box.trimmedAt = c.box.written
	})
}

func (c *Conn) returnBoxLocked() {
	c.Out.Trim() // in case the peer is slow to read the note
	if c.SendNote(transport.Header{}, note{kind: toQueue}.encode(&c.note)) == nil {
		c.Out, c.Divert = c.queue, c.sendWithoutBox
		c.forgetBoxLocked()
	}
}

// forgetBoxLocked returns the box to the budget.
func (c *Conn) forgetBoxLocked() {
	if s := c.store; c.box.held {
		c.box.held = false
		s.boxHolders = slices.DeleteFunc(s.boxHolders, func(holder *Conn) bool { return holder == c })
		s.boxBytes.Add(-int64(c.boxSize()))
	}
}

// followPeer handles the note with which the peer leaves a ring.
func (c *Conn) followPeer(kind noteKind) error {
	box := c.theirs.box
	if box == nil || (kind == toBox) != (c.In == c.peerQueue) {
		return shm.ErrCorrupt
	}
	c.Release()
	if kind == toBox {
		c.In = shm.NewConsumer(box)
		return nil
	}
	c.In = c.peerQueue
	if shm.Punch(box[:cap(box)]) != nil {
		clear(box)
	}
	c.ours.boxesReturned.Add(1)
	return nil
}
