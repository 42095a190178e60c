package smcore

import (
	"slices"
	"sync/atomic"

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
// Only a connection's sender can give its box back, and to become that may mean waiting
// for a lock that the caller of any Send holds. So the store takes boxes back on goroutines
// of its own, which nothing waits for, and a Send only starts one.
//
// The sender moves between its queue and its box with a note in the ring that it is
// leaving. So order holds, and the receiver polls only one cache line. The receiver is
// the last to use a box, and so is the one that returns its pages to the system.

// A box is the state of one connection's fast box. It is the sender's, and held
// changes only under the store's lock.
type box struct {
	held      bool
	uses      uint64 // how often the connection has had it
	written   uint64 // its ring's position when the store last looked
	trimmedAt uint64 // its position at the latest trim
	lastUsed  uint64 // the store's epoch in which that last moved

	// While it is not held:
	frames, traffic int
	trims           uint64 // the store's, when frames began to count
	refused         bool   // the budget has had no room for it
}

// A takeover is the state of a connection's attempts to get another's share of the budget.
type takeover struct {
	running atomic.Bool // an attempt has been started and has not ended
	// The epoch that began as the latest attempt ended, or 0 if there has been none since
	// the connection last had its box. The store's lock guards it.
	since uint64
}

const (
	// A frame counts as this many bytes of traffic more than its payload.
	frameTraffic = 4 << 10
	// Taking another's box needs this many times its size in traffic.
	takeoverTraffic = 16
)

func (b *box) count(length int) { b.frames, b.traffic = b.frames+1, b.traffic+length+frameTraffic }

func (c *Conn) boxSize() int { return len(c.ours.box) - shm.RingSize(0) }

// heldBoxSize returns the size of the fast box in which the connection now sends, or 0.
func (c *Conn) heldBoxSize() int {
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
	if !s.hasRoomFor(c) {
		c.attemptTakeover()
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.hasRoomFor(c) {
		return false
	}
	if err := c.SendNote(transport.Header{}, note{kind: toBox}.encode(&c.note)); err != nil {
		return false
	}
	c.Out, c.Divert, c.box = shm.NewProducer(c.ours.box), nil, box{held: true, uses: b.uses + 1}
	c.ledger.stalled, c.takeover.since = false, 0
	s.boxHolders = append(s.boxHolders, c)
	s.boxBytes.Add(int64(c.boxSize()))
	s.scheduleTrimLocked()
	return true
}

// hasRoomFor reports whether the budget allows one more box, of the connection's size.
func (s *store) hasRoomFor(c *Conn) bool { return int(s.boxBytes.Load())+c.boxSize() <= s.boxBudget }

// attemptTakeover is for a sender that the budget refuses. It has the store look for an idle box
// at the first refusal, and again whenever the connection has sent enough since the last look.
func (c *Conn) attemptTakeover() {
	b := &c.box
	switch {
	case c.takeover.running.Load():
		b.traffic = 0 // it counts from the end of the attempt
	case !b.refused || b.traffic >= takeoverTraffic*c.boxSize():
		b.refused, b.traffic = true, 0
		c.takeover.running.Store(true)
		go c.store.makeRoomFor(c)
	}
}

// makeRoomFor takes back boxes that have not been used since the connection's previous attempt,
// until the budget has room for its own, which a later Send then takes. It ends by starting the
// epoch against which the next attempt judges. So a first attempt takes nothing: it only notes
// how far each holder has written.
func (s *store) makeRoomFor(c *Conn) {
	defer c.takeover.running.Store(false)
	s.eachHolder(func(holder *Conn) {
		if holder.box.lastUsed < c.takeover.since && !s.hasRoomFor(c) {
			holder.returnBoxLocked()
		}
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	s.epoch++
	if !c.box.held {
		c.takeover.since = s.epoch
	}
}

// eachHolder notes, for each connection with a box, whether it has used the box, and calls f. It
// does both as that connection's sender and with the store's lock, which it takes second, as Send
// does. It passes over a connection whose sender declines. It may wait; see [shm.Conn.AsSender].
func (s *store) eachHolder(f func(holder *Conn)) {
	s.mu.Lock()
	holders := slices.Clone(s.boxHolders)
	s.mu.Unlock()
	for _, c := range holders {
		c.AsSender(func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			if !c.box.held { // it was taken back while we waited
				return
			}
			if written := c.Out.Written(); written != c.box.written {
				c.box.written, c.box.lastUsed = written, s.epoch
			}
			f(c)
		})
	}
}

// minBoxTraffic is what a box must carry between two trims, in bytes of its ring.
const minBoxTraffic = 32 << 10

func (s *store) reclaimQuietBoxes() {
	s.eachHolder(func(c *Conn) {
		if c.box.written-c.box.trimmedAt < minBoxTraffic {
			c.returnBoxLocked()
		}
		c.box.trimmedAt = c.box.written
	})
}

func (c *Conn) returnBoxLocked() {
	c.Out.Trim() // in case the peer is slow to read the note
	if err := c.SendNote(transport.Header{}, note{kind: toQueue}.encode(&c.note)); err == nil {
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
	if err := shm.Punch(box[:cap(box)]); err != nil {
		clear(box)
	}
	c.ours.boxesReturned.Add(1)
	return nil
}
