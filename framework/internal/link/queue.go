package link

import (
	"github.com/gomca/gomca/framework/internal/list"
	"github.com/gomca/gomca/framework/internal/wire"
	"github.com/gomca/gomca/framework/transport"
)

// A link has two queues. The ordered one holds control frames and the starts of
// messages, which leave in the order in which they were queued. The bulk one holds
// long transfers, which advance piece by piece whenever the ordered one is empty.

// An Item is work that waits in a queue.
type Item interface {
	// Advance sends a frame by [Link.Send] or copies a piece, and returns the bytes that it moved,
	// or false if there was no room. It removes the item's slot when the item is finished. Only an
	// item in the bulk queue may leave the monitor.
	Advance() (n int, ok bool)
}

// A Slot is the field by which an item sits in a queue.
type Slot = list.Node[Item]

func (l *Link) queued() bool { return l.ordered.Front() != nil || l.bulk.Front() != nil }

// InTurn reports whether a frame that is sent now would overtake none that it must follow.
func (l *Link) InTurn() bool { return l.ordered.Front() == nil }

// Send sends a frame if there is a connection with room, and reports whether it has. It is for the
// item that is being advanced, or for a frame that is in turn.
func (l *Link) Send(h transport.Header, payload []byte) bool {
	if l.out == nil || l.paused || l.inUse {
		return false
	}
	err := l.out.Send(h, payload)
	if err != nil && err != transport.ErrFull { //nolint:errorlint // ErrFull comes unwrapped
		l.paused = true // Poll reports the cause, after the frames that have arrived
	}
	return err == nil
}

// SendFrame is Send for a control frame.
func (l *Link) SendFrame(f wire.Frame) bool {
	l.scratch = f.AppendPayload(l.scratch[:0])
	return l.Send(f.Header, l.scratch)
}

// A postedFrame is a control frame that found no room.
type postedFrame struct {
	slot  Slot
	link  *Link
	frame wire.Frame
}

func (p *postedFrame) Advance() (n int, ok bool) {
	ok = p.link.SendFrame(p.frame)
	if ok {
		p.slot.Remove()
	}
	return 0, ok
}

func (l *Link) newPostedFrame(f wire.Frame) *Slot {
	p := &postedFrame{link: l, frame: f}
	p.slot.Item = p
	return &p.slot
}

// Post sends a control frame in its turn, now or when there is a connection with room. It does not dial.
func (l *Link) Post(f wire.Frame) {
	sent := l.InTurn() && l.SendFrame(f)
	if !sent && !l.ended {
		l.ordered.PushBack(l.newPostedFrame(f))
		l.schedule()
	}
}

// PostFirst queues a control frame ahead of everything else. The next poll sends it.
func (l *Link) PostFirst(f wire.Frame) {
	l.ordered.PushFront(l.newPostedFrame(f))
	l.schedule()
}

// Enqueue adds an item to the ordered queue, and advances that as far as one poll would. It dials
// if need be. The item may be finished on return.
func (l *Link) Enqueue(slot *Slot) {
	l.ordered.PushBack(slot)
	if l.ordered.Front() == slot {
		l.schedule()
		l.advanceQueues(false)
	}
	l.connect()
}

// EnqueueBulk puts an item at the end of the bulk queue, even if it is queued already.
func (l *Link) EnqueueBulk(slot *Slot) {
	slot.Remove()
	l.bulk.PushBack(slot)
	l.schedule()
}

// schedule follows a change in the queues. Another item may now be due, which has not been tried, so
// the link must be polled before it is armed.
func (l *Link) schedule() {
	l.refused = false
	l.source.Activate()
}

// advanceQueues advances the item that is due, again and again, until the queues are empty, the
// connection is full or a poll's budget is spent. It reports whether anything moved.
//
// The front of the ordered queue is due first. The bulk queue is served only if bulk is set, and only
// then may this leave the monitor. So the queues and the connection are looked at anew for each step.
func (l *Link) advanceQueues(bulk bool) (worked bool) {
	for budget := pollBytes; budget > 0 && l.in != nil && !l.inUse; {
		next := l.ordered.Front()
		if next == nil && bulk {
			next = l.bulk.Front()
		}
		if next == nil {
			break
		}
		n, ok := next.Item.Advance()
		l.refused = !ok
		if !ok {
			break
		}
		worked, budget = true, budget-n-frameCost
	}
	return worked
}
