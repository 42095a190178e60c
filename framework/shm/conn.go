package shm

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/gomca/gomca/framework/internal/lines"
	"github.com/gomca/gomca/framework/transport"
)

// A Conn is a [transport.Conn] over two rings and a doorbell, and keeps that contract.
// It is also a [transport.Extractor], a [transport.Reserver] and a [transport.Trimmer].
type Conn struct {
	// Out is the sender's, and In the receiver's. Each may be replaced where both ends
	// have agreed on that by a note.
	Out  *Producer
	In   *Consumer
	Bell *Doorbell
	// Name begins the connection's errors.
	Name string
	// FrameLimits is what Limits returns. Send also refuses what Out cannot take.
	FrameLimits transport.Limits
	// Divert, while it is not nil, is called in place of Send.
	Divert func(h transport.Header, p []byte) error
	// OnNote is called by Poll for each of the peer's notes. It returns the payload of
	// the frame that the note stands for. Or it calls Release and reports false, and
	// Poll goes on to the next record. Without it a note is corruption.
	OnNote func(note []byte) (payload []byte, isFrame bool, err error)

	failure  atomic.Pointer[error] // final, once set
	lentNote bool                  // the record on loan is a note; the receiver's
	nextLine lines.Hint

	asSender     atomic.Pointer[func(f func())] // nil until ShareSender
	alsoReceives bool                           // Poll runs as the sender
	expected     int                            // the likely length of our next frame, until prepare has run; 0 without alsoReceives
}

// NewPipe returns the two ends of a connection within this process, with rings of a capacity.
func NewPipe(name string, capacity int) (a, b *Conn) {
	ab, ba := make([]byte, RingSize(capacity)), make([]byte, RingSize(capacity))
	bellA, bellB := newLocalDoorbells()
	limits := transport.Limits{MaxFrame: MaxPayload(capacity)}
	return &Conn{Out: NewProducer(ab), In: NewConsumer(ba), Bell: bellA, Name: name, FrameLimits: limits},
		&Conn{Out: NewProducer(ba), In: NewConsumer(ab), Bell: bellB, Name: name, FrameLimits: limits}
}

// Limits returns FrameLimits.
func (c *Conn) Limits() transport.Limits { return c.FrameLimits }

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

// Failed reports whether this end has been closed or has failed.
func (c *Conn) Failed() bool { return c.failure.Load() != nil }

// Fail ends the connection for a cause, unless it has one already, and returns the
// cause that stands.
func (c *Conn) Fail(cause error) error {
	cause = fmt.Errorf("%s: %w", c.Name, cause)
	first := c.failure.CompareAndSwap(nil, &cause)
	if first {
		c.Bell.Leave()
	}
	return *c.failure.Load()
}

// CheckFrame returns the error that Send would for a payload of this length, room aside.
func (c *Conn) CheckFrame(length int) error {
	if err := c.Err(); err != nil || length <= c.FrameLimits.MaxFrame {
		return err
	}
	return c.tooLong(length, c.FrameLimits.MaxFrame)
}

func (c *Conn) tooLong(length, limit int) error {
	return fmt.Errorf("%s: a frame of %d bytes is over the limit of %d", c.Name, length, limit)
}

// Send takes the whole frame or returns [transport.ErrFull].
func (c *Conn) Send(h transport.Header, p []byte) error {
	if c.Divert != nil {
		return c.Divert(h, p)
	}
	return c.send(h, p, 0)
}

// SendInRing is Send without regard to Divert.
func (c *Conn) SendInRing(h transport.Header, p []byte) error { return c.send(h, p, 0) }

// SendNote is Send for a note to the peer's OnNote. If it stands for a frame, h is the frame's.
func (c *Conn) SendNote(h transport.Header, note []byte) error { return c.send(h, note, noteFlag) }

// SendReserved is Send with the use of a little room that Send leaves free.
func (c *Conn) SendReserved(h transport.Header, p []byte) error {
	reserve := c.Out.reserve
	c.Out.setReserve(0)
	defer c.Out.setReserve(reserve)
	return c.send(h, p, 0)
}

// send writes one record and wakes the peer if it sleeps. Flag is 0 for a frame, or noteFlag.
func (c *Conn) send(h transport.Header, p []byte, flag uint64) error {
	long := len(p) > maxShort // any shorter payload is within every limit
	if long || c.Failed() || c.Bell.Gone() {
		if err := c.checkRecord(len(p)); err != nil {
			return err
		}
	}
	out := c.Out
	written := out.write(h, p, flag)
	if !written {
		return transport.ErrFull
	}
	c.Bell.Ring(transport.Readable)
	c.nextLine.Sent(line(out.records, out.offset))
	if long && c.alsoReceives && lines.SlowToReclaim {
		c.expected = min(len(p), maxExpected)
	}
	return nil
}

// checkRecord is CheckFrame for a payload that must also fit the present ring.
func (c *Conn) checkRecord(length int) error {
	if err := c.CheckFrame(length); err != nil {
		return err
	}
	if limit := MaxPayload(len(c.Out.records)); length > limit {
		return c.tooLong(length, limit)
	}
	return nil
}

// Poll returns the oldest frame, if there is one. On the way it passes skips, and the notes that
// stand for no frame. A record that cannot be honest fails the connection.
func (c *Conn) Poll() (h transport.Header, p []byte, ok bool, err error) {
	for !c.Failed() {
		// Gone is read before the ring, so that the last frame of a peer that has gone is not missed.
		gone, in := c.Bell.Gone(), c.In
		word := in.next()
		if word == 0 {
			if gone {
				break
			}
			in.idle()
			if c.expected != 0 {
				c.prepare()
			}
			return transport.Header{}, nil, false, nil
		}
		c.nextLine.Arrived()
		h = header(line(in.records, in.offset))
		p, ok = in.lend(word)
		switch {
		case !ok:
			err = in.skip(word)
		case word&noteFlag != 0:
			p, ok, err = c.readNote(p)
		}
		if err != nil {
			return transport.Header{}, nil, false, c.Fail(err)
		}
		if ok {
			return h, p, true, nil
		}
	}
	return transport.Header{}, nil, false, c.Err()
}

// readNote hands the note on loan to OnNote.
func (c *Conn) readNote(note []byte) (payload []byte, isFrame bool, err error) {
	if c.OnNote == nil {
		return nil, false, ErrCorrupt
	}
	c.lentNote = true
	return c.OnNote(note)
}

// ShareSender implements [transport.Trimmer].
func (c *Conn) ShareSender(asSender func(f func()), alsoReceives bool) {
	c.alsoReceives = alsoReceives
	c.asSender.Store(&asSender)
}

// AsSender calls f as the connection's sender. It skips f if the sender has not been shared
// or declines, or if the connection has been closed or has failed, so f may use the rings.
//
// It may wait for a lock that is held around the calls of every connection. Call it only from
// a goroutine that no such call waits for, and with no lock that such a call takes.
func (c *Conn) AsSender(f func()) {
	asSender := c.asSender.Load()
	if asSender == nil {
		return
	}
	(*asSender)(func() {
		if !c.Failed() {
			f()
		}
	})
}

// maxExpected bounds the time that prepare takes.
const maxExpected = 16 << 10

// prepare uses an empty poll to take the lines of our next frame into our cache, on the guess that
// it is as long as the last. It writes to Out, so it needs a Poll that runs as the sender. Between
// the core complexes of a Zen 3, that takes a quarter off a round trip of 4 to 16 KiB.
func (c *Conn) prepare() {
	c.Out.touch(c.expected)
	c.expected = 0
}

// Extract is copy, for the payload that Poll has lent. It may spoil the payload.
func (c *Conn) Extract(dst, payload []byte) int { return c.In.extract(dst, payload) }

// Release ends the loan of the payload that Poll last returned. The peer hears of the room only
// once enough has gathered, since telling it costs both ends a cache miss. It hears of a note at
// once, since it may be waiting for what the note stood for.
func (c *Conn) Release() {
	in := c.In
	in.release()
	if in.position >= in.publishAt || c.lentNote {
		c.lentNote = false
		in.publish()
		c.Bell.Ring(transport.Writable)
	}
}

// Ready reports whether one of the events has happened, or the connection has ended.
func (c *Conn) Ready(e transport.Events) bool {
	switch {
	case c.Err() != nil, e&transport.Readable != 0 && c.In.next() != 0:
		return true
	case e&transport.Writable != 0:
		return c.Out.checkRoom()
	}
	return false
}

// Arm asks for one call of wake when one of the events happens, and reports whether
// one may have happened already.
func (c *Conn) Arm(e transport.Events, wake func()) (ready bool) {
	return c.ArmWith(e, wake, c.Ready)
}

// ArmWith is Arm for a transport that has its own test in place of Ready.
func (c *Conn) ArmWith(e transport.Events, wake func(), ready func(transport.Events) bool) bool {
	if c.Failed() {
		return true // the memory may be gone
	}
	c.Bell.Arm(e, wake)
	if !ready(e) {
		return false
	}
	c.Bell.Disarm(e)
	return true
}

// Disarm spares the peer a ring that is no longer needed.
func (c *Conn) Disarm(e transport.Events) {
	if !c.Failed() { // otherwise the memory may be gone
		c.Bell.Disarm(e)
	}
}

// Flush has nothing to wait for: the peer holds the memory, so a frame outlives us as
// soon as it is sent.
func (c *Conn) Flush(context.Context) error { return nil }

// Shutdown is Close without closing the doorbell. It reports whether this is the first
// of the two. The connection touches its rings no more.
func (c *Conn) Shutdown() (first bool) {
	return c.failure.Swap(&transport.ErrClosed) != &transport.ErrClosed
}

// Close closes the doorbell. The caller may then unmap the rings.
func (c *Conn) Close() error {
	c.Shutdown()
	return c.Bell.Close()
}
