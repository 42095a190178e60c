package topic

import (
	"math/bits"

	"github.com/gomca/gomca/framework/internal/lines"
	"github.com/gomca/gomca/framework/internal/raceedge"
	"github.com/gomca/gomca/framework/transport"
)

// The log is a ring with a record for each message from the horizon up to the head. It fills one of the
// arena's segments, so it shares the limit on memory with the messages, and reaches subscribers as they do.
//
// To change its size, the publisher copies those records to a new segment, names that in the header, and
// closes the old one, which it never writes again. A subscriber that still reads the old one finds either
// the right record or an earlier one, and in that case looks at the header again.

const (
	minRecords = 1024
	minLogSize = minRecords * recordSize // it comes on top of WithMemory, so that the longest message fits

	// claimAhead is how far past the head the publisher starts to fetch a record's cache line for writing.
	// Subscribers have read that line, so the store would otherwise wait for it. They poll the nearer ones.
	claimAhead = 4
)

// publishLocked appends a record to the log, and wakes the subscribers that sleep.
func (p *Publisher) publishLocked(e extent) {
	if e.length > 0 {
		p.shareLocked(p.arena.slots[e.segment.slot()])
	}
	r := recordOf(p.log.data, p.head)
	r.extent = e
	raceedge.Release()
	r.seq.Store(p.head)
	p.head++
	p.header.head = p.head
	for _, m := range p.members {
		m.bell.Ring(transport.Readable)
	}
	lines.Claim(recordBytes(p.log.data, p.head+claimAhead))
	p.batch += max(int(e.length), batchBytes/batchMessages)
	if p.batch >= batchBytes {
		p.reclaimLocked()
	}
}

// recordsInUseLocked includes one for each open loan, so that Publish never waits.
func (p *Publisher) recordsInUseLocked() int { return int(p.head-p.horizon) + p.loans.count() }

func (p *Publisher) hasRecordLocked() bool {
	return p.recordsInUseLocked() < len(p.log.data)/recordSize
}

// logSizeFor returns the size of the smallest log that so many records leave at least half empty.
func logSizeFor(records int) int { return recordSize << bits.Len(uint(max(2*records, minRecords)-1)) }

// shrinkLogLocked makes the log smaller, if it is far larger than so many records need.
func (p *Publisher) shrinkLogLocked(records int) error {
	if size := logSizeFor(records); size < len(p.log.data) {
		return p.replaceLogLocked(size)
	}
	return nil
}

func (p *Publisher) replaceLogLocked(size int) error {
	log, err := p.arena.openSegment(size)
	if err != nil {
		return err
	}
	log.take(size)
	old := p.log
	for seq := p.horizon; seq < p.head; seq++ {
		r := recordOf(log.data, seq)
		r.extent = recordOf(old.data, seq).extent
		r.seq.Store(seq)
	}
	p.log = log
	p.shareLocked(log)
	p.header.log.Store(uint64(log.id))
	if old != nil {
		old.put(span{0, len(old.data)})
		p.arena.closeEmpty(func(s *segment) bool { return s == old })
	}
	return nil
}
