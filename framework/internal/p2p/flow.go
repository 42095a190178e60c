package p2p

import "github.com/gomca/gomca/framework/internal/wire"

// Credit bounds the memory that one peer's messages take while they wait for their receives. A
// sender spends it on each message whose bytes it sends unasked, and the receiver returns it when
// the message has left the table.
//
// A short message that lacks credit is offered, in its place among the others. So the receiver
// knows of every message at once, and order, probes and later tags need nothing more. An offer
// takes no credit, and less than 256 bytes at the receiver. When credit comes back, the sender
// spends it on its oldest short offers, and so a Send that was blocked resumes.

// messageOverhead is what a waiting message takes besides its bytes: a message and a buffer.
const messageOverhead = 224

// cost returns the credit that a message of a size takes.
func cost(size int) int {
	_, capacity := sizeClass(size)
	return messageOverhead + capacity
}

// A sendWindow is the credit that a peer has given us.
type sendWindow struct{ available int }

// add takes any amount: a peer that gives too much burdens only itself.
func (w *sendWindow) add(credit int) { w.available = min(w.available+credit, wire.MaxCredit) }

// A receiveWindow is the credit that we give a peer. Its counts run from the start of the connection.
type receiveWindow struct {
	size          int
	bytesReceived int // the cost of all that the peer has sent unasked
	bytesFreed    int // the part of that which takes no memory any more
	bytesReturned int // the part of that which the peer has been told of
}

var errOverdrawn = wire.Violation("it sent beyond its credit")

// charge accounts for bytes that have come unasked.
func (w *receiveWindow) charge(cost int) error {
	w.bytesReceived += cost
	if w.available() < 0 {
		return errOverdrawn
	}
	return nil
}

// available returns what the peer may still spend.
func (w *receiveWindow) available() int { return w.size + w.bytesReturned - w.bytesReceived }

// unreturned returns the credit that the peer could be given, if it is at least a fraction of the window.
func (w *receiveWindow) unreturned(divisor int) int {
	if credit := w.bytesFreed - w.bytesReturned; credit >= w.size/divisor {
		return credit
	}
	return 0
}

// Credit goes back with a message of ours once a sixteenth of the window is free, and in a frame of
// its own once a quarter is.
const (
	piggybackDivisor = 16
	updateDivisor    = 4
)

// freeCredit is called when a message's bytes take no more memory.
func (p *peer) freeCredit(cost int) {
	w := &p.receiveWindow
	w.bytesFreed += cost
	if credit := w.unreturned(updateDivisor); credit > 0 {
		w.bytesReturned += credit
		p.link.Post(wire.Signal(wire.KindCredit, uint64(credit)))
	}
}

// onCredit spends what the peer has returned on the offers that lack only that.
func (p *peer) onCredit(credit int) {
	p.sendWindow.add(credit)
	for n := p.blockedOnCredit.Front(); n != nil && cost(len(n.Item.buf)) <= p.sendWindow.available; n = p.blockedOnCredit.Front() {
		o := n.Item
		o.credit = cost(len(o.buf))
		p.sendWindow.available -= o.credit
		o.stream(0, len(o.buf))
	}
}
