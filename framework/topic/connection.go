package topic

import (
	"cmp"
	"errors"
	"io"
	"sync/atomic"

	"github.com/gomca/gomca/framework/internal/raceedge"
	"github.com/gomca/gomca/framework/shm"
	"github.com/gomca/gomca/framework/transport"
)

// A connection is a subscriber's side of one publisher. The subscriber's lock guards it.
type connection struct {
	bell                  *shm.Doorbell
	header                *header
	control               *control
	headerMem, controlMem []byte
	segments              [maxSegments]*mapping
	mapped                int   // the total size of those
	failure               error // why a segment could not be mapped

	cursor, depth uint64
	skipped       uint64 // since the last message
	holds         int
	left          bool // it takes no more messages, and closes with its last hold
}

// maxMapped keeps a corrupt publisher from filling our address space. An honest one stays well below it,
// even with the segments that it has closed and we have yet to unmap.
const maxMapped = 4 * maxMemory

// A mapping is a segment. The connection's table and each hold have a reference to it.
type mapping struct {
	id         segmentID
	mem, data  []byte
	references int
}

func (m *mapping) release() {
	if m == nil {
		return
	}
	m.references--
	if m.references == 0 {
		_ = shm.Unmap(m.mem)
	}
}

var (
	errNotYet  = errors.New("no message is ready")
	errSkipped = errors.New("the message has gone, and there may be a later one")
	errDied    = errors.New("the publisher has died")
)

// take fills in the next message, enters it in a free slot of the holds, and returns its segment. It is
// the subscriber's half of the protocol in reclaim.go, and never waits.
//
// The order of the first three loads matters. Once the publisher is seen to have gone, all that it wrote
// is final, so its last message is not missed. And a log has the records from the horizon on, for any
// horizon that is read after the log's id.
func (c *connection) take(slot int, message *Message) (*mapping, error) {
	gone := c.bell.Gone()
	log := c.mapping(segmentID(c.header.log.Load()))
	c.skipTo(c.header.horizon.Load())
	if c.depth > 0 {
		c.skipTo(latest(atomic.LoadUint64(&c.header.head), c.depth))
	}
	if log == nil {
		return nil, c.noMessage(gone, c.failure)
	}
	r := recordOf(log.data, c.cursor)
	seq := r.seq.Load()
	if seq < c.cursor {
		return nil, c.noMessage(gone, nil)
	}
	e := r.load()
	c.control.holds[slot].Store(c.cursor)
	raceedge.Fence()
	bytes, m, err := c.locate(seq, e, gone)
	if err != nil {
		c.clearHold(slot)
		return nil, err
	}
	raceedge.Acquire()
	message.Bytes, message.Seq, message.Lost = bytes, seq, c.skipped
	c.cursor, c.skipped, c.holds = seq+1, 0, c.holds+1
	c.control.cursor.Store(c.cursor)
	c.bell.Ring(transport.Writable)
	return m, nil
}

// locate checks that the hold on the message at the cursor came in time, and returns its bytes, with a
// reference to their segment. Seq and e are what its record said before the hold was stored.
func (c *connection) locate(seq uint64, e extent, gone bool) ([]byte, *mapping, error) {
	switch horizon := c.header.horizon.Load(); {
	case c.control.disconnected.Load() != 0:
		return nil, nil, ErrDisconnected
	case horizon > c.cursor:
		c.skipTo(horizon)
		return nil, nil, errSkipped
	case seq != c.cursor:
		return nil, nil, corrupt("the record of message %d is that of %d", c.cursor, seq)
	case e.length == 0:
		return []byte{}, nil, nil
	}
	m := c.mapping(e.segment)
	switch {
	case m == nil && c.failure != nil:
		return nil, nil, c.failure
	case m == nil && gone: // we were too far behind to be sent the segment, and now never will be
		c.skipTo(c.cursor + 1)
		return nil, nil, errSkipped
	case m == nil:
		return nil, nil, errNotYet
	case e.offset > uint64(len(m.data)) || e.length > uint64(len(m.data))-e.offset:
		return nil, nil, corrupt("%d bytes at offset %d of a segment of %d", e.length, e.offset, len(m.data))
	}
	m.references++
	return m.data[e.offset:][:e.length:e.length], m, nil
}

// mapping returns nil if the segment has not come, or has been closed.
func (c *connection) mapping(id segmentID) *mapping {
	if m := c.segments[id.slot()]; m != nil && m.id == id {
		return m
	}
	c.updateSegments()
	if m := c.segments[id.slot()]; m != nil && m.id == id {
		return m
	}
	return nil
}

// skipTo counts the messages before seq as lost, if the cursor has not passed them.
func (c *connection) skipTo(seq uint64) {
	if seq > c.cursor {
		n := seq - c.cursor
		c.cursor, c.skipped = seq, c.skipped+n
		c.control.cursor.Store(seq)
		c.control.lost.Add(n)
	}
}

// noMessage says why there is no record to read. Messages are left at the end only if we were too far
// behind to be sent their log, and then they count as lost.
func (c *connection) noMessage(gone bool, failure error) error {
	switch {
	case failure != nil:
		return failure
	case !gone:
		return errNotYet
	case c.control.disconnected.Load() != 0:
		return ErrDisconnected
	}
	c.skipTo(atomic.LoadUint64(&c.header.head))
	if c.header.closed.Load() != 0 {
		return io.EOF
	}
	return errDied
}

// updateSegments maps the segments that the publisher has passed, and lets go of those that it has closed.
func (c *connection) updateSegments() {
	files, err := c.bell.Collect()
	c.failure = cmp.Or(c.failure, err)
	for _, file := range files {
		c.failure = cmp.Or(c.failure, c.mapSegment(file))
		_ = file.Close()
	}
	for slot, m := range c.segments[:] {
		if m != nil && c.header.segments[slot].Load() != uint64(m.id) {
			c.setSegment(slot, nil)
		}
	}
}

func (c *connection) mapSegment(file *shm.Segment) error {
	if file.Size() < recordSize+trailerSize || c.mapped+file.Size() > maxMapped {
		return corrupt("a segment of %d bytes, after %d bytes of others", file.Size(), c.mapped)
	}
	mem, err := file.Map(0, file.Size(), false)
	if err != nil {
		return err
	}
	data, id := splitSegment(mem)
	c.setSegment(id.slot(), &mapping{id: id, mem: mem, data: data, references: 1})
	c.mapped += len(mem)
	return nil
}

func (c *connection) setSegment(slot int, m *mapping) {
	if old := c.segments[slot]; old != nil {
		c.control.unmapped.Add(uint64(len(old.mem)))
		c.mapped -= len(old.mem)
		old.release()
	}
	c.segments[slot] = m
}

func (c *connection) clearHold(slot int) {
	c.control.holds[slot].Store(0)
	c.bell.Ring(transport.Writable)
}

// release ends a hold that take made.
func (c *connection) release(slot int, m *mapping) {
	c.clearHold(slot)
	m.release()
	c.holds--
	c.closeIfDone()
}

// leave gives up all but the held messages. The socket stays open for those, since the publisher takes
// its end as their release.
func (c *connection) leave() {
	c.left = true
	c.control.left.Store(1)
	_ = c.bell.Post(nil) // a full socket has a post in it already
	for slot := range c.segments {
		c.setSegment(slot, nil)
	}
	c.dropPosted()
	c.closeIfDone()
}

// dropPosted closes the segments that have come since the connection left.
func (c *connection) dropPosted() {
	files, _ := c.bell.Collect()
	for _, file := range files {
		_ = file.Close()
	}
}

func (c *connection) closeIfDone() {
	if c.left && c.holds == 0 {
		_ = c.bell.Close()
		c.unmap()
	}
}

func (c *connection) unmap() {
	_ = shm.Unmap(c.headerMem) // either fails if the handshake did not come so far
	_ = shm.Unmap(c.controlMem)
}
