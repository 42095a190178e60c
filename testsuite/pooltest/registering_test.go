//go:build linux

package pooltest

import (
	"errors"
	"slices"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/registry"
	"github.com/gomca/gomca/testsuite/internal/suite"
)

// A quirk names a variant of the pinning driver.
type quirk string

// Correct variants.
const (
	caching   quirk = "caching"
	forgetful quirk = "forgetful" // keeps nothing idle
	hoarding  quirk = "hoarding"  // keeps freed pages, and so their registrations
)

// Faulty variants.
const (
	staleAfterFree    quirk = "stalefree"
	staleAfterRelease quirk = "stalerelease"
	ignoresAccess     quirk = "anyaccess"
	ignoresEnd        quirk = "anylength"
	evictsBusy        quirk = "evictsbusy"
	evictsNothing     quirk = "evictsnothing"
	unpinsInRelease   quirk = "unpinsinrelease"
	releaseWaits      quirk = "releasewaits"
	findWaits         quirk = "findwaits"
	unserialized      quirk = "unserialized"
	countsOnly        quirk = "countsonly"
	leavesPins        quirk = "leavespins"
	unmapsLate        quirk = "unmapslate"
	keepsForeign      quirk = "keepsforeign"
	keepsCollected    quirk = "keepscollected"
	findIsFree        quirk = "findisfree"
	cachesBypass      quirk = "cachesbypass"
	keepsPersist      quirk = "keepspersist"
	miscounts         quirk = "miscounts"
	narrowCount       quirk = "narrowcount"
	keepsReleased     quirk = "keepsreleased"
	hidesFailure      quirk = "hidesfailure"
	dropsShared       quirk = "dropsshared"
)

// brokenPinning gives the case that each fault must fail, and words that it must say.
var brokenPinning = map[quirk]struct{ name, says string }{
	staleAfterFree:    {"FreedPagesAreNeverHit", "stale registration"},
	staleAfterRelease: {"ReleasedPagesAreNeverHit", "stale registration"},
	ignoresAccess:     {"HitHasEnoughAccess", "for read was returned for write"},
	ignoresEnd:        {"RegistrationCoversTheBuffer", "do not cover"},
	evictsBusy:        {"BusyEntriesAreNeverEvicted", "unpinned while in use"},
	evictsNothing:     {"IdleEntriesMakeRoom", "table is full"},
	unpinsInRelease:   {"ReleaseMemoryNeverCallsTheRegistrar", "ReleaseMemory called the registrar"},
	releaseWaits:      {"ReleaseMemoryWorksInsideTheRegistrar", "(*pinning).ReleaseMemory"},
	findWaits:         {"HitsDoNotWaitForTheRegistrar", "(*pinning).Find"},
	unserialized:      {"RegistrarIsCalledOneAtATime", "another call was under way"},
	countsOnly:        {"SecondDeregisterReleasesNothing", "unpinned while in use"},
	leavesPins:        {"CloseUnpinsEverything", "left pinned by Close"},
	unmapsLate:        {"FreedPagesAreNeverHit", "stale registration"},
	keepsForeign:      {"UnmappedForeignPagesAreNeverHit", "stale registration"},
	keepsCollected:    {"CollectedPagesAreNeverHit", "stale registration"},
	findIsFree:        {"FindTakesAReferenceAndNeverPins", "unpinned while in use"},
	cachesBypass:      {"BypassStaysOutOfTheCache", "a Bypass registration"},
	keepsPersist:      {"PersistIsSharedAndNeverIdle", "outlived its last release"},
	miscounts:         {"CountersFollowTheCalls", "Not equal"},
	narrowCount:       {"ReferencesAreCountedPastSixteenBits", "unpinned while in use"},
	keepsReleased:     {"ReleasedBusyEntryLastsUntilItsLastRelease", "outlived its last release"},
	hidesFailure:      {"RegistrarFailureIsReportedHarmlessly", "unplugged"},
	dropsShared:       {"ConcurrentCallersKeepTheirPins", "unpinned while in use"},
}

type entry struct {
	start, end uintptr
	access     pool.Access
	handle     any
	refs       int
	hidden     bool
	lasting    bool // it may stay idle
}

// pinning is a small registering driver. Only entries of its own memory stay idle.
type pinning struct {
	quirk     quirk
	registrar pool.Registrar
	calling   sync.Mutex // held around the registrar, never taken under mu

	mu        sync.Mutex
	entries   []*entry
	refs      []*entry // by slot, which is never reused; nil once given back
	mappings  map[uintptr][]byte
	stats     pool.Stats
	freedLast []byte
}

func pageRange(buf []byte) (start, end uintptr) {
	mask := uintptr(page - 1)
	return address(buf) &^ mask, (address(buf) + uintptr(len(buf)) + mask) &^ mask
}

func (d *pinning) Alloc(size, align int) ([]byte, error) {
	if size > 1<<30 {
		return nil, errors.New("too large")
	}
	mem, err := unix.Mmap(-1, 0, size+align, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return nil, err
	}
	buf := mem[-address(mem)&uintptr(align-1):][:size]
	d.mu.Lock()
	defer d.mu.Unlock()
	d.mappings[address(buf)] = mem
	return buf, nil
}

func (d *pinning) Free(buf []byte) (err error) {
	if d.quirk == hoarding {
		return nil
	}
	if d.quirk != staleAfterFree && d.quirk != unmapsLate {
		err = d.ReleaseMemory(buf)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.quirk == unmapsLate {
		buf, d.freedLast = d.freedLast, buf
		if buf == nil {
			return nil
		}
	}
	defer delete(d.mappings, address(buf))
	return errors.Join(err, unix.Munmap(d.mappings[address(buf)]))
}

// refer needs mu.
func (d *pinning) refer(e *entry) pool.Registration {
	e.refs++
	d.refs = append(d.refs, e)
	return pool.NewRegistration(e.handle, uint32(len(d.refs)-1), 0)
}

func (d *pinning) lookup(buf []byte, access pool.Access, hits, misses *uint64) (pool.Registration, bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	start, end := pageRange(buf)
	if d.quirk == ignoresEnd {
		end = start + 1
	}
	for _, e := range d.entries {
		if !e.hidden && e.start <= start && end <= e.end && (e.access&access == access || d.quirk == ignoresAccess) {
			*hits++
			return d.refer(e), true
		}
	}
	*misses++
	return pool.Registration{}, false
}

func (d *pinning) Find(buf []byte, access pool.Access) (pool.Registration, bool) {
	if d.quirk == findWaits {
		defer d.turn()()
	}
	if d.quirk == miscounts {
		return d.lookup(buf, access, &d.stats.Hits, &d.stats.Misses)
	}
	r, ok := d.lookup(buf, access, &d.stats.Found, &d.stats.NotFound)
	if slot, _ := r.ID(); ok && d.quirk == findIsFree {
		d.refs[slot].refs--
	}
	return r, ok
}

// turn waits for the right to call the registrar, and returns what gives it up.
func (d *pinning) turn() func() {
	if d.quirk == unserialized {
		return func() {}
	}
	d.calling.Lock()
	return d.calling.Unlock
}

func (d *pinning) Register(buf []byte, access pool.Access, flags pool.Flags) (pool.Registration, error) {
	if flags == 0 {
		if r, ok := d.lookup(buf, access, &d.stats.Hits, &d.stats.Misses); ok {
			return r, nil
		}
	}
	defer d.turn()()
	start, end := pageRange(buf)
	handle, err := d.registrar.Register(start, end-start, access)
	if errors.Is(err, pool.ErrNoResources) && d.quirk != evictsNothing {
		if err := d.unpin(func(e *entry) bool { return e.refs == 0 || d.quirk == evictsBusy }); err != nil {
			return pool.Registration{}, err
		}
		handle, err = d.registrar.Register(start, end-start, access)
	}
	if err != nil && d.quirk == hidesFailure {
		err = pool.ErrNoResources
	}
	if err != nil {
		return pool.Registration{}, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	e := &entry{start: start, end: end, access: access, handle: handle, hidden: flags&pool.Bypass != 0 && d.quirk != cachesBypass}
	e.lasting = d.quirk == keepsForeign || d.quirk == keepsCollected
	for _, mem := range d.mappings {
		e.lasting = e.lasting || address(mem) <= start && start < address(mem)+uintptr(len(mem))
	}
	e.lasting = e.lasting && flags == 0 && d.quirk != forgetful || d.quirk == keepsPersist
	d.entries = append(d.entries, e)
	d.stats.PinnedBytes += uint64(end - start)
	return d.refer(e), nil
}

// unpin drops the chosen entries. The caller has its turn.
func (d *pinning) unpin(chosen func(*entry) bool) (err error) {
	var handles []any
	d.mu.Lock()
	d.entries = slices.DeleteFunc(d.entries, func(e *entry) bool {
		if !chosen(e) {
			return false
		}
		handles = append(handles, e.handle)
		d.stats.PinnedBytes -= uint64(e.end - e.start)
		return true
	})
	d.mu.Unlock()
	for _, handle := range handles {
		err = errors.Join(err, d.registrar.Deregister(handle))
	}
	return err
}

func (d *pinning) Deregister(r pool.Registration) error {
	slot, _ := r.ID()
	d.mu.Lock()
	e := d.refs[slot]
	if e == nil {
		d.mu.Unlock()
		return pool.ErrNotRegistered
	}
	if d.quirk != countsOnly {
		d.refs[slot] = nil
	}
	e.refs--
	unused := e.refs == 0 || d.quirk == narrowCount && uint16(e.refs) == 0 || d.quirk == dropsShared
	last := unused && (e.hidden && d.quirk != keepsReleased || !e.lasting)
	e.hidden = e.hidden || last
	d.mu.Unlock()
	if !last {
		return nil
	}
	defer d.turn()()
	return d.unpin(func(other *entry) bool { return other == e })
}

func (d *pinning) ReleaseMemory(buf []byte) (err error) {
	if d.quirk == releaseWaits {
		defer d.turn()()
	}
	start, end := pageRange(buf)
	d.mu.Lock()
	for _, e := range d.entries {
		if e.start < end && start < e.end {
			if e.refs > 0 {
				err = pool.ErrBusy
			}
			e.hidden = e.hidden || e.refs > 0 || d.quirk != staleAfterRelease
		}
	}
	d.mu.Unlock()
	if d.quirk == unpinsInRelease {
		return errors.Join(err, d.unpin(func(e *entry) bool { return e.hidden && e.refs == 0 }))
	}
	return err
}

func (d *pinning) Stats() pool.Stats {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.stats
}

func (d *pinning) Close() error {
	defer d.turn()()
	err := d.unpin(func(e *entry) bool { return d.quirk != leavesPins || !e.hidden })
	for _, mem := range d.mappings {
		err = errors.Join(err, unix.Munmap(mem))
	}
	return err
}

var correctPinning = []quirk{caching, forgetful, hoarding}

func init() {
	quirks := slices.Clone(correctPinning)
	for q := range brokenPinning {
		quirks = append(quirks, q)
	}
	for _, q := range quirks {
		pool.Register(pool.Component{Name: string(q), Help: "for tests", Abilities: []registry.Ability{pool.Registering},
			New: func(c pool.Config) (pool.Driver, error) {
				return &pinning{quirk: q, registrar: c.Registrar, mappings: map[uintptr][]byte{}}, nil
			}})
	}
}

func TestRegisteringCasesAcceptAnyPolicy(t *testing.T) {
	for _, q := range correctPinning {
		t.Run(string(q), func(t *testing.T) {
			suite.Test(t, cases(string(q), nil)[len(allocating)+len(resources)+len(locating):])
		})
	}
}
