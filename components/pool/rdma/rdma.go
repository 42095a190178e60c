package rdma

import (
	"errors"
	"fmt"
	"math"
	"os"
	"sync"

	_ "github.com/gomca/gomca/components/cache/vb" // the default cache
	"github.com/gomca/gomca/components/registrar/mlock"
	"github.com/gomca/gomca/framework/cache"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry"
)

const (
	maxReferences = 1 << 24
	unlimited     = math.MaxUint64
)

var (
	cacheName = params.String("pool_rdma_rcache_name", "",
		"the cache that indexes registrations, such as vb or flat; empty leaves the choice to the parameter cache",
		params.Synonyms("rcache_name"))
	sizeLimit = params.Size("pool_rdma_size_limit", 1<<30, 0, math.MaxInt,
		"most bytes pinned at one time; 0 means no limit; the default is lowered to RLIMIT_MEMLOCK where that applies",
		params.Synonyms("size_limit", "mpool_rdma_rcache_size_limit"))
	maxEntries = params.Int("pool_rdma_max_entries", 1<<15, 0, maxReferences,
		"most ranges pinned at one time; 0 means no limit")
	leavePinned = params.Bool("pool_rdma_leave_pinned", true,
		"keep memory pinned after its last reference goes, for the next request",
		params.Synonyms("leave_pinned", "mpi_leave_pinned"))
	printStats = params.Bool("pool_rdma_print_stats", false,
		"print the counters to standard error at Close",
		params.Synonyms("print_stats"))
	foreignMode = params.Enum("pool_rdma_foreign", "unpin", []string{"unpin", "manual"},
		"memory that is neither Go's nor the pool's: unpin it after use, or leave it pinned until the program calls ReleaseMemory")
)

func init() {
	pool.Register(pool.Component{
		Name:      "rdma",
		Priority:  20,
		Help:      "pins memory for a device, and caches the registrations",
		Params:    []params.Decl{cacheName, sizeLimit, maxEntries, leavePinned, printStats, foreignMode},
		Abilities: []registry.Ability{pool.Registering},
		New:       func(c pool.Config) (pool.Driver, error) { return newDriver(c) },
	})
}

// settings are the parameters of one pool.
type settings struct {
	maxBytes    uint64
	byRlimit    bool // maxBytes is RLIMIT_MEMLOCK
	maxEntries  uint64
	leavePinned bool
	manual      bool
	printStats  bool
}

func readSettings(set *params.Set) settings {
	orUnlimited := func(n int) uint64 {
		if n == 0 {
			return unlimited
		}
		return uint64(n)
	}
	s := settings{
		maxBytes:    orUnlimited(sizeLimit.Get(set)),
		maxEntries:  orUnlimited(maxEntries.Get(set)),
		leavePinned: leavePinned.Get(set),
		manual:      foreignMode.Get(set) == "manual",
		printStats:  printStats.Get(set),
	}
	if limit := memlockLimit(); !sizeLimit.IsSet(set) && limit < s.maxBytes {
		s.maxBytes, s.byRlimit = limit, true
	}
	return s
}

// A driver is one pool. Its locks are taken in the order declared.
type driver struct {
	settings

	// pinning is held around every call of the registrar. Only its holder adds
	// entries to the table or removes them.
	pinning   sync.Mutex
	registrar pool.Registrar

	// mu guards what follows. It is never held across a call of the registrar.
	mu     sync.Mutex
	closed bool
	clock  uint64 // advances whenever an entry becomes idle
	stats  pool.Stats
	table
	refs    []reference // refs[0] is unused
	freeRef uint32      // heads the list of unused references; 0 if there is none
	starts  startIndex  // the cached entries
	garbage []entryID   // hidden for good, out of use, and still pinned

	index    *cache.Cache  // the cached and retired entries; nil once it has failed
	scratch  []cache.Entry // for its answers
	idle     idleQueue
	flight   flight
	mappings []mapping // live allocations, by address
	reaping  bool      // a goroutine is on its way to unpin collected entries
}

func newDriver(c pool.Config) (*driver, error) {
	index, err := cache.Open(c.Params, cacheName.Get(c.Params))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", cacheName.Name(), err)
	}
	d := &driver{
		settings:  readSettings(c.Params),
		registrar: c.Registrar,
		table:     newTable(),
		refs:      make([]reference, 1, 16),
		starts:    newStartIndex(),
		index:     index,
	}
	d.idle.table = &d.table
	if d.registrar == nil {
		d.registrar = mlock.New()
	}
	return d, nil
}

func (d *driver) Stats() pool.Stats {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.stats
}

func (d *driver) Close() error {
	d.pinning.Lock()
	defer d.pinning.Unlock()

	d.mu.Lock()
	d.closed = true
	d.garbage = d.garbage[:0]
	for id := range d.all() {
		d.garbage = append(d.garbage, id)
	}
	d.mu.Unlock()
	errs := []error{d.unpinGarbage(everything)}

	d.mu.Lock()
	defer d.mu.Unlock()
	if d.index != nil {
		errs = append(errs, d.index.Close())
	}
	for _, m := range d.mappings {
		errs = append(errs, m.unmap())
	}
	d.table, d.starts, d.idle = table{}, startIndex{}, idleQueue{}
	d.refs, d.mappings, d.index = nil, nil, nil
	if s := d.stats; d.printStats {
		fmt.Fprintf(os.Stderr, "gomca: pool rdma: hits=%d misses=%d found=%d not_found=%d evicted=%d\n",
			s.Hits, s.Misses, s.Found, s.NotFound, s.Evicted)
	}
	return errors.Join(errs...)
}
