// Package attach keeps mappings of one peer's shared segments, so that reading
// or writing the peer's memory costs a copy and, usually, no system call.
//
// A request reuses any mapping that covers it. Otherwise it is rounded out to
// the alignment and clamped to its segment, and the cached mappings that it
// overlaps are replaced by one of their union:
//
//	cached    |-----|     |-----|-----|
//	request       |---------|
//	after     |-----------------|-----|
//
// Least recently used mappings leave the cache to keep it within its caps. A
// mapping is unmapped when it is both out of the cache and out of use, by
// whichever comes last. Read-only and writable mappings never mix.
//
// One mutex guards the cache and its index. Release takes no lock.
package attach

import (
	"errors"
	"fmt"
	"math/bits"
	"os"
	"sync"

	"github.com/gomca/gomca/framework/cache"
	"github.com/gomca/gomca/framework/shm"
)

const (
	// FragmentIndex is the index of the peer's fragment segment, which only
	// Persist takes. Those below it number the segments of the peer's pool.
	FragmentIndex = 64

	// Each pair of a segment and a protection is a space: 1 TiB of the index's
	// addresses, so ranges of different spaces never overlap.
	spaceBits = 40
	spaces    = 2 * (FragmentIndex + 1)

	_ uint64 = 1<<spaceBits - shm.MaxSegmentSize // a segment fits a space
)

// ErrClosed is the error of a request after Close.
var ErrClosed = errors.New("vader: the attach cache is closed")

// Config sets up a Cache.
type Config struct {
	// OpenIndex is called once, at the first miss, for an empty index that is the
	// cache's to use and close. Without one, or once it has failed, each request
	// gets a mapping of its own.
	OpenIndex func() (*cache.Cache, error)
	// LogAlign rounds mappings out to multiples of 2^LogAlign bytes, and at
	// least to pages.
	LogAlign int
	// MaxCount and MaxBytes cap the cached mappings, persistent ones aside.
	// With either at zero nothing is cached.
	MaxCount, MaxBytes int
}

// Stats counts a cache's work.
type Stats struct {
	Hits, Misses uint64 // calls of Acquire that reused a mapping, and that made one
	Evicted      uint64 // mappings that left to make room, not those merged
	Count, Bytes int    // what counts against the caps now
}

// A Cache holds the mappings of one peer. It is safe for concurrent use.
type Cache struct {
	align, maxCount, maxBytes int

	mu         sync.Mutex // guards the rest, and the links of cached mappings
	closed     bool
	openIndex  func() (*cache.Cache, error) // nil once called
	index      *cache.Cache                 // nil before that, and once it has failed
	byID       map[uint64]*Mapping          // the truth that the index leads into
	lastID     uint64                       // IDs are never reused
	lru        Mapping                      // heads a ring of byID's mappings; next is the newest
	persistent [spaces]*Mapping
	segments   [FragmentIndex + 1]*shm.Segment // what each index has meant so far
	scratch    []cache.Entry
	stats      Stats
}

// New returns an empty cache.
func New(config Config) *Cache {
	logPage := bits.TrailingZeros(uint(os.Getpagesize()))
	c := &Cache{
		align:     1 << min(max(config.LogAlign, logPage), spaceBits),
		maxCount:  config.MaxCount,
		maxBytes:  config.MaxBytes,
		openIndex: config.OpenIndex,
		byID:      map[uint64]*Mapping{},
	}
	c.lru.next, c.lru.prev = &c.lru, &c.lru
	return c
}

// Acquire returns length bytes from offset of seg, which index names, and the
// mapping to Release after their last use. The numbers may come unchecked from
// the peer. An empty range needs no mapping, and gets nil.
func (c *Cache) Acquire(seg *shm.Segment, index, offset, length int, writable bool) (*Mapping, []byte, error) {
	if err := checkSegment(seg, index, FragmentIndex-1); err != nil {
		return nil, nil, err
	}
	if offset < 0 || length < 0 || length > seg.Size()-offset {
		return nil, nil, fmt.Errorf("vader: attach: %d bytes at offset %d lie outside segment %d of %d bytes",
			length, offset, index, seg.Size())
	}
	want := addresses(spaceOf(index, writable), offset, offset+length)

	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.bind(seg, index); err != nil || length == 0 {
		return nil, nil, err
	}
	m := c.lru.next // the last one used; the head of an empty ring covers nothing
	if !m.entry.Range.Covers(want) {
		m = c.find(want)
	}
	if m != nil {
		c.stats.Hits++
		m.acquire()
	} else {
		var err error
		if m, err = c.miss(seg, want, writable); err != nil {
			return nil, nil, fmt.Errorf("vader: attach segment %d: %w", index, err)
		}
	}
	from := int(want.Start - m.entry.Range.Start)
	return m, m.mem[from : from+length : from+length], nil
}

// Persist returns the whole of seg and the mapping to Release after its last
// use. The mapping stays until Close, outside the caps, and serves later
// requests for that segment and protection.
func (c *Cache) Persist(seg *shm.Segment, index int, writable bool) (*Mapping, []byte, error) {
	if err := checkSegment(seg, index, FragmentIndex); err != nil {
		return nil, nil, err
	}
	space := spaceOf(index, writable)

	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.bind(seg, index); err != nil {
		return nil, nil, err
	}
	m := c.persistent[space]
	if m != nil {
		m.acquire()
		return m, m.mem, nil
	}
	m, err := newMapping(seg, addresses(space, 0, seg.Size()), writable)
	if err != nil {
		return nil, nil, fmt.Errorf("vader: attach segment %d: %w", index, err)
	}
	m.keep()
	c.persistent[space] = m
	return m, m.mem, nil
}

// Stats returns the counters.
func (c *Cache) Stats() Stats {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.stats
}

// Close empties the cache and closes its index. Mappings in use stay until
// their Release. A second Close does nothing.
func (c *Cache) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	for space := range c.persistent {
		c.unpersist(space)
	}
	return c.dropIndex()
}

func checkSegment(seg *shm.Segment, index, highest int) error {
	if index < 0 || index > highest {
		return fmt.Errorf("vader: attach: segment index %d is outside 0 to %d", index, highest)
	}
	if seg == nil {
		return fmt.Errorf("vader: attach: the peer has not sent segment %d", index)
	}
	return nil
}

func spaceOf(index int, writable bool) int {
	if writable {
		return 2*index + 1
	}
	return 2 * index
}

// addresses returns the index's range for bytes start to end of a space.
func addresses(space, start, end int) cache.Range {
	base := uint64(space) << spaceBits
	return cache.Range{Start: base + uint64(start), End: base + uint64(end)}
}

// locate is the inverse of addresses.
func locate(r cache.Range) (space, start, end int) {
	start = int(r.Start & (1<<spaceBits - 1))
	return int(r.Start >> spaceBits), start, start + size(r)
}

func size(r cache.Range) int { return int(r.End - r.Start) }
