package singlecopy

import (
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gomca/gomca/framework/cache"
	"github.com/gomca/gomca/framework/internal/sysfile"
	"github.com/gomca/gomca/framework/transport"
)

// A Mapper maps parts of one peer's memory. The addresses are the mechanism's own.
type Mapper interface {
	// Map returns the bytes of r, which starts on a page.
	Map(r cache.Range) ([]byte, error)
	// Unmap undoes one Map. For memory that was attached it may come after the Peer's Close.
	Unmap(mem []byte)
}

// Mappings is the registration cache for one peer's memory. It is safe for concurrent use.
//
// A request reuses any mapping that covers it. Otherwise it is rounded out to log_attach_align,
// and the idle mappings that it overlaps are replaced by one of their union:
//
//	cached    |-----|     |-----|-----|
//	request       |---------|
//	after     |-----------------|-----|
//
// The least recently used mappings make room for it. The limits never refuse a request: a
// mapping that does not fit is unmapped when its last user releases it.
type Mappings struct {
	mapper    Mapper
	align     uint64
	maxBytes  uint64 // 0 for no limit
	keepsIdle bool

	mu     sync.Mutex // guards what follows; the mapper is called under it
	table  *cache.Table[[]byte]
	closed bool
}

// A Mapping is one use of mapped memory.
type Mapping struct {
	// Bytes is the range that was asked for.
	Bytes []byte
	owner *Mappings
	item  *cache.Item[[]byte]
}

var pageSize = uint64(os.Getpagesize())

func (s *Set) newMappings(r *route, mapper Mapper) *Mappings {
	limits := cache.Limits{Bytes: uint64(sizeLimit.Get(s.params)), Items: uint64(maxEntries.Get(s.params))}
	m := &Mappings{
		mapper: mapper, align: max(1<<logAlign.Get(s.params), pageSize), maxBytes: limits.Bytes, keepsIdle: s.keepsIdle(),
		table: cache.NewTable[[]byte]("singlecopy "+r.name, limits, s.openIndex),
	}
	r.caches = append(r.caches, m)
	s.mu.Lock()
	defer s.mu.Unlock()
	r.maps, r.member.caches[m] = true, true
	return m
}

func (s *Set) closeMappings(owner *member, m *Mappings) error {
	m.mu.Lock()
	m.closed = true
	err := m.table.Close(false)
	m.unmapGarbageLocked()
	stats := m.table.Stats
	m.mu.Unlock()

	stats.Items, stats.Bytes = 0, 0
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(owner.caches, m)
	add(&owner.closed, stats)
	return err
}

// Acquire maps want, and nothing outside bounds, which starts on a page. Want may come
// unchecked from the peer. The caller must release the mapping once.
func (m *Mappings) Acquire(want, bounds cache.Range) (Mapping, error) {
	if want.Start >= want.End || !bounds.Covers(want) {
		return Mapping{}, fmt.Errorf("singlecopy: the range %v lies outside the peer's memory", want)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return Mapping{}, transport.ErrClosed
	}
	item := m.table.Find(want, func(*cache.Item[[]byte]) bool { return true })
	if item != nil {
		m.table.Stats.Hits++
		m.table.Hold(item)
	} else {
		var err error
		if item, err = m.mapLocked(want, bounds); err != nil {
			return Mapping{}, err
		}
	}
	from, to := want.Start-item.Range.Start, want.End-item.Range.Start
	return Mapping{item.Value[from:to:to], m, item}, nil
}

// mapLocked returns a new item, which is held.
func (m *Mappings) mapLocked(want, bounds cache.Range) (*cache.Item[[]byte], error) {
	defer m.unmapGarbageLocked()
	r := roundOut(want, bounds, m.align)
	if m.tooLarge(r) {
		r = roundOut(want, bounds, pageSize)
	}
	// A mapping that is in use would stay beside the union, so a run of them would cost its square.
	union, replaced := r, slices.DeleteFunc(m.table.Overlapping(r), (*cache.Item[[]byte]).InUse)
	for _, old := range replaced {
		union.Start, union.End = min(union.Start, old.Range.Start), max(union.End, old.Range.End)
	}
	if m.tooLarge(union) {
		union, replaced = r, nil
	}
	mem, err := m.mapCounted(union)
	for err != nil {
		evicted := m.evictLocked() // address space may be what is short
		if !evicted {
			return nil, err
		}
		mem, err = m.mapCounted(union)
	}
	for _, old := range replaced {
		m.table.Discard(old)
	}
	m.unmapGarbageLocked()
	lasting := m.keepsIdle && !m.tooLarge(union)
	for lasting && !m.fitsLocked(union) {
		lasting = m.evictLocked()
	}
	m.table.Stats.Misses++
	item := m.table.Add(union, mem)
	item.Lasting = lasting
	m.table.Hold(item)
	m.table.Publish(item)
	return item, nil
}

// mapped counts the mappings of all peers' memory in this process.
var mapped atomic.Int64

// maxMapped leaves a quarter of the kernel's limit to the Go runtime, which dies without a mapping.
var maxMapped = sysfile.Once(func(files *sysfile.Reader) int64 {
	limit := int64(65530) // Linux's default, which a failure leaves
	_, _ = fmt.Sscan(files.Read("/proc/sys/vm/max_map_count"), &limit)
	return limit / 4 * 3
})

func (m *Mappings) mapCounted(r cache.Range) ([]byte, error) {
	if limit, _ := maxMapped(); mapped.Load() >= limit { // the default will do until a descriptor is free
		return nil, fmt.Errorf("singlecopy: peers' memory has %d mappings, which is its share of vm.max_map_count; close some views", limit)
	}
	mem, err := m.mapper.Map(r)
	if err == nil {
		mapped.Add(1)
	}
	return mem, err
}

func roundOut(r, bounds cache.Range, unit uint64) cache.Range {
	padding := min(-r.End%unit, bounds.End-r.End)
	return cache.Range{Start: max(r.Start-r.Start%unit, bounds.Start), End: r.End + padding}
}

func (m *Mappings) tooLarge(r cache.Range) bool { return m.maxBytes != 0 && r.Size() > m.maxBytes }

func (m *Mappings) fitsLocked(r cache.Range) bool {
	bytesFit, itemFits := m.table.Fits(r.Size(), 1)
	return bytesFit && itemFits
}

// evictLocked unmaps the mapping that has been idle longest, and reports whether there was one.
func (m *Mappings) evictLocked() bool {
	oldest := m.table.Oldest()
	if oldest == nil {
		return false
	}
	m.table.Stats.Evictions++
	m.table.Discard(oldest)
	m.unmapGarbageLocked()
	return true
}

func (m *Mappings) unmapGarbageLocked() {
	for _, item := range m.table.TakeGarbage(nil) {
		m.mapper.Unmap(item.Value)
		mapped.Add(-1)
		m.table.Remove(item)
	}
}

// Release ends the use of the bytes. It may be called from any goroutine, also after Close.
func (u Mapping) Release() {
	m := u.owner
	m.mu.Lock()
	defer m.mu.Unlock()
	m.table.Release(u.item)
	if m.table.HasGarbage() {
		m.unmapGarbageLocked()
	}
}

// Stats returns the cache's figures.
func (m *Mappings) Stats() cache.Stats {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.table.Stats
}
