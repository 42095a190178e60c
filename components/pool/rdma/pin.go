package rdma

// This file holds all that calls the registrar: misses, eviction and unpinning.

import (
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"weak"

	"github.com/gomca/gomca/framework/cache"
	"github.com/gomca/gomca/framework/pool"
)

// A request is the arguments of one Register.
type request struct {
	first  *byte
	pages  cache.Range
	access pool.Access
	flags  pool.Flags
}

// A flight is the range that the registrar is pinning at this moment.
type flight struct {
	pages    cache.Range // empty if there is none, or if it bypasses the cache
	pooled   bool        // they are of one live allocation
	released bool        // they have been declared to be going away
}

// registerSlowly serves every request but a plain hit.
func (d *driver) registerSlowly(req request) (pool.Registration, error) {
	d.pinning.Lock()
	defer d.pinning.Unlock()
	logUnpin(d.unpinGarbage(everything))
	if r, done, err := d.lookAgain(req); done {
		return r, err
	}
	if size(req.pages) > d.maxBytes {
		return pool.Registration{}, fmt.Errorf("%w: its pages take %d bytes, more than %s; register less at a time, or raise the limit",
			pool.ErrNoResources, size(req.pages), d.describeLimit())
	}
	from := originOf(req.first)
	for {
		err := d.takeOff(req)
		if err == nil {
			var r pool.Registration
			if r, err = d.pin(req, from); !errors.Is(err, pool.ErrNoResources) || errors.Is(err, errReferences) {
				return r, err
			}
		}
		if !d.makeRoom() {
			return pool.Registration{}, err
		}
		logUnpin(d.unpinGarbage(everything))
	}
}

// lookAgain counts the request, and is done with it unless it must be pinned.
// Another goroutine may have pinned its pages while this one waited.
func (d *driver) lookAgain(req request) (r pool.Registration, done bool, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case d.closed:
		return r, true, pool.ErrClosed
	case !d.canRefer():
		return r, true, errReferences
	case req.flags != 0:
		return r, false, nil
	}
	if id := d.lookup(req.pages, req.access); id != 0 {
		d.stats.Hits++
		return d.refer(id, req.first, req.pages), true, nil
	}
	d.stats.Misses++
	return r, false, nil
}

func (d *driver) describeLimit() string {
	if d.byRlimit {
		return fmt.Sprintf("RLIMIT_MEMLOCK (ulimit -l) of %d bytes, which is the default of %s", d.maxBytes, sizeLimit.Name())
	}
	return fmt.Sprintf("%s of %d bytes", sizeLimit.Name(), d.maxBytes)
}

// takeOff starts the flight of req, or tells which limit is in its way.
func (d *driver) takeOff(req request) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case size(req.pages) > d.maxBytes-d.stats.PinnedBytes:
		return fmt.Errorf("%w: %d pinned bytes are in use, and %d more would pass %s; deregister some, or raise the limit",
			pool.ErrNoResources, d.stats.PinnedBytes, size(req.pages), d.describeLimit())
	case d.count >= d.maxEntries:
		return fmt.Errorf("%w: all %d entries that %s allows are in use; deregister some, or raise the limit",
			pool.ErrNoResources, d.count, maxEntries.Name())
	}
	if req.flags&pool.Bypass == 0 {
		d.flight = flight{pages: req.pages, pooled: d.allocated(req.pages)}
	}
	return nil
}

// pin calls the registrar, ends the flight and refers to the new entry.
func (d *driver) pin(req request, from origin) (pool.Registration, error) {
	handle, err := d.registrar.Register(uintptr(req.pages.Start), uintptr(size(req.pages)), req.access)

	d.mu.Lock()
	defer d.mu.Unlock()
	f := d.flight
	d.flight = flight{}
	switch {
	case errors.Is(err, pool.ErrNoResources):
		return pool.Registration{}, fmt.Errorf("the registrar refuses, with %d pinned bytes in use and none idle; deregister some, or raise its limit (often RLIMIT_MEMLOCK): %w",
			d.stats.PinnedBytes, err)
	case err != nil:
		return pool.Registration{}, fmt.Errorf("the registrar: %w", err)
	}

	e := entry{
		pages: req.pages, handle: handle, access: req.access, state: detached,
		lasting: d.leavePinned && req.flags == 0,
	}
	switch {
	case from == goHeap:
		e.voucher, e.owner = byObject, weak.Make(req.first)
	case from == foreign && !f.pooled && !d.manual:
		e.voucher, e.lasting = byReference, false
	}
	id := d.add(e)
	d.idle.reserve()
	d.stats.PinnedBytes += size(req.pages)
	if !d.canRefer() { // hits took the last ones meanwhile
		d.discard(id)
		return pool.Registration{}, errReferences
	}
	r := d.refer(id, req.first, req.pages)
	if req.flags&pool.Bypass == 0 && !f.released {
		d.publish(id)
		if e.voucher == byObject && e.lasting {
			d.details[id].cleanup = runtime.AddCleanup(req.first, d.ownerCollected, d.key(id))
		}
	}
	return r, nil
}

// makeRoom reports whether there is garbage to unpin, evicting the oldest idle
// entry if there was none.
func (d *driver) makeRoom() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.garbage) > 0 {
		return true
	}
	id := d.idle.oldest()
	if id == 0 {
		return false
	}
	if !d.entries[id].collected() {
		d.stats.Evicted++
	}
	d.discard(id)
	return true
}

func everything(entryID) bool { return true }

// unpinNow is unpinGarbage for a caller that holds no lock.
func (d *driver) unpinNow(chosen func(entryID) bool) error {
	d.pinning.Lock()
	defer d.pinning.Unlock()
	return d.unpinGarbage(chosen)
}

// unpinGarbage unpins the chosen part of the garbage, including any that the
// registrar adds meanwhile. The caller holds pinning; chosen runs under mu.
func (d *driver) unpinGarbage(chosen func(entryID) bool) error {
	var errs []error
	for {
		batch := d.takeGarbage(chosen)
		if len(batch) == 0 {
			return errors.Join(errs...)
		}
		for _, id := range batch {
			errs = append(errs, d.unpin(id))
		}
	}
}

func (d *driver) takeGarbage(chosen func(entryID) bool) (batch []entryID) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.garbage = slices.DeleteFunc(d.garbage, func(id entryID) bool {
		take := chosen(id)
		if take {
			batch = append(batch, id)
		}
		return take
	})
	return batch
}

// unpin forgets the entry even if the registrar fails, for a handle must not be
// given back twice.
func (d *driver) unpin(id entryID) error {
	// These fields never change, and holding pinning keeps the table in place.
	handle, pages := d.entries[id].handle, d.entries[id].pages
	err := d.registrar.Deregister(handle)

	d.mu.Lock()
	defer d.mu.Unlock()
	d.stats.PinnedBytes -= size(pages)
	d.remove(id)
	if err != nil {
		return fmt.Errorf("the registrar could not unpin %v: %w", pages, err)
	}
	return nil
}

// logUnpin reports a failure that is no caller's business.
func logUnpin(err error) {
	if err != nil {
		slog.Warn("gomca: pool rdma: memory may have stayed pinned", "error", err)
	}
}
