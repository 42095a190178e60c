package smcore

import (
	"context"
	"fmt"
	"net"
	"sync/atomic"

	"github.com/gomca/gomca/framework/shm"
	"github.com/gomca/gomca/framework/transport"
)

// A Conn is a [transport.Conn] that copies through fragments.
type Conn struct {
	// Bell is the connection's doorbell, for a component's own rings too.
	Bell *shm.Doorbell

	name    string
	store   *store
	mem     []byte // the pair's segment
	limits  transport.Limits
	failure atomic.Pointer[error] // final, once set
	closed  bool

	// The sender's.
	out     *shm.Producer
	reserve []byte
	ledger  ledger
	inline  bool

	// The receiver's.
	in          *shm.Consumer
	acks        *shm.Producer
	fragments   []byte
	unmap       func()
	peerReserve []byte
	lentHeader  transport.Header
	lent        entry
	short       [maxInQueue]byte // a copy of the payload, if that was in the queue
	marked      bool
}

func newConn(name string, s *store, sock *net.UnixConn, mem []byte, ours, theirs side) (*Conn, error) {
	bell, err := shm.NewDoorbell(sock, ours.wishes, theirs.wishes)
	if err != nil {
		return nil, err
	}
	c := &Conn{
		Bell: bell, name: name, store: s, mem: mem,
		limits: transport.Limits{MaxFrame: min(s.maxPayload(), len(ours.reserve))},
		out:    shm.NewProducer(ours.queue), reserve: ours.reserve,
		ledger: ledger{store: s, acks: shm.NewConsumer(theirs.acks)},
		in:     shm.NewConsumer(theirs.queue), acks: shm.NewProducer(ours.acks), peerReserve: theirs.reserve,
	}
	s.enter(&c.ledger)
	return c, nil
}

// SetFragments supplies the mapping of the peer's fragments. Close calls unmap.
func (c *Conn) SetFragments(mem []byte, unmap func()) { c.fragments, c.unmap = mem, unmap }

// Limits implements [transport.Conn].
func (c *Conn) Limits() transport.Limits { return c.limits }

// Fail ends the connection for a cause, unless it has one already, and returns
// the cause that stands.
func (c *Conn) Fail(cause error) error {
	cause = fmt.Errorf("%s: %w", c.name, cause)
	if c.failure.CompareAndSwap(nil, &cause) {
		c.Bell.Leave()
	}
	return *c.failure.Load()
}

// Failed reports whether the connection has been closed or has failed.
func (c *Conn) Failed() bool { return c.failure.Load() != nil }

// Err returns why the connection has failed, or that the peer is gone, or nil.
func (c *Conn) Err() error {
	if failure := c.failure.Load(); failure != nil {
		return *failure
	}
	if c.Bell.Gone() {
		return transport.ErrGone
	}
	return nil
}

// Send implements [transport.Conn].
func (c *Conn) Send(h transport.Header, p []byte) error {
	if err := c.Err(); err != nil {
		return err
	}
	if len(p) > c.limits.MaxFrame {
		return TooLong(c.name, len(p), c.limits.MaxFrame)
	}
	room := c.queueHasRoom()
	if room && c.inline && len(p) <= maxInQueue {
		return c.enqueue(h, entry{length: uint32(len(p)), kind: inQueue}, p)
	}
	var e entry
	c.store.mu.Lock()
	if room {
		e, room = c.ledger.admit(h, len(p))
	}
	corrupt := c.ledger.corrupt
	c.store.mu.Unlock()
	switch {
	case corrupt:
		return c.Fail(shm.ErrCorrupt)
	case !room:
		return transport.ErrFull
	case e.kind == inReserve:
		copy(c.reserve, p)
	default:
		shm.Refill(c.store.mem[e.offset:], p)
	}
	return c.enqueue(h, e, nil)
}

// queueHasRoom reports whether one more frame would leave room for a mark.
func (c *Conn) queueHasRoom() bool { return c.out.Fits(1, entrySize) }

// TooLong is the error for a frame over the limit.
func TooLong(name string, length, limit int) error {
	return fmt.Errorf("%s: a frame of %d bytes is over the limit of %d", name, length, limit)
}

// Mark ends the queue: the peer's Poll will find nothing after what has been
// sent, and its Marked will say so. Send must not be called again.
func (c *Conn) Mark() error { return c.enqueue(transport.Header{}, entry{kind: mark}, nil) }

func (c *Conn) enqueue(h transport.Header, e entry, payload []byte) error {
	var b [entrySize + maxInQueue]byte
	e.encode((*[entrySize]byte)(b[:]))
	if !c.out.Write(h, b[:entrySize+copy(b[entrySize:], payload)]) {
		return c.Fail(shm.ErrCorrupt)
	}
	c.Bell.Ring(transport.Readable)
	return nil
}

// Marked reports whether Poll has come to the peer's mark.
func (c *Conn) Marked() bool { return c.marked }

// Poll implements [transport.Conn].
func (c *Conn) Poll() (transport.Header, []byte, bool, error) {
	if c.Failed() {
		return transport.Header{}, nil, false, c.Err()
	}
	gone := c.Bell.Gone() // before the ring, so that its last frame is not missed
	h, record, ok, err := c.in.Read()
	switch {
	case err != nil:
		return h, nil, false, c.Fail(err)
	case !ok && gone:
		return h, nil, false, transport.ErrGone
	case !ok:
		return h, nil, false, nil
	}
	e := decodeEntry(record)
	if e.kind == inQueue {
		copy(c.short[:], record[entrySize:])
	}
	if c.in.Release() {
		c.Bell.Ring(transport.Writable)
	}
	c.lentHeader, c.lent = h, e
	from := c.fragments
	if e.kind == inReserve {
		from = c.peerReserve
	}
	switch size := uint64(len(from)); {
	case e.kind == inQueue:
		return h, c.short[:e.length:e.length], true, nil
	case e.kind == mark:
		c.marked = true
		return transport.Header{}, nil, false, nil
	case e.kind != inFragment && e.kind != inReserve, e.offset > size, uint64(e.length) > size-e.offset:
		c.acknowledge(ackRefused)
		return transport.Header{}, nil, false, c.Fail(shm.ErrCorrupt)
	}
	return h, from[e.offset:][:e.length:e.length], true, nil
}

// Release implements [transport.Conn].
func (c *Conn) Release() {
	if c.lent.kind == inQueue {
		return
	}
	if c.lent.kind == inReserve {
		// A reserve is for rare moments. Kept, it would cost memory per peer.
		_ = shm.Punch(c.peerReserve)
	}
	c.acknowledge(ackTaken)
}

func (c *Conn) acknowledge(status entryKind) {
	var b [entrySize]byte
	c.lent.kind = status
	if !c.acks.Write(c.lentHeader, c.lent.encode(&b)) { // the quota keeps room
		_ = c.Fail(shm.ErrCorrupt)
	}
	c.Bell.Ring(transport.Writable)
}

// Arm implements [transport.Conn].
func (c *Conn) Arm(e transport.Events, wake func()) bool { return c.ArmWith(e, wake, nil, nil) }

// ArmWith is Arm for a component that has left a queue for a ring of its own.
func (c *Conn) ArmWith(e transport.Events, wake func(), in *shm.Consumer, out *shm.Producer) bool {
	if c.Failed() {
		return true
	}
	if in == nil {
		in = c.in
	}
	c.Bell.Arm(e, wake)
	ready := c.Bell.Gone() || c.Failed() ||
		e&transport.Readable != 0 && in.Ready() ||
		e&transport.Writable != 0 && c.writable(out)
	if ready {
		c.Bell.Disarm(e)
	}
	return ready
}

func (c *Conn) writable(out *shm.Producer) bool {
	if out != nil {
		return out.Ready()
	}
	c.store.mu.Lock()
	defer c.store.mu.Unlock()
	c.ledger.collect()
	return !c.ledger.stalled && c.queueHasRoom() || c.ledger.corrupt
}

// Flush implements [transport.Conn]. The peer holds the segments, so a frame
// survives us as soon as it is sent.
func (c *Conn) Flush(context.Context) error { return nil }

// Close implements [transport.Conn].
func (c *Conn) Close() error {
	if c.closed {
		return nil
	}
	c.closed = true
	closed := transport.ErrClosed
	c.failure.Store(&closed)
	if c.unmap != nil {
		c.unmap()
	}
	s := c.store
	s.mu.Lock()
	c.ledger.collect()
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
	s := c.store
	if !c.Bell.Gone() {
		// Connections that outlive the store must not overwrite what is unread.
		s.mu.Lock()
		c.ledger.count = 0
		s.mu.Unlock()
	}
	s.leave(&c.ledger)
	err := c.Bell.Close()
	if unmapErr := shm.Unmap(c.mem); err == nil {
		err = unmapErr
	}
	return err
}
