package engine

import "github.com/gomca/gomca/framework/transport"

// A burst is a run of Isends that go at once to one peer. From the second on they
// are published without a fence, so a peer that is just falling asleep may neither
// see one nor be rung for it. Taking the lock is a fence, so whoever takes it next
// for anything but the burst looks at the peer's wish again. That is soon the
// caller, who must wait for its requests; at the latest it is the stand-in, since
// a burst goes on only while the timer runs.
type burst struct {
	peer     *peer
	unfenced bool
}

// join adds a send to the burst, and reports whether it could.
func (b *burst) join(p *peer, timerOn bool) bool {
	if b.peer != p || !timerOn {
		b.start(p)
		return false
	}
	b.unfenced = true
	return true
}

// end must not be called under the hold of the lock in which a send joined.
func (b *burst) end() {
	if b.peer != nil {
		b.start(nil)
	}
}

// start replaces the burst with one for a peer, or none.
func (b *burst) start(p *peer) {
	if b.unfenced && b.peer.lane.Out != nil {
		b.peer.lane.Bell.Ring(transport.Readable)
	}
	*b = burst{peer: p}
}
