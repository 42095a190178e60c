package pool

import (
	"fmt"

	"github.com/gomca/gomca/framework/cache"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry"
)

// The abilities that a component may declare. A [Pool] uses an optional
// interface only if its ability is declared, and [Open] refuses a driver that
// lacks the interface of a declared one.
const (
	// Registering promises a [RegisteringDriver].
	Registering registry.Ability = "register"
	// Locating promises a [LocatingDriver].
	Locating registry.Ability = "locate"
)

// A Component describes a kind of pool to [Register].
type Component = registry.Component[Constructor]

// A Constructor makes the driver of one [Pool]. If it fails it leaves nothing
// behind. An error from [registry.Unavailable] lets the next component be tried.
type Constructor func(Config) (Driver, error)

// Config is what a [Constructor] is given.
type Config struct {
	// Params is never nil, and the component's own values in it are valid.
	Params *params.Set
	// Registrar is the one given to [WithRegistrar]. If it is nil, a
	// registering driver supplies its default.
	Registrar Registrar
	// Watched is the pool given to [WithWatched], or nil.
	Watched *Pool

	_ struct{}
}

var framework = registry.New[Constructor](registry.Spec{
	Name:     "pool",
	Synonyms: []string{"mpool"},
	Foreign:  []string{"grdma", "hugepage", "memkind", "sm"},
	Help:     "memory pools, which allocate memory for devices and other processes",
	Version:  1,
	Params:   []params.Decl{debugMode},
})

// Register adds a component. Call it from init; it panics if the name is
// malformed or taken, and without a constructor.
func Register(c Component) {
	if c.New == nil {
		panic(fmt.Sprintf("pool: component %q has no constructor: set New", c.Name))
	}
	framework.Register(c)
}

// NameParam returns a parameter whose value names a pool component.
func NameParam(name, value, help string) *params.Param[string] {
	return framework.NameParam(name, value, help)
}

// A Driver is the component's side of a [Pool]. Alloc and Free are called from
// many goroutines at once, but never during or after Close.
type Driver interface {
	// Alloc returns size bytes of zeros at an address that is a multiple of
	// align. It may assume that size is positive, and that align is a power of
	// two from 64 to 1 GiB. Size may be as large as an int can be.
	Alloc(size, align int) ([]byte, error)

	// Free takes back a slice exactly as Alloc returned it, at most once. The
	// memory is no longer the caller's even if Free fails. A registering driver
	// must not afterwards return a registration of pages that Free gave up.
	Free(buf []byte) error

	// Close is called once. It releases everything, including live allocations
	// and registrations.
	Close() error
}

// A RegisteringDriver pins memory. The Pool registers what Alloc returns, and
// gives that reference back before Free.
//
// So that a cache hit costs one lock, the driver's own, the Pool holds none
// around these methods. They may therefore race with Close, and must then
// either take effect before it or fail with [ErrClosed]. They may assume that
// buf is not empty and that access and flags are valid. The methods of [Pool]
// with the same names give their contracts.
type RegisteringDriver interface {
	Driver

	// Register returns a new reference, made by [NewRegistration].
	Register(buf []byte, access Access, flags Flags) (Registration, error)

	// Find is like Register, but never calls the registrar.
	Find(buf []byte, access Access) (Registration, bool)

	// Deregister is given only references that this driver made. If one has
	// been given back before, it changes nothing and returns an error matching
	// [ErrNotRegistered].
	Deregister(r Registration) error

	// ReleaseMemory never calls the registrar, and may be called from inside it.
	ReleaseMemory(buf []byte) error

	// Stats may also be called after Close.
	Stats() Stats
}

// A CachingDriver is a [RegisteringDriver] that lets its pool's user see more. It needs no
// declaring. The methods of [Pool] with the same names give the contracts.
type CachingDriver interface {
	Registrar() Registrar
	Evict() bool
	Cache() cache.Stats
}

// A LocatingDriver allocates from segments that other processes can map.
type LocatingDriver interface {
	Driver

	// Locate reports where buf, which is not empty, lies if it is wholly inside
	// one segment. It is asked about every large message, so it neither locks
	// nor allocates. It may race with Close.
	Locate(buf []byte) (Location, bool)
}

// MaxSegments is the most segments that one pool may have.
const MaxSegments = 64

// A Segment is memory that another process can map once it holds the descriptor, which
// must be sealed against shrinking. Package shm makes such segments.
type Segment interface {
	// Fd returns the descriptor, which stays the segment's own.
	Fd() int
	// Size returns the segment's length in bytes.
	Size() int
	// Map maps length bytes from offset, a multiple of the page size, for shm.Unmap to remove.
	Map(offset, length int, writable bool) ([]byte, error)
}

// A Location tells another process where to find a buffer.
type Location struct {
	// Segment holds the buffer. It is the pool's, and open until the pool closes.
	Segment Segment
	// Index numbers the pool's segments from 0, below [MaxSegments]. It means
	// the same segment for as long as the pool is open.
	Index int
	// Offset is that of the buffer's first byte within the segment.
	Offset int

	_ struct{}
}
