package topic

import (
	"context"
	"io"
	"math/bits"
	"sync"

	"github.com/gomca/gomca/framework/internal/unixsock"
	"github.com/gomca/gomca/framework/transport"
)

// A Subscriber is a reading end of a topic. If several goroutines receive from it, each message goes
// to one of them.
type Subscriber struct {
	address string
	path    string // the address, from whatever folder the program is in later
	options options
	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	dialers sync.WaitGroup

	monitor   monitor     // its lock guards what follows
	conn      *connection // nil between publishers, and after the end
	next      *connection // to a later publisher, while conn still has a dead one's messages
	end       error       // what every Receive returns from now on
	dialing   bool
	dialErr   error  // for the next Receive
	restarted bool   // no message has come yet from the publisher that followed another
	lost      uint64 // what the next message must count as lost, from before its connection

	holds  [maxHolds]hold
	inUse  uint16 // a bit for each of the holds
	serial uint64 // of the latest hold
}

// A hold is a message that has not been released. Its serial tells it from the earlier ones in its slot.
type hold struct {
	serial  uint64
	conn    *connection
	segment *mapping
}

// A Message is a view of the publisher's memory. It must be released.
type Message struct {
	// Bytes is read-only, and a write to it crashes the program. It stays unchanged until Release,
	// whoever closes or dies, and must not be used afterwards.
	Bytes []byte
	// Seq is the message's number, which each publisher counts from 1. Lost is how many messages were
	// dropped just before it. After a restart, those are the ones that the new publisher sent before it,
	// and any of the old publisher's last that were dropped.
	Seq, Lost uint64
	// Restarted is true for the first message from a publisher that has replaced one that died.
	Restarted bool

	slot       uint8
	serial     uint64
	subscriber *Subscriber
}

// Subscribe joins the topic at an address, which is as for [Listen]. It waits for a publisher until ctx
// ends. The context covers only this call.
func Subscribe(ctx context.Context, address string, opts ...Option) (*Subscriber, error) {
	address = unixsock.Parse(address)
	s, err := subscribe(ctx, address, opts)
	return s, wrap("subscribe", address, err)
}

func subscribe(ctx context.Context, address string, opts []Option) (*Subscriber, error) {
	o, err := readOptions(opts)
	if err != nil {
		return nil, err
	}
	s := &Subscriber{address: address, path: unixsock.Absolute(address), options: o}
	if err := s.monitor.open(s.armLocked); err != nil {
		return nil, err
	}
	s.conn, err = dial(ctx, address, o)
	if err != nil {
		s.monitor.policy.Close()
		return nil, err
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	go s.watch(s.conn)
	return s, nil
}

// Receive returns the next message, and waits for one until ctx ends. Nothing is lost if it does. A
// subscriber may hold 16 messages, and a Receive beyond that fails until one is released.
//
// After the last message of a publisher that has closed, Receive returns [io.EOF]. The first time, the
// Lost of the empty message that comes with it counts any that were dropped after that last one.
//
// After the last message of a publisher that has died, Receive waits for the next publisher at the
// address. If that one refuses the subscriber, Receive says why, and the next call tries again.
func (s *Subscriber) Receive(ctx context.Context) (message Message, err error) {
	s.monitor.mu.Lock()
	defer s.monitor.mu.Unlock()
	done := s.monitor.awaitLocked(ctx, func() (ok bool) {
		ok, err = s.tryReceiveLocked(ctx, &message)
		return ok || err != nil
	})
	if !done {
		err = wrap("receive", s.address, ctx.Err())
	}
	return message, err
}

// tryReceiveLocked fills in the next message, and returns neither true nor an error if the caller should wait.
func (s *Subscriber) tryReceiveLocked(ctx context.Context, message *Message) (ok bool, err error) {
	for {
		switch {
		case s.end != nil:
			message.Lost, s.lost = s.lost, 0
			return false, s.end
		case ctx.Err() != nil:
			return false, wrap("receive", s.address, ctx.Err())
		case s.inUse == 1<<maxHolds-1:
			return false, wrap("receive", s.address, errTooManyHolds)
		case s.conn == nil && s.dialErr != nil:
			err, s.dialErr = s.dialErr, nil
			return false, wrap("receive", s.address, err)
		case s.conn == nil:
			s.redialLocked()
			return false, nil
		}
		slot := bits.TrailingZeros16(^s.inUse)
		segment, err := s.conn.take(slot, message)
		//nolint:errorlint // take does not wrap these
		switch err {
		case nil:
			s.serial++
			s.holds[slot], s.inUse = hold{s.serial, s.conn, segment}, s.inUse|1<<slot
			message.subscriber, message.slot, message.serial = s, uint8(slot), s.serial
			message.Lost, message.Restarted = message.Lost+s.lost, s.restarted
			s.lost, s.restarted = 0, false
			return true, nil
		case errSkipped:
		case errNotYet:
			return false, nil
		case errDied:
			s.restarted = true
			s.leaveLocked(nil)
			s.advanceLocked()
		case io.EOF:
			s.leaveLocked(io.EOF)
		default:
			s.leaveLocked(wrap("receive", s.address, err))
		}
	}
}

// Release lets the publisher reuse the message's memory. A second Release does nothing.
func (m Message) Release() {
	s := m.subscriber
	if s == nil {
		return
	}
	s.monitor.mu.Lock()
	defer s.monitor.mu.Unlock()
	if h := s.holds[m.slot]; h.serial == m.serial {
		s.holds[m.slot], s.inUse = hold{}, s.inUse&^(1<<m.slot)
		h.conn.release(int(m.slot), h.segment)
	}
}

func (s *Subscriber) armLocked() {
	if s.conn != nil {
		s.conn.bell.Arm(transport.Readable, s.monitor.wake)
	}
}

// watch keeps a connection's mappings up to date until its socket ends, even if the program is not
// receiving. It answers each post, which lets the publisher send more.
func (s *Subscriber) watch(c *connection) {
	for gone := false; !gone; {
		select {
		case <-c.bell.Posts():
		case <-c.bell.Done():
			gone = true
		}
		s.monitor.mu.Lock()
		switch {
		case c.left:
			c.dropPosted()
		case c.control.disconnected.Load() != 0:
			s.leaveLocked(wrap("receive", s.address, ErrDisconnected))
		default:
			c.updateSegments()
			_ = c.bell.Post(nil) // a full socket has a post in it already
			s.redialIfDiedLocked()
		}
		s.monitor.mu.Unlock()
	}
}

// redialIfDiedLocked looks for the next publisher as soon as ours has died, so that a program which is busy, or
// has yet to receive the dead one's messages, misses as little as one that waits.
func (s *Subscriber) redialIfDiedLocked() {
	if c := s.conn; c != nil && s.next == nil && c.bell.Gone() && c.header.closed.Load() == 0 {
		s.redialLocked()
	}
}

// advanceLocked goes on to the next publisher, if there is one and the last has been left.
func (s *Subscriber) advanceLocked() {
	if s.conn == nil && s.next != nil {
		s.conn, s.next, s.lost = s.next, nil, s.lost+s.next.cursor-firstSeq
		s.redialIfDiedLocked()
	}
}

// redialLocked looks for the next publisher, unless that is under way. It does so in the background,
// since a publisher that has admitted us counts on our receiving, even if this Receive is cancelled.
func (s *Subscriber) redialLocked() {
	if s.dialing {
		return
	}
	s.dialing = true
	s.dialers.Go(func() {
		c, err := dial(s.ctx, s.path, s.options)
		s.monitor.mu.Lock()
		defer s.monitor.mu.Unlock()
		s.dialing, s.dialErr = false, err
		switch {
		case err != nil:
		case s.end != nil:
			c.leave()
		default:
			s.next = c
			s.advanceLocked()
			go s.watch(c)
		}
		s.monitor.wake()
	})
}

// leaveLocked gives up the present connection. With an end, there will be no other.
func (s *Subscriber) leaveLocked(end error) {
	if s.conn != nil {
		s.lost += s.conn.skipped
		s.conn.leave()
	}
	if s.next != nil && end != nil {
		s.next.leave()
		s.next = nil
	}
	s.conn, s.end = nil, end
	s.monitor.wake()
}

// Close leaves the topic. Blocked calls return [ErrClosed]. Messages that are held stay valid, and must
// still be released. A second Close does nothing.
func (s *Subscriber) Close() error {
	s.monitor.mu.Lock()
	first := s.ctx.Err() == nil
	s.cancel()
	s.leaveLocked(wrap("receive", s.address, ErrClosed))
	s.monitor.mu.Unlock()
	s.dialers.Wait()
	if first {
		s.monitor.policy.Close()
	}
	return nil
}
