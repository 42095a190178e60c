package topic

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gomca/gomca/framework/internal/raceedge"
)

// Memory is reused by this protocol. The messages from the horizon up to the head are intact, and so
// are their records. Behind the horizon a record may be overwritten at any time, but a message's bytes
// stay for as long as a subscriber holds it.
//
//	a subscriber takes message n                 the publisher moves the horizon to h
//	1. it reads n's record                       1. it reads the cursors, and chooses h
//	2. it stores n in one of its holds           2. it stores h as the horizon
//	3. it reads the horizon                      3. it reads every hold
//	4. if that is past n, it clears the hold     4. it frees the messages before h that nobody
//	   and skips to the horizon; otherwise          holds, and keeps the others on a list, which
//	   it stores n+1 as its cursor                  it checks against the holds each time
//
// Each side stores before it loads, with sequentially consistent atomics, so at least one sees the
// other: the publisher finds the hold, or the subscriber finds that it is too late. A record is
// overwritten only after the horizon has passed it, so step 3 also proves that step 1 read it whole.
//
// The horizon never passes the cursor of a subscriber without a depth, which therefore loses nothing.
// It passes what a subscriber with a depth still wants, or the history, only when memory is short. Such
// a subscriber skips ahead and counts its losses by itself, so it may be stopped at any step.
//
// Disconnecting works in the same way: the publisher stores the flag and then reads the holds, and the
// subscriber reads the flag in step 3. From then on only those holds count. All holds end with the socket.
//
// The publisher clamps a cursor to the log, and only compares a hold with numbers of its own. So a
// subscriber that lies can lose its own messages, or keep as many as an honest one could.

const (
	// Memory is reclaimed after so many bytes or messages, since reading a control block takes its cache
	// lines from the subscriber.
	batchBytes    = 256 << 10
	batchMessages = 256
	// idlePeriod is how long a segment is unused before it is closed, at least. It is twice that at most.
	idlePeriod = 500 * time.Millisecond
)

type heldMessage struct {
	seq    uint64
	extent extent
}

// reclaimLocked frees the messages that nobody wants. It returns how far the horizon may move if
// memory is short.
func (p *Publisher) reclaimLocked() (furthest uint64) {
	p.peak = max(p.peak, p.recordsInUseLocked())
	wanted, furthest := latest(p.head, uint64(p.options.history)), p.head
	for _, m := range p.members {
		if m.detached {
			continue
		}
		next, _ := p.positionLocked(m)
		wanted = min(wanted, next)
		if m.depth == 0 {
			furthest = min(furthest, next)
		}
	}
	p.advanceLocked(max(wanted, p.horizon))
	return furthest
}

// advanceLocked moves the horizon, and frees every message behind it that is not held.
func (p *Publisher) advanceLocked(horizon uint64) {
	from := p.horizon
	p.batch = 0
	if horizon > from {
		p.horizon = horizon
		p.header.horizon.Store(horizon)
		raceedge.Fence()
	} else if len(p.held) == 0 {
		return
	}
	p.holds = p.holds[:0]
	for _, m := range p.members {
		p.holds = m.appendHolds(p.holds)
	}
	slices.Sort(p.holds)
	earlier := p.held
	p.held = p.held[:0]
	for _, h := range earlier {
		if _, held := slices.BinarySearch(p.holds, h.seq); held {
			p.held = append(p.held, h)
		} else {
			p.arena.free(h.extent)
		}
	}
	var run extent // neighbours in memory, which are freed as one
	for seq := from; seq < horizon; seq++ {
		e := recordOf(p.log.data, seq).extent
		switch _, held := slices.BinarySearch(p.holds, seq); {
		case held:
			p.held = append(p.held, heldMessage{seq, e})
		case e.segment == run.segment && int(e.offset) == run.end():
			run.length = e.offset + e.length - run.offset
		default:
			p.arena.free(run)
			run = e
		}
	}
	p.arena.free(run)
}

// makeRoomLocked tries all that needs no waiting to find a record and length bytes. It frees what
// nobody wants, then opens a segment, and only then drops the oldest messages that may be dropped. It
// drops a 64th of the log at a time, so that a topic that is always full still reclaims in batches.
func (p *Publisher) makeRoomLocked(length int) (e extent, ok bool, err error) {
	furthest := p.reclaimLocked()
	for {
		e, ok, err = p.growLocked(length)
		if ok || err != nil || p.horizon == furthest {
			return e, ok, err
		}
		p.advanceLocked(min(furthest, p.horizon+1+(p.head-p.horizon)/64))
	}
}

// growLocked finds a record and length bytes within the limit on memory, without dropping a message. It
// doubles a log that has no room for another batch, and shrinks one that is mostly empty and in the message's way.
func (p *Publisher) growLocked(length int) (e extent, ok bool, err error) {
	if size := len(p.log.data); p.recordsInUseLocked()+batchMessages > size/recordSize && 2*size <= p.arena.room() {
		err = p.replaceLogLocked(2 * size)
	}
	if err != nil || !p.hasRecordLocked() {
		return extent{}, false, err
	}
	e, ok = p.arena.take(length)
	if !ok && length > p.arena.room() {
		err = p.shrinkLogLocked(p.recordsInUseLocked())
	}
	if ok || err != nil {
		return e, ok, err
	}
	return p.arena.grow(length)
}

// fullErrorLocked names whoever keeps the memory in use.
func (p *Publisher) fullErrorLocked() error {
	var causes []string
	for _, m := range p.members {
		info := p.infoLocked(m)
		if m.detached || m.depth > 0 {
			info.Lag = 0
		}
		if info.Lag > 0 || info.Held > 0 {
			causes = append(causes, fmt.Sprintf("the subscriber with pid %d and uid %d holds %d messages and has %d to receive",
				info.PID, info.UID, info.Held, info.Lag))
		}
	}
	if p.loans.count() > 0 {
		causes = append(causes, fmt.Sprintf("%d loans await Publish or Discard", p.loans.count()))
	}
	if len(causes) == 0 { // they have moved on since the last try
		return ErrFull
	}
	return fmt.Errorf("%w: %s", ErrFull, strings.Join(causes, "; "))
}

// scheduleTrimLocked sees that trim will run.
func (p *Publisher) scheduleTrimLocked() {
	if !p.trimIsDue {
		p.trimIsDue = true
		p.trimTimer.Reset(idlePeriod)
	}
}

// trim gives back the memory that is no longer used, and tries again to pass the segments that could
// not be passed. It runs until nothing but the history is left.
func (p *Publisher) trim() {
	p.monitor.mu.Lock()
	defer p.monitor.mu.Unlock()
	p.trimIsDue = false
	if p.closed {
		return
	}
	p.reclaimLocked()
	logIsPinned := p.pinnedLocked(p.log)
	more := p.arena.closeIdle(p.pinnedLocked)
	if !logIsPinned {
		_ = p.shrinkLogLocked(p.peak) // the old log still serves, and the next call tries again
	}
	p.peak = 0
	for _, m := range p.members {
		p.supplyLocked(m)
	}
	inUse := p.recordsInUseLocked()
	if more || len(p.held) > 0 || p.loans.count() > 0 || inUse > p.options.history || logSizeFor(inUse) < len(p.log.data) {
		p.scheduleTrimLocked()
	}
}
