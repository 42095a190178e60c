package smcore

import (
	"errors"
	"net"
	"sync/atomic"

	"github.com/gomca/gomca/framework/shm"
	"github.com/gomca/gomca/framework/transport"
)

// maxInline is the longest payload that goes in the queue itself, in two cache lines.
const maxInline = 104

// A Conn is a [transport.Conn] over a pair's segment.
type Conn struct {
	shm.Conn

	// The sender's. The store uses them too, by AsSender, to reclaim a fast box.
	queue  *shm.Producer
	box    box
	ledger ledger
	note   [noteSize]byte

	takeover takeover

	store         *store
	mem           []byte // the pair's segment
	ours, theirs  side
	peerQueue     *shm.Consumer
	peerFragments []byte
}

func newConn(name string, s *store, sock *net.UnixConn, mem []byte, ours, theirs side, peerFragments []byte) (*Conn, error) {
	bell, err := shm.NewDoorbell(sock, ours.bell, theirs.bell)
	if err != nil {
		return nil, err
	}
	c := &Conn{
		queue: shm.NewProducer(ours.queue), peerQueue: shm.NewConsumer(theirs.queue),
		store: s, mem: mem, ours: ours, theirs: theirs, peerFragments: peerFragments,
	}
	c.Out, c.In, c.Bell, c.Name, c.OnNote = c.queue, c.peerQueue, bell, name, c.onNote
	c.Divert = c.sendWithoutBox
	c.FrameLimits.MaxFrame = min(s.maxPayload(), len(ours.reserve))
	if ours.box != nil {
		c.FrameLimits.MaxFrame = min(c.FrameLimits.MaxFrame, shm.MaxPayload(c.boxSize()))
	}
	c.ledger = ledger{store: s, queue: c.queue, reserve: ours.reserve}
	s.enter(&c.ledger)
	return c, nil
}

// StateWords returns the words that the two ends share, as [transport.Latcher] does.
func (c *Conn) StateWords() (ours, theirs []atomic.Uint64) {
	return shm.Words(c.ours.words), shm.Words(c.theirs.words)
}

// sendWithoutBox is Send for as long as the connection has no fast box.
func (c *Conn) sendWithoutBox(h transport.Header, p []byte) error {
	if moved := c.askForBox(); moved {
		return c.Send(h, p)
	}
	err := c.enqueue(h, p)
	if err == nil {
		c.box.count(len(p))
	}
	return err
}

func (c *Conn) enqueue(h transport.Header, p []byte) error {
	if len(p) <= maxInline {
		return c.SendInRing(h, p)
	}
	if err := c.CheckFrame(len(p)); err != nil {
		return err
	}
	if !c.Ready(transport.Writable) {
		return transport.ErrFull
	}
	n, ok := c.ledger.admit(len(p))
	switch {
	case !ok:
		return transport.ErrFull
	case n.kind == inReserve:
		copy(c.ours.reserve, p)
	default:
		shm.Copy(c.store.mem[n.offset:], p)
	}
	err := c.SendNote(h, n.encode(&c.note))
	if err != nil {
		c.ledger.withdraw()
	}
	return err
}

func (c *Conn) onNote(record []byte) (payload []byte, isFrame bool, err error) {
	n, from := decodeNote(record), c.peerFragments
	switch n.kind {
	case toBox, toQueue:
		return nil, false, c.followPeer(n.kind)
	case inReserve:
		from = c.theirs.reserve
	case inFragment:
	default:
		return nil, false, shm.ErrCorrupt
	}
	if size := uint64(len(from)); n.offset > size || uint64(n.length) > size-n.offset {
		return nil, false, shm.ErrCorrupt
	}
	return from[n.offset:][:n.length:n.length], true, nil
}

// Arm implements [transport.Conn].
func (c *Conn) Arm(e transport.Events, wake func()) bool { return c.ArmWith(e, wake, c.ready) }

func (c *Conn) ready(e transport.Events) bool {
	return c.Ready(e&transport.Readable) || e&transport.Writable != 0 && c.Ready(transport.Writable) && !c.ledger.isStalled()
}

// Close implements [transport.Conn].
func (c *Conn) Close() error {
	first := c.Shutdown()
	if !first {
		return nil
	}
	s := c.store
	s.mu.Lock()
	c.forgetBoxLocked()
	c.ledger.collectLocked()
	orphan := c.ledger.count > 0 && !c.Bell.Gone() && !s.closed
	if orphan {
		// The peer has yet to read fragments, so they stay its own until it goes.
		c.Bell.Leave()
		s.orphans.Go(func() {
			select {
			case <-c.Bell.Done():
			case <-s.closing:
			}
			_ = c.release()
		})
	}
	s.mu.Unlock()
	if orphan {
		return nil
	}
	return c.release()
}

func (c *Conn) release() error {
	c.store.leave(&c.ledger, c.Bell.Gone())
	return errors.Join(c.Bell.Close(), shm.Unmap(c.mem), shm.Unmap(c.peerFragments))
}

// Count implements [transport.Counter].
func (c *Conn) Count(add func(string, uint64)) {
	add("mapped_bytes", uint64(len(c.mem)+len(c.peerFragments)+c.store.size))
	if size := c.heldBoxSize(); size > 0 {
		add("fast_box_bytes", uint64(size))
	}
}
