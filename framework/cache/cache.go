package cache

import (
	"errors"
	"fmt"
)

var (
	// ErrClosed is matched by the error of a call after [Cache.Close].
	ErrClosed = errors.New("the index is closed")
	// ErrFailed is matched by the error of a call in which the component failed
	// or gave an impossible answer, and by those of all later calls.
	ErrFailed = errors.New("the index has failed")
)

// A Cache is an index of ranges, made by [Open]. It has no lock: callers keep a
// table beside it, and their lock on that must serialize all calls, lookups too.
//
// Every method refuses an empty or reversed range, which leaves the index usable.
type Cache struct {
	name   string
	driver Driver // nil once closed
	err    error  // why the driver may not be called
}

// Name returns the name of the component in use.
func (c *Cache) Name() string { return c.name }

// Insert adds e. An entry inserted twice is held twice.
func (c *Cache) Insert(e Entry) error {
	if !c.accepts(e.Range) {
		return c.refusal(e.Range)
	}
	if err := c.driver.Insert(e); err != nil {
		return c.fail("insert", e.Range, err)
	}
	return nil
}

// Delete removes one entry equal to e in range and ID, and reports whether
// there was one.
func (c *Cache) Delete(e Entry) (found bool, err error) {
	if !c.accepts(e.Range) {
		return false, c.refusal(e.Range)
	}
	if found, err = c.driver.Delete(e); err != nil {
		return false, c.fail("delete", e.Range, err)
	}
	return found, nil
}

// Cover returns an entry whose range holds all of r. If several do, which one
// is up to the component.
func (c *Cache) Cover(r Range) (e Entry, found bool, err error) {
	if !c.accepts(r) {
		return Entry{}, false, c.refusal(r)
	}
	e, found, err = c.driver.Cover(r)
	switch {
	case err != nil:
		return Entry{}, false, c.fail("cover", r, err)
	case !found:
		return Entry{}, false, nil
	case !e.Range.Covers(r):
		return Entry{}, false, c.fail("cover", r, fmt.Errorf("it answered %v, which does not cover that", e.Range))
	}
	return e, true, nil
}

// Overlaps appends to dst every entry that shares an address with r, in no
// particular order. On error it returns dst with nothing added.
func (c *Cache) Overlaps(dst []Entry, r Range) ([]Entry, error) {
	if !c.accepts(r) {
		return dst, c.refusal(r)
	}
	out, err := c.driver.Overlaps(dst, r)
	if err != nil {
		return dst, c.fail("overlap", r, err)
	}
	if len(out) < len(dst) {
		return dst, c.fail("overlap", r, errors.New("it shortened the slice that it should append to"))
	}
	for _, e := range out[len(dst):] {
		if !e.Range.Overlaps(r) {
			return dst, c.fail("overlap", r, fmt.Errorf("it answered %v, which does not overlap that", e.Range))
		}
	}
	return out, nil
}

// Close frees the index, failed or not. A second Close does nothing.
func (c *Cache) Close() error {
	driver := c.driver
	if driver == nil {
		return nil
	}
	c.driver, c.err = nil, fmt.Errorf("cache %s: %w", c.name, ErrClosed)
	if err := driver.Close(); err != nil {
		return fmt.Errorf("cache %s: close: %w", c.name, err)
	}
	return nil
}

func (c *Cache) accepts(r Range) bool { return c.err == nil && r.Start < r.End }

func (c *Cache) refusal(r Range) error {
	if c.err != nil {
		return c.err
	}
	return fmt.Errorf("cache %s: range %v is empty: End must be above Start", c.name, r)
}

// fail puts the driver out of use, since the call may have half happened.
func (c *Cache) fail(op string, r Range, cause error) error {
	c.err = fmt.Errorf("cache %s: %w: %s %v: %w", c.name, ErrFailed, op, r, cause)
	return c.err
}
