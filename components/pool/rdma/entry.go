package rdma

import (
	"iter"
	"runtime"
	"weak"

	"github.com/gomca/gomca/framework/cache"
	"github.com/gomca/gomca/framework/pool"
)

// An entryID is a place in the table. Zero means none.
type entryID uint32

// A state says who can still find an entry. It only ever advances, until the
// entry is unpinned.
type state uint8

const (
	vacant   state = iota
	cached         // requests and ReleaseMemory
	retired        // only ReleaseMemory, to report that it is busy
	detached       // only its references; without any, it is garbage
)

// A voucher is what guarantees that an entry's addresses still map its pages.
type voucher uint8

const (
	byProgram   voucher = iota // a global variable, or until Free or ReleaseMemory
	byObject                   // while entry.owner has not been collected
	byReference                // while entry.whole is not zero
)

// An entry is all that a hit reads or writes of one registration. It fills one
// cache line.
type entry struct {
	pages   cache.Range
	handle  any
	owner   weak.Pointer[byte]
	stamp   uint64 // the clock when it last became idle
	refs    uint32
	whole   uint32 // the references that cover all its pages
	access  pool.Access
	state   state
	voucher voucher
	lasting bool // it may be idle
	queued  bool // it is in the idleQueue
}

func (e *entry) serves(pages cache.Range, access pool.Access) bool {
	return e.pages.Start <= pages.Start && pages.End <= e.pages.End && e.access&access == access
}

// collected reports whether the object that vouched for e is gone. The weak
// pointer is cleared before the object's memory is reused or scavenged; a
// cleanup may run long after.
func (e *entry) collected() bool { return e.voucher == byObject && e.owner.Value() == nil }

// A detail is the rest of an entry.
type detail struct {
	serial   uint64 // tells it from others that have had its ID
	cleanup  runtime.Cleanup
	position int // in the idleQueue, if queued
}

// An entryKey names one entry for good, so it may be kept while mu is not held.
type entryKey struct {
	id     entryID
	serial uint64
}

// A table holds every pinned range. It is the truth; the indexes only lead into
// it. Adding may move the entries.
type table struct {
	entries []entry
	details []detail
	unused  []entryID
	count   uint64
	serial  uint64
}

func newTable() table { return table{entries: make([]entry, 1), details: make([]detail, 1)} }

func (t *table) add(e entry) entryID {
	id := entryID(len(t.entries))
	if n := len(t.unused); n > 0 {
		id, t.unused = t.unused[n-1], t.unused[:n-1]
	} else {
		t.entries, t.details = append(t.entries, entry{}), append(t.details, detail{})
	}
	t.count++
	t.serial++
	t.entries[id], t.details[id] = e, detail{serial: t.serial}
	return id
}

func (t *table) remove(id entryID) {
	t.details[id].cleanup.Stop()
	t.entries[id], t.details[id] = entry{}, detail{}
	t.unused = append(t.unused, id)
	t.count--
}

func (t *table) key(id entryID) entryKey { return entryKey{id, t.details[id].serial} }

func (t *table) all() iter.Seq[entryID] {
	return func(yield func(entryID) bool) {
		for i := range t.entries {
			if t.entries[i].state != vacant && !yield(entryID(i)) {
				return
			}
		}
	}
}

func size(r cache.Range) uint64 { return r.End - r.Start }
