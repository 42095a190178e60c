//go:build verbs && linux

package verbs

// A frame is copied into the next send buffer and costs one credit. The receiver
// lends it from the receive buffer, and posts that again on Release, which frees
// the credit. Freed credits go back with the next frame the other way; once half
// of all credits are waiting for that, an empty send, called a note, returns them.
//
// Whoever holds mu empties the completion queue. While somebody sleeps the queue
// is armed, and the goroutine that watches its channel does so.

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"sync"

	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/transport"
)

// maxNotes is the room for notes in each queue. At most three can lie unread:
// the probe, and two that return half of the credits each.
const maxNotes = 4

// Identifiers of work requests. A receive has the number of its buffer.
const (
	idFrame = 1<<32 + iota
	idNote
	idRDMA
)

type arrival struct{ slot, length int }

type conn struct {
	*adapter
	sock    *net.TCPConn
	workers sync.WaitGroup

	// Fixed once established. A refused RDMA breaks the queue pairs at both ends,
	// so each direction has its own, apart from the frames.
	cq                        completionQueue
	frames, initiator, target queuePair
	peer                      hello
	sequence                  uint32
	limits                    transport.Limits
	slots, stride             int
	buffers                   []byte // slots+maxNotes to receive in, then slots to send from
	lkey                      uint32

	exports    map[uint32]pool.Registration // only for the methods of Direct, and Close
	lastExport uint32

	mu      sync.Mutex // guards what follows
	ended   error      // why nothing more can be sent
	drained bool       // Poll has reported it
	closed  bool

	credits, freedCredits int
	sending, notes        int // frames and notes that the peer's device has not acknowledged
	nextSend              int
	arrived               []arrival // a ring of count frames, from first
	first, count          int

	copying   bool // an RDMA is under way
	outcome   status
	repairing bool
	repairs   uint32

	notifying                        bool // an event has been asked for and not yet seen
	onReadable, onWritable, onChange func()
}

func (c *conn) Limits() transport.Limits { return c.limits }

func (c *conn) buffer(slot int) []byte {
	return c.buffers[slot*c.stride:][:headerSize+c.limits.MaxFrame]
}

func (c *conn) Send(h transport.Header, p []byte) error {
	if len(p) > c.limits.MaxFrame {
		return fmt.Errorf("verbs: a frame of %d bytes is over the limit of %d", len(p), c.limits.MaxFrame)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.writable() {
		c.progress()
		if !c.writable() {
			return transport.ErrFull
		}
	}
	if c.ended != nil {
		return c.ended
	}
	buf := c.buffer(c.slots + maxNotes + c.nextSend)[:headerSize+len(p)]
	binary.LittleEndian.PutUint64(buf, h.A)
	binary.LittleEndian.PutUint64(buf[8:], h.B)
	copy(buf[headerSize:], p)
	if err := c.frames.send(idFrame, buf, c.lkey, uint32(c.freedCredits)); err != nil {
		c.fail(err)
		return c.ended
	}
	c.nextSend, c.freedCredits = (c.nextSend+1)%c.slots, 0
	c.credits--
	c.sending++
	return nil
}

func (c *conn) Poll() (h transport.Header, p []byte, ok bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.count == 0 {
		c.progress()
	}
	if c.count == 0 || c.drained {
		c.drained = c.ended != nil
		return h, nil, false, c.ended
	}
	a := c.arrived[c.first]
	buf := c.buffer(a.slot)
	h = transport.Header{A: binary.LittleEndian.Uint64(buf), B: binary.LittleEndian.Uint64(buf[8:])}
	return h, buf[headerSize:a.length:a.length], true, nil
}

func (c *conn) Release() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.count == 0 {
		return
	}
	c.repost(c.arrived[c.first].slot)
	c.first = (c.first + 1) % c.slots
	c.count--
	c.freedCredits++
	if c.noteIsDue() {
		c.progress()
		c.requestEvent()
	}
}

func (c *conn) Arm(e transport.Events, wake func()) (ready bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	read, write := e&transport.Readable != 0, e&transport.Writable != 0
	if read {
		c.onReadable = wake
	}
	if write {
		c.onWritable = wake
	}
	c.requestEvent()
	return read && c.readable() || write && c.writable()
}

// Flush waits for the peer's device to acknowledge the frames, which are then in
// the peer's memory.
func (c *conn) Flush(ctx context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.await(ctx, func() bool { return c.sending == 0 })
}

func (c *conn) Count(add func(name string, value uint64)) {
	s := c.pool.Stats()
	add("pool_hits", s.Hits)
	add("pool_misses", s.Misses)
	add("pool_evicted", s.Evicted)
	add("pool_pinned_bytes", s.PinnedBytes)
}

func (c *conn) onEvent() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.notifying = false
	c.progress()
	c.requestEvent()
}

func (c *conn) end(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.fail(cause)
}

// The rest runs under mu.

func (c *conn) readable() bool  { return c.count > 0 || c.ended != nil }
func (c *conn) writable() bool  { return c.credits > 0 && c.sending < c.slots || c.ended != nil }
func (c *conn) noteIsDue() bool { return 2*c.freedCredits >= c.slots && c.ended == nil }

// fail keeps the first cause, if there is one, and tells the peer.
func (c *conn) fail(cause error) {
	if cause != nil && c.ended == nil {
		c.ended = fmt.Errorf("verbs: %w", cause)
		_ = c.sock.CloseWrite() // it may be broken already
		c.wake(true)
	}
}

func (c *conn) repost(slot int) {
	if c.ended == nil {
		c.fail(c.frames.receive(uint64(slot), c.buffer(slot), c.lkey))
	}
}

func (c *conn) sendNote() {
	c.fail(c.frames.send(idNote, nil, 0, uint32(c.freedCredits)))
	c.freedCredits = 0
	c.notes++
}

// progress handles what has completed, returns credits and wakes whom that concerns.
func (c *conn) progress() {
	if c.closed {
		return
	}
	changed := false
	c.fail(c.cq.drain(func(done completion) {
		changed = true
		c.complete(done)
	}))
	if c.noteIsDue() && c.notes < maxNotes {
		c.sendNote()
	}
	c.wake(changed)
}

func (c *conn) complete(done completion) {
	switch {
	case done.status == unanswered:
		c.fail(fmt.Errorf("%w: its device does not answer", transport.ErrGone))
	case done.id == idRDMA:
		c.copying, c.outcome = false, done.status
	case done.status != succeeded:
		c.fail(fmt.Errorf("%w: the queue pair failed: %v", transport.ErrGone, done.status))
	case done.id == idFrame:
		c.sending--
	case done.id == idNote:
		c.notes--
	case done.immediate > uint32(c.slots-c.credits), done.length != 0 && (done.length < headerSize || c.count == c.slots):
		c.fail(errors.New("the peer sent a malformed frame, or broke the rules of credit"))
		c.drained = true
	case done.length == 0:
		c.repost(int(done.id))
		c.credits += int(done.immediate)
	default:
		c.arrived[(c.first+c.count)%c.slots] = arrival{int(done.id), int(done.length)}
		c.count++
		c.credits += int(done.immediate)
	}
}

func (c *conn) wake(changed bool) {
	fire := func(wake *func(), due bool) {
		if *wake != nil && due {
			(*wake)()
			*wake = nil
		}
	}
	fire(&c.onReadable, c.readable())
	fire(&c.onWritable, c.writable())
	fire(&c.onChange, changed)
}

// requestEvent asks for an event if anything depends on the next completion. One
// that came before the request raises none, so it then looks again.
func (c *conn) requestEvent() {
	if !c.notifying && c.ended == nil && (c.onReadable != nil || c.onWritable != nil || c.onChange != nil || c.noteIsDue()) {
		c.notifying = true
		c.fail(c.cq.notify())
		c.progress()
	}
}

// spins is how often await polls before it sleeps: some tens of microseconds.
const spins = 256

// await returns once done holds or cannot come to. It lets go of mu to sleep.
func (c *conn) await(ctx context.Context, done func() bool) error {
	for i := 0; ; i++ {
		c.progress()
		switch {
		case done():
			return nil
		case c.ended != nil:
			return c.ended
		case ctx.Err() != nil:
			return ctx.Err()
		case i < spins:
			continue
		}
		changed := make(chan struct{})
		c.onChange = func() { close(changed) }
		c.requestEvent()
		c.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		c.mu.Lock()
	}
}
