package topic

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/gomca/gomca/framework/internal/raceedge"
	"github.com/gomca/gomca/framework/internal/unixsock"
	"github.com/gomca/gomca/framework/shm"
	"github.com/gomca/gomca/framework/transport"
)

// A member is the publisher's side of a subscriber. The publisher's lock guards it.
type member struct {
	peer       unixsock.Credentials
	depth      uint64 // 0 if it loses nothing
	first      uint64 // the message that it began with
	bell       *shm.Doorbell
	control    *control // nil once it is removed
	controlMem []byte

	// A member that has left or been disconnected is detached. It stays only for the holds that it had then.
	detached  bool
	lastHolds [maxHolds]uint64

	has           [maxSegments]segmentID // the latest segment that was passed for each slot
	sent, window  uint64                 // the total size of all that were, and the most that it may have at a time
	mustUnmap     bool                   // a segment has been closed, and it has not been told
	awaitingReply bool                   // it has been told of one, and has not answered
}

const unlimited = math.MaxUint64

// admit makes a caller a member. The welcome is written under the lock, so that no message falls between
// the history and the rest. It cannot block, since the socket is empty.
func (p *Publisher) admit(c caller) error {
	p.monitor.mu.Lock()
	defer p.monitor.mu.Unlock()
	if p.closed {
		return ErrClosed
	}
	p.reviewMembersLocked()
	if len(p.members) >= p.options.maxSubscribers {
		return refuse(c.sock, fmt.Errorf("the topic has all %d subscribers that WithMaxSubscribers allows", len(p.members)))
	}
	file, err := shm.NewSegment("gomca-topic-control", controlSize)
	var mem []byte
	if err == nil {
		defer file.Close()
		mem, err = file.Map(0, controlSize, true)
	}
	if err != nil {
		return refuse(c.sock, err)
	}

	m := &member{peer: c.peer, control: viewControl(mem), controlMem: mem, window: unlimited}
	m.depth = min(cmp.Or(c.depth, uint64(p.options.depth)), cmp.Or(uint64(p.options.depth), c.depth))
	history := min(c.history, uint64(p.options.history))
	if m.depth > 0 {
		history, m.window = min(history, m.depth), uint64(p.arena.limit+maxSegments*trailerSize)
	}
	m.first = max(p.horizon, latest(p.head, history))
	m.control.cursor.Store(m.first)

	err = protocol.Write(c.sock, kindWelcome, encodePair(m.first, m.depth))
	if err == nil {
		err = shm.SendSegments(c.sock, []byte{0}, p.headerFile, file)
	}
	if err == nil {
		m.bell, err = shm.NewPostingDoorbell(c.sock, m.control.publisherBell[:], m.control.subscriberBell[:], 0)
	}
	if err != nil {
		return errors.Join(err, shm.Unmap(mem))
	}
	p.members = append(p.members, m)
	p.supplyLocked(m)
	p.workers.Go(func() { p.watch(m) })
	p.monitor.wake() // a sleeper must arm this doorbell too
	return nil
}

// watch serves a member until its socket ends. A subscriber posts when it has dealt with our posts, and
// when it leaves.
func (p *Publisher) watch(m *member) {
	for gone := false; !gone; {
		select {
		case <-m.bell.Posts():
		case <-m.bell.Done():
			gone = true
		}
		p.monitor.mu.Lock()
		p.reviewLocked(m)
		m.awaitingReply = false
		p.supplyLocked(m)
		p.monitor.mu.Unlock()
	}
}

func (p *Publisher) armLocked() {
	for _, m := range p.members {
		m.bell.Arm(transport.Writable, p.monitor.wake)
	}
}

// positionLocked returns the next message that a member will get, and how many it has yet to skip to
// come to that.
func (p *Publisher) positionLocked(m *member) (next, skipped uint64) {
	cursor := min(max(m.control.cursor.Load(), m.first), p.head)
	next = max(cursor, p.horizon)
	if m.depth > 0 {
		next = max(next, latest(p.head, m.depth))
	}
	return next, next - cursor
}

// appendHolds appends the numbers of the messages that a member holds.
func (m *member) appendHolds(holds []uint64) []uint64 {
	for i := range m.control.holds {
		if seq := m.control.holds[i].Load(); seq != 0 && (!m.detached || seq == m.lastHolds[i]) {
			holds = append(holds, seq)
		}
	}
	return holds
}

func (m *member) holdCount() int {
	var holds [maxHolds]uint64
	return len(m.appendHolds(holds[:0]))
}

func (p *Publisher) reviewMembersLocked() {
	for _, m := range slices.Clone(p.members) {
		p.reviewLocked(m)
	}
}

// reviewLocked detaches a member that has left, and removes one that has died or has no more to release.
func (p *Publisher) reviewLocked(m *member) {
	if m.control == nil {
		return
	}
	if m.control.left.Load() != 0 {
		p.detachLocked(m)
	}
	if m.bell.Gone() || m.detached && m.holdCount() == 0 {
		p.removeLocked(m)
	}
}

// detachLocked ends a member's claim on the messages that it does not hold.
func (p *Publisher) detachLocked(m *member) {
	if m.detached {
		return
	}
	m.detached = true
	m.control.disconnected.Store(1)
	raceedge.Fence()
	for i := range m.lastHolds {
		m.lastHolds[i] = m.control.holds[i].Load()
	}
	m.bell.Leave()
	p.monitor.wake()
}

func (p *Publisher) removeLocked(m *member) {
	p.members = slices.DeleteFunc(p.members, func(other *member) bool { return other == m })
	_ = m.bell.Close()
	_ = shm.Unmap(m.controlMem)
	m.control, m.detached = nil, true
	p.monitor.wake()
}
