// Package flat registers the cache "flat", a sorted slice of address ranges for
// indexes that hold a few entries. Import it for that effect, or import
// components/all, and choose it with rcache_name=flat or cache=flat.
//
// The entries are ordered by start address, and each also knows the highest end
// up to itself. Cover is one binary search however the entries overlap, and
// Overlaps a binary search and a scan. Insert and Delete move the later
// entries, so they take linear time: prefer vb for thousands of entries that
// change often. Lookups allocate nothing, and an entry takes 32 bytes.
package flat

import (
	"slices"

	"github.com/gomca/gomca/framework/cache"
	"github.com/gomca/gomca/params"
)

// keptItems is the most storage that an emptied list holds on to.
const keptItems = 1024

func init() {
	cache.Register(cache.Component{
		Name:     "flat",
		Priority: 20,
		Help:     "a sorted slice of address ranges, for a few entries",
		New:      func(*params.Set) (cache.Driver, error) { return &list{}, nil },
	})
}

type item struct {
	entry cache.Entry
	reach uint64 // the highest End of this item and those before it
}

// A list keeps its items in order of Start, and therefore of reach too.
type list struct{ items []item }

// firstReaching returns the position of the first item whose End is at least
// end, or the number of items.
func (l *list) firstReaching(end uint64) int {
	lo, hi := 0, len(l.items)
	for lo < hi {
		if mid := int(uint(lo+hi) >> 1); l.items[mid].reach < end {
			lo = mid + 1
		} else {
			hi = mid
		}
	}
	return lo
}

// firstAfter returns the position of the first item whose Start is above start,
// or the number of items.
func (l *list) firstAfter(start uint64) int {
	at, _ := slices.BinarySearchFunc(l.items, start, func(it item, start uint64) int {
		if it.entry.Range.Start <= start {
			return -1
		}
		return 1
	})
	return at
}

// Cover needs to try one item: of those that end late enough, the first starts
// earliest.
func (l *list) Cover(r cache.Range) (cache.Entry, bool, error) {
	if at := l.firstReaching(r.End); at < len(l.items) && l.items[at].entry.Range.Start <= r.Start {
		return l.items[at].entry, true, nil
	}
	return cache.Entry{}, false, nil
}

func (l *list) Overlaps(dst []cache.Entry, r cache.Range) ([]cache.Entry, error) {
	for _, it := range l.items[l.firstReaching(r.Start+1):] {
		if it.entry.Range.Start >= r.End {
			break
		}
		if it.entry.Range.End > r.Start {
			dst = append(dst, it.entry)
		}
	}
	return dst, nil
}

func (l *list) Insert(e cache.Entry) error {
	at := l.firstAfter(e.Range.Start)
	l.items = slices.Insert(l.items, at, item{entry: e})
	l.refresh(at)
	return nil
}

func (l *list) Delete(e cache.Entry) (bool, error) {
	for at := l.firstAfter(e.Range.Start) - 1; at >= 0 && l.items[at].entry.Range.Start == e.Range.Start; at-- {
		if l.items[at].entry != e {
			continue
		}
		l.items = slices.Delete(l.items, at, at+1)
		l.refresh(at)
		if len(l.items) == 0 && cap(l.items) > keptItems {
			l.items = nil
		}
		return true, nil
	}
	return false, nil
}

// refresh repairs the reaches after a change at from. Once one is already right,
// so are the rest. A new item's is zero, which is never right.
func (l *list) refresh(from int) {
	var reach uint64
	if from > 0 {
		reach = l.items[from-1].reach
	}
	for i := from; i < len(l.items); i++ {
		it := &l.items[i]
		reach = max(reach, it.entry.Range.End)
		if it.reach == reach {
			return
		}
		it.reach = reach
	}
}

func (l *list) Close() error {
	l.items = nil
	return nil
}
