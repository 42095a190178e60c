package pool

import (
	"errors"
	"fmt"

	"github.com/gomca/gomca/framework/cache"
)

// Access says what a device or peer may do with memory.
type Access uint8

// The kinds of access. They are bits, so a has all of b if a&b == b.
const (
	Read Access = 1 << iota
	Write
	ReadWrite = Read | Write
)

func (a Access) valid() bool { return a != 0 && a&^ReadWrite == 0 }

// String returns "read", "write" or "read-write".
func (a Access) String() string {
	switch a {
	case Read:
		return "read"
	case Write:
		return "write"
	case ReadWrite:
		return "read-write"
	}
	return fmt.Sprintf("Access(%d)", uint8(a))
}

// Flags change how a registration is cached. With either, the request counts as
// neither a hit nor a miss.
type Flags uint8

const (
	// Bypass pins afresh and keeps the registration out of the cache.
	Bypass Flags = 1 << iota
	// Persist pins afresh, and lets other requests share the registration while it is
	// in use. It is unpinned when the last of them gives it back.
	Persist
)

func (f Flags) valid() bool { return f&^(Bypass|Persist) == 0 }

// badMode explains which of access and flags is invalid.
func badMode(access Access, flags Flags) error {
	if !access.valid() {
		return fmt.Errorf("access %d must be pool.Read, pool.Write or pool.ReadWrite", uint8(access))
	}
	return fmt.Errorf("flags %#x may hold only pool.Bypass and pool.Persist", uint8(flags))
}

// A Registrar pins memory for a device. A pool calls it one call at a time, and
// never under the lock that cache hits and [Pool.ReleaseMemory] take.
type Registrar interface {
	// Register pins whole pages, which may overlap those of other
	// registrations. The handle is whatever the device knows them by. An error
	// matching [ErrNoResources] makes the pool evict and try again.
	Register(addr, length uintptr, access Access) (handle any, err error)
	// Deregister undoes one Register.
	Deregister(handle any) error
}

// A Registration is one reference to pinned memory. Copies of it are the same
// reference. The zero value refers to nothing.
type Registration struct {
	// Four fields in four words, which the compiler keeps in registers.
	handle     any
	generation uint64
	slot       uint32
	pool       uint32
}

// NewRegistration is for drivers. Handle is the registrar's. Slot and
// generation mean nothing to the Pool, and come back through [Registration.ID].
// They must tell this reference from every other, even of the same pages: keep
// references in a table, and advance a slot's generation when it is released.
func NewRegistration(handle any, slot uint32, generation uint64) Registration {
	return Registration{handle: handle, slot: slot, generation: generation}
}

// Handle returns what the [Registrar] returned, or nil for the zero value.
func (r Registration) Handle() any { return r.handle }

// ID returns what the driver gave to [NewRegistration].
func (r Registration) ID() (slot uint32, generation uint64) { return r.slot, r.generation }

// Stats holds the counters of a [Registering] pool.
type Stats struct {
	Hits        uint64 // registrations served from the cache
	Misses      uint64 // registrations that the cache could not serve
	Evicted     uint64 // idle entries unpinned to make room
	Found       uint64 // calls of Find that succeeded
	NotFound    uint64 // calls of Find that did not
	PinnedBytes uint64 // pinned now, busy or idle

	_ struct{}
}

var (
	errNotRegistering = fmt.Errorf("%w: the component does not declare the ability %q; select one that does", errors.ErrUnsupported, Registering)
	errEmpty          = errors.New("the buffer must not be empty")
	errForeign        = fmt.Errorf("%w: it is the zero value, or another pool's", ErrNotRegistered)
)

// Register returns a reference to pinned pages that cover buf with at least the
// given access, pinning them unless a cached registration will do. Buf may be
// any memory, and must stay mapped until [Pool.Deregister].
func (p *Pool) Register(buf []byte, access Access, flags Flags) (Registration, error) {
	if p.registering == nil || len(buf) == 0 || !access.valid() || !flags.valid() || p.closed.Load() {
		return Registration{}, p.wrapSize("register", len(buf), p.refusal(buf, access, flags))
	}
	r, err := p.registering.Register(buf, access, flags)
	if err != nil {
		return Registration{}, p.wrapSize("register", len(buf), err)
	}
	r.pool = p.id
	return r, nil
}

// refusal tells why Register did not reach the driver.
func (p *Pool) refusal(buf []byte, access Access, flags Flags) error {
	switch {
	case p.closed.Load():
		return ErrClosed
	case p.registering == nil:
		return errNotRegistering
	case len(buf) == 0:
		return errEmpty
	}
	return badMode(access, flags)
}

// Find returns a new reference to a cached registration that covers buf with at
// least the given access. It never pins. It reports false if there is none, and
// wherever [Pool.Register] would refuse the call.
func (p *Pool) Find(buf []byte, access Access) (Registration, bool) {
	if p.registering == nil || len(buf) == 0 || !access.valid() || p.closed.Load() {
		return Registration{}, false
	}
	r, ok := p.registering.Find(buf, access)
	if !ok {
		return Registration{}, false
	}
	r.pool = p.id
	return r, true
}

// Deregister gives back a reference; the pages may stay pinned for the next
// Register. Doing so twice gets [ErrNotRegistered], and releases nobody else's
// reference.
func (p *Pool) Deregister(r Registration) error {
	var err error
	switch {
	case p.closed.Load():
		err = ErrClosed
	case r.pool != p.id: // so too if the pool is not registering
		err = errForeign
	default:
		if err = p.registering.Deregister(r); err == nil {
			return nil
		}
	}
	return p.wrap("deregister", err)
}

// ReleaseMemory says that the pages of buf are going away, so that no
// registration that overlaps them is returned again. One that is in use is
// reported by [ErrBusy], and unpinned on its last release. ReleaseMemory never
// calls the registrar, and may be called from inside it or from an allocator's
// hook. A pool that is not [Registering] has nothing to forget.
func (p *Pool) ReleaseMemory(buf []byte) error {
	if p.closed.Load() {
		return p.wrapSize("release", len(buf), ErrClosed)
	}
	if p.registering == nil || len(buf) == 0 {
		return nil
	}
	return p.wrapSize("release", len(buf), p.registering.ReleaseMemory(buf))
}

// Stats returns the counters, which are zeros unless the pool is [Registering].
// It works after Close too.
func (p *Pool) Stats() Stats {
	if p.registering == nil {
		return Stats{}
	}
	return p.registering.Stats()
}

// Cache describes the pool's registration cache, if it has one.
func (p *Pool) Cache() (stats cache.Stats, ok bool) {
	if p.caching == nil {
		return stats, false
	}
	return p.caching.Cache(), true
}

// Registrar returns what pins the pool's memory, or nil if the pool does not say.
func (p *Pool) Registrar() Registrar {
	if p.caching == nil {
		return nil
	}
	return p.caching.Registrar()
}

// Evict unpins the registration that has been idle longest, and reports whether there was
// one. Call it when something else has run into the limit on locked memory.
func (p *Pool) Evict() bool { return p.caching != nil && p.caching.Evict() }
