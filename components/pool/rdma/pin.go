package rdma

// This file holds all that calls the registrar: misses, eviction and unpinning.

import (
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"weak"

	"github.com/gomca/gomca/components/internal/origin"
	"github.com/gomca/gomca/framework/cache"
	"github.com/gomca/gomca/framework/pool"
)

// A request is the arguments of one Register.
type request struct {
	buf    []byte
	pages  cache.Range
	access pool.Access
	flags  pool.Flags
}

// A pending is the range that the registrar is pinning at this moment.
type pending struct {
	pages    cache.Range // empty if there is none, or if it bypasses the cache
	pooled   bool        // they are of a live allocation, ours or the watched pool's
	released bool        // they have been declared to be going away
}

// registerSlowly serves every request but a plain hit.
func (d *driver) registerSlowly(req request) (pool.Registration, error) {
	d.pinning.Lock()
	defer d.pinning.Unlock()
	logUnpin(d.unpinGarbage(nil))
	if r, done, err := d.recheck(req); done {
		return r, err
	}
	if d.limits.Bytes != 0 && req.pages.Size() > d.limits.Bytes {
		return pool.Registration{}, fmt.Errorf("%w: its pages take %d bytes, more than %s; register less at a time, or raise the limit",
			pool.ErrNoResources, req.pages.Size(), d.describeLimit())
	}
	from := origin.Of(&req.buf[0])
	for {
		err := d.admit(req)
		if err == nil {
			var r pool.Registration
			r, err = d.pin(req, from)
			if !errors.Is(err, pool.ErrNoResources) || errors.Is(err, errReferences) {
				return r, err
			}
		}
		evicted := d.evict()
		if !evicted {
			return pool.Registration{}, err
		}
	}
}

// recheck looks in the cache again, since another goroutine may have pinned the pages while this one
// waited. It counts the hit or the miss, and reports done unless the pages must be pinned.
func (d *driver) recheck(req request) (r pool.Registration, done bool, err error) {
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
	if e := d.lookup(req.pages, req.access); e != nil {
		d.table.Stats.Hits++
		return d.refer(e, &req.buf[0], req.pages), true, nil
	}
	d.table.Stats.Misses++
	return r, false, nil
}

func (d *driver) describeLimit() string {
	if d.byRlimit {
		return fmt.Sprintf("RLIMIT_MEMLOCK (ulimit -l) of %d bytes, which is the default of %s", d.limits.Bytes, sizeLimit.Name())
	}
	return fmt.Sprintf("%s of %d bytes", sizeLimit.Name(), d.limits.Bytes)
}

// admit makes req the pending request, or tells which limit is in its way.
func (d *driver) admit(req request) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch bytesFit, entriesFit := d.table.Fits(req.pages.Size(), 1); {
	case !bytesFit:
		return fmt.Errorf("%w: %d pinned bytes are in use, and %d more would pass %s; deregister some, or raise the limit",
			pool.ErrNoResources, d.table.Stats.Bytes, req.pages.Size(), d.describeLimit())
	case !entriesFit:
		return fmt.Errorf("%w: all %d entries that %s allows are in use; deregister some, or raise the limit",
			pool.ErrNoResources, d.limits.Items, maxEntries.Name())
	}
	if req.flags&pool.Bypass == 0 {
		d.pending = pending{pages: req.pages, pooled: d.allocated(req.pages) || d.isWatched(req.buf)}
	}
	return nil
}

// pin calls the registrar, and refers to the new entry.
func (d *driver) pin(req request, from origin.Kind) (pool.Registration, error) {
	handle, err := d.registrar.Register(uintptr(req.pages.Start), uintptr(req.pages.Size()), req.access)

	d.mu.Lock()
	defer d.mu.Unlock()
	was := d.pending
	d.pending = pending{}
	switch {
	case errors.Is(err, pool.ErrNoResources):
		return pool.Registration{}, fmt.Errorf("the registrar refuses, with %d pinned bytes in use and none idle; deregister some, or raise its limit (often RLIMIT_MEMLOCK): %w",
			d.table.Stats.Bytes, err)
	case err != nil:
		return pool.Registration{}, fmt.Errorf("the registrar: %w", err)
	}

	e := d.table.Add(req.pages, pinned{handle: handle, access: req.access})
	e.Lasting = d.leavePinned && req.flags == 0
	switch {
	case from == origin.GoHeap:
		e.Value.validity, e.Value.owner = untilCollected, weak.Make(&req.buf[0])
	case from == origin.Foreign && !was.pooled && !d.manual:
		e.Value.validity, e.Lasting = whileReferenced, false
	}
	if !d.canRefer() { // hits took the last ones meanwhile
		d.table.Discard(e)
		return pool.Registration{}, errReferences
	}
	r := d.refer(e, &req.buf[0], req.pages)
	if req.flags&pool.Bypass == 0 && !was.released {
		d.table.Publish(e)
		if e.Value.validity == untilCollected && e.Lasting {
			e.Value.cleanup = runtime.AddCleanup(&req.buf[0], d.ownerCollected, e)
		}
	}
	return r, nil
}

func (d *driver) Evict() bool {
	d.pinning.Lock()
	defer d.pinning.Unlock()
	return d.evict()
}

// evict unpins the garbage, or else the oldest idle entry, and reports whether there was
// any. The caller holds pinning.
func (d *driver) evict() bool {
	d.mu.Lock()
	if e := d.table.Oldest(); e != nil && !d.table.HasGarbage() {
		d.table.Discard(e)
		if !collected(e) {
			d.table.Stats.Evictions++
		}
	}
	evicted := d.table.HasGarbage()
	d.mu.Unlock()
	logUnpin(d.unpinGarbage(nil))
	return evicted
}

// unpinNow is unpinGarbage for a caller that holds no lock.
func (d *driver) unpinNow(chosen func(*entry) bool) error {
	d.pinning.Lock()
	defer d.pinning.Unlock()
	return d.unpinGarbage(chosen)
}

// unpinGarbage unpins the chosen part of the garbage, or all of it for nil, including any that the
// registrar adds meanwhile. The caller holds pinning; chosen runs under mu.
func (d *driver) unpinGarbage(chosen func(*entry) bool) error {
	var errs []error
	for {
		d.mu.Lock()
		batch := d.table.TakeGarbage(chosen)
		d.mu.Unlock()
		if len(batch) == 0 {
			return errors.Join(errs...)
		}
		for _, e := range batch {
			errs = append(errs, d.unpin(e))
		}
	}
}

// unpin forgets the entry even if the registrar fails, for a handle must not be
// given back twice.
func (d *driver) unpin(e *entry) error {
	err := d.registrar.Deregister(e.Value.handle)
	d.mu.Lock()
	defer d.mu.Unlock()
	e.Value.cleanup.Stop()
	d.table.Remove(e)
	if err != nil {
		return fmt.Errorf("the registrar could not unpin %v: %w", e.Range, err)
	}
	return nil
}

// logUnpin reports a failure that is no caller's business.
func logUnpin(err error) {
	if err != nil {
		slog.Warn("gomca: pool rdma: memory may have stayed pinned", "error", err)
	}
}
