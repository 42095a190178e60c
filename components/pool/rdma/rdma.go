package rdma

import (
	"errors"
	"fmt"
	"math"
	"os"
	"sync"

	_ "github.com/gomca/gomca/components/cache/vb"        // the default cache
	_ "github.com/gomca/gomca/components/registrar/mlock" // the default registrar
	"github.com/gomca/gomca/framework/cache"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/registrar"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry"
)

const maxReferences = 1 << 24

var (
	cacheName = cache.NameParam("pool_rdma_rcache_name", "the cache component that finds registrations, such as vb or flat")
	sizeLimit = params.Size("pool_rdma_size_limit", 1<<30, 0, math.MaxInt,
		"the most bytes that may be pinned at one time; 0 means no limit; the default is lowered to RLIMIT_MEMLOCK where that applies",
		params.Shared("size_limit"), params.Synonyms("mpool_rdma_rcache_size_limit"))
	maxEntries = params.Int("pool_rdma_max_entries", 1<<15, 0, maxReferences,
		"the most ranges that may be pinned at one time; 0 means no limit")
	leavePinned = cache.LeavePinnedParam("pool_rdma_leave_pinned", "keep memory pinned after its use, so that the next use is fast")
	printStats  = params.Bool("pool_rdma_print_stats", false,
		"print the cache's counters to standard error at Close",
		params.Shared("print_stats"))
	foreignMode = params.Enum("pool_rdma_foreign", "unpin", []string{"unpin", "manual"},
		"what to do with memory that is neither Go's nor the pool's: unpin it after use, or leave it pinned until the program calls ReleaseMemory")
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
	limits      cache.Limits
	byRlimit    bool // the limit on bytes is RLIMIT_MEMLOCK
	leavePinned bool
	manual      bool
	printStats  bool
}

func readSettings(set *params.Set) settings {
	s := settings{
		limits:      cache.Limits{Bytes: uint64(sizeLimit.Get(set)), Items: uint64(maxEntries.Get(set))},
		leavePinned: leavePinned.Get(set),
		manual:      foreignMode.Get(set) == "manual",
		printStats:  printStats.Get(set),
	}
	if limit := memlockLimit(); !sizeLimit.IsSet(set) && limit < s.limits.Bytes {
		s.limits.Bytes, s.byRlimit = max(limit, 1), true // 0 would mean no limit
	}
	return s
}

// A driver is one pool. Its locks are taken in the order declared.
type driver struct {
	settings
	watched *pool.Pool   // nil if there is none
	undo    func() error // releases what newDriver opened

	// pinning is held around every call of the registrar. Only its holder adds
	// entries to the table or removes them.
	pinning   sync.Mutex
	registrar pool.Registrar

	// mu guards what follows. It is never held across a call of the registrar.
	mu              sync.Mutex
	closed          bool
	table           *cache.Table[pinned]
	found, notFound uint64
	refs            []reference // refs[0] is unused
	freeRef         uint32      // heads the list of unused references; 0 if there is none
	pending         pending
	mappings        []mapping // live allocations, by address
	reaping         bool      // a goroutine is on its way to unpin collected entries
}

func newDriver(c pool.Config) (*driver, error) {
	index, err := cache.Open(c.Params, cacheName.Get(c.Params))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", cacheName.Name(), err)
	}
	d := &driver{settings: readSettings(c.Params), registrar: c.Registrar, watched: c.Watched, refs: make([]reference, 1, 16)}
	if c.Registrar == nil {
		if d.registrar, err = registrar.Open(c.Params, ""); err != nil {
			return nil, errors.Join(err, index.Close())
		}
	}
	d.table = cache.NewTable[pinned]("pool rdma", d.limits, func() (*cache.Cache, error) { return index, nil })
	d.table.Stats.Index = index.Name()
	stopWatching := func() {}
	if c.Watched != nil {
		stopWatching = c.Watched.Watch(d.onWatchedFree)
	}
	d.undo = func() error {
		stopWatching()
		if c.Registrar != nil {
			return index.Close()
		}
		return errors.Join(index.Close(), registrar.Close(d.registrar))
	}
	return d, nil
}

func (d *driver) Registrar() pool.Registrar { return d.registrar }

func (d *driver) Cache() cache.Stats {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.table.Stats
}

func (d *driver) Stats() pool.Stats {
	d.mu.Lock()
	defer d.mu.Unlock()
	s := &d.table.Stats
	return pool.Stats{Hits: s.Hits, Misses: s.Misses, Evicted: s.Evictions, PinnedBytes: s.Bytes, Found: d.found, NotFound: d.notFound}
}

func (d *driver) Close() error {
	d.pinning.Lock()
	defer d.pinning.Unlock()
	d.mu.Lock()
	if s := d.table.Stats; d.printStats {
		fmt.Fprintf(os.Stderr, "gomca: pool rdma: hits=%d misses=%d found=%d not_found=%d evicted=%d bytes_held=%d index=%s\n",
			s.Hits, s.Misses, d.found, d.notFound, s.Evictions, s.Bytes, s.Index)
	}
	errs, mappings := []error{d.table.Close(true)}, d.mappings
	d.closed, d.refs, d.mappings = true, nil, nil
	d.mu.Unlock()
	errs = append(errs, d.unpinGarbage(nil), d.undo())
	for _, m := range mappings {
		errs = append(errs, m.unmap())
	}
	return errors.Join(errs...)
}
