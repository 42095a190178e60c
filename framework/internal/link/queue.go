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
	// Advance sends a frame by [Link.Send] or copies a piece, and returns the bytes
	// that it moved, or false if there was no room. It runs under the receive lock,
	// and calls [Link.Dequeue] when the item is finished.
	Advance() (n int, ok bool)
}

// A Slot is the field by which an item sits in a queue.
type Slot = list.Node[Item]

// LockSend takes the send lock.
func (l *Link) LockSend() { l.sendMu.Lock() }

// UnlockSend releases the send lock.
func (l *Link) UnlockSend() { l.sendMu.Unlock() }

// InTurnLocked returns the connection if a frame may be sent on it now, ahead of none that
// is queued, and otherwise nil. It needs the send lock.
func (l *Link) InTurnLocked() transport.Conn {
	if l.paused || l.ordered.Front() != nil {
		return nil
	}
	return l.out
}

// SendLocked is [Link.Send] for a caller that holds the send lock.
func (l *Link) SendLocked(h transport.Header, payload []byte) bool {
	if l.out == nil || l.paused {
		return false
	}
	err := l.out.Send(h, payload)
	if err != nil && err != transport.ErrFull { //nolint:errorlint // ErrFull comes unwrapped
		l.paused = true // Poll reports the cause, after the frames that have arrived
	}
	return err == nil
}

// Send sends a frame for the item that is being advanced, if there is room.
func (l *Link) Send(h transport.Header, payload []byte) bool {
	l.sendMu.Lock()
	defer l.sendMu.Unlock()
	return l.SendLocked(h, payload)
}

// SendFrame is Send for a control frame.
func (l *Link) SendFrame(f wire.Frame) bool {
	l.sendMu.Lock()
	defer l.sendMu.Unlock()
	l.scratch = f.AppendPayload(l.scratch[:0])
	return l.SendLocked(f.Header, l.scratch)
}

// A postedFrame is a control frame that found no room.
type postedFrame struct {
	slot  Slot
	link  *Link
	frame wire.Frame
}

func (p *postedFrame) Advance() (n int, ok bool) {
	if ok = p.link.SendFrame(p.frame); ok {
		p.link.Dequeue(&p.slot)
	}
	return 0, ok
}

func (l *Link) newPostedFrame(f wire.Frame) *Slot {
	p := &postedFrame{link: l, frame: f}
	p.slot.Item = p
	return &p.slot
}

// Post sends a control frame in its turn, now or when there is a connection with
// room. It does not dial. The caller may hold any lock but the send lock.
func (l *Link) Post(f wire.Frame) {
	l.sendMu.Lock()
	defer l.sendMu.Unlock()
	l.scratch = f.AppendPayload(l.scratch[:0])
	if !l.ended && (l.InTurnLocked() == nil || !l.SendLocked(f.Header, l.scratch)) {
		l.ordered.PushBack(l.newPostedFrame(f))
		l.scheduleLocked()
	}
}

// Signal posts a frame that is only a kind and a number.
func (l *Link) Signal(kind wire.Kind, number uint64) {
	l.Post(wire.Signal{Kind: kind, Number: number}.Encode())
}

// Enqueue puts an item at the end of the ordered queue, even if it is queued already.
func (l *Link) Enqueue(slot *Slot) { l.push(&l.ordered, slot) }

// EnqueueBulk is Enqueue for the bulk queue.
func (l *Link) EnqueueBulk(slot *Slot) { l.push(&l.bulk, slot) }

func (l *Link) push(queue *list.List[Item], slot *Slot) {
	l.sendMu.Lock()
	defer l.sendMu.Unlock()
	slot.Remove()
	queue.PushBack(slot)
	l.scheduleLocked()
}

func (l *Link) scheduleLocked() {
	l.queued.Store(true)
	if l.out != nil {
		l.source.Activate()
	}
}

// Dequeue removes an item, if it is queued.
func (l *Link) Dequeue(slot *Slot) {
	l.sendMu.Lock()
	defer l.sendMu.Unlock()
	if slot.Remove() && l.ordered.Front() == nil && l.bulk.Front() == nil {
		l.queued.Store(false)
	}
}

// Interrupt puts a control frame in the place of the first ordered item.
func (l *Link) Interrupt(slot *Slot, f wire.Frame) {
	l.sendMu.Lock()
	defer l.sendMu.Unlock()
	slot.Remove()
	l.ordered.PushFront(l.newPostedFrame(f))
	l.scheduleLocked()
}

// Flush advances the ordered queue, as far as one poll would. It needs the receive lock.
func (l *Link) Flush() { l.advanceQueues(false) }

func (l *Link) advanceQueues(bulk bool) (worked bool) {
	for budget := pollBytes; budget > 0 && l.in != nil && l.queued.Load(); {
		item := l.nextItem(bulk)
		if item == nil {
			break
		}
		n, ok := item.Advance()
		if !ok {
			break
		}
		worked, budget = true, budget-n-frameCost
	}
	return worked
}

func (l *Link) nextItem(bulk bool) Item {
	l.sendMu.Lock()
	defer l.sendMu.Unlock()
	if first := l.ordered.Front(); first != nil {
		return first.Item
	}
	switch first := l.bulk.Front(); {
	case first == nil:
		l.queued.Store(false)
	case bulk:
		return first.Item
	}
	return nil
}
