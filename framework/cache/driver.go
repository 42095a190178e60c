package cache

import "fmt"

// A Range is the addresses from Start up to, but not including, End.
type Range struct{ Start, End uint64 }

// Covers reports whether r holds all of other. Neither may be empty.
func (r Range) Covers(other Range) bool { return r.Start <= other.Start && other.End <= r.End }

// Overlaps reports whether r and other share an address. Neither may be empty.
func (r Range) Overlaps(other Range) bool { return r.Start < other.End && other.Start < r.End }

// Size returns the number of addresses in r.
func (r Range) Size() uint64 { return r.End - r.Start }

// String returns the range as "[0x1000, 0x2000)".
func (r Range) String() string { return fmt.Sprintf("[%#x, %#x)", r.Start, r.End) }

// An Entry is a range and the caller's name for it. Both together identify it:
// entries may share a range, an ID or both. Any ID is valid, zero included.
type Entry struct {
	Range Range
	ID    uint64
}

// A Driver is what a component implements. The interface is frozen; abilities
// added later are optional interfaces.
//
// A driver may assume that calls come one at a time, though not from one
// goroutine; that no range is empty; and that after an error the only call is
// Close, which comes last and once. It shares no entries with other instances.
// Lookups are on their callers' fast paths and should not allocate.
type Driver interface {
	// Insert adds e. An entry inserted twice is held twice.
	Insert(e Entry) error
	// Delete removes one entry equal to e, and reports whether there was one.
	Delete(e Entry) (found bool, err error)
	// Cover returns any entry whose range holds all of r.
	Cover(r Range) (e Entry, found bool, err error)
	// Overlaps appends to dst every entry that shares an address with r, in
	// any order, and returns the result. It keeps no reference to that slice.
	Overlaps(dst []Entry, r Range) ([]Entry, error)
	// Close frees the index, which need not be empty.
	Close() error
}
