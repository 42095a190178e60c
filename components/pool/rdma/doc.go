// Package rdma is the pool that pins memory for a device and caches the
// registrations. Importing it registers the component "rdma", which
// [pool.Open] prefers.
//
// # Model
//
// The pool keeps its entries in a [cache.Table]. An entry is one call of the
// [pool.Registrar]: a range of whole pages and an access. A request hits when one entry
// covers it with enough access; entries are never merged. Each [pool.Registration] is one
// reference to an entry, and an entry without any is idle.
//
// At pool_rdma_size_limit or pool_rdma_max_entries, and when the registrar
// answers [pool.ErrNoResources], the entry that has been idle longest is
// evicted. With pool_rdma_leave_pinned off, no entry is ever idle.
//
// # Never stale
//
// A registration is stale when its address no longer maps the pages that were
// pinned. An entry is returned only while something keeps all its pages mapped:
//
//   - Pool memory: the allocation. Each has its pages to itself, and Free unpins
//     their idle entries. It reports busy ones by [pool.ErrBusy]. The same goes for the
//     memory of a pool given to [pool.WithWatched].
//   - Go heap: the object that was registered first, which lies on every page of
//     the entry. The entry points to it weakly, and is unpinned in the background
//     once it has been collected. Each reference keeps its own buffer alive.
//   - Global variables: the program, which never unmaps them.
//   - Any other memory: a reference to all of the entry's pages, so such entries
//     are never idle. With pool_rdma_foreign=manual it is the caller instead, who
//     must call [pool.Pool.ReleaseMemory] before the pages go away.
//
// # Registrars
//
// The registrar is called one call at a time, from any goroutine. Of the pool's
// methods it may call ReleaseMemory, Find and Stats. An error from its
// Deregister goes to the caller who gave up that memory or, if there is none,
// to log/slog; the call is not repeated.
//
// A pool holds at most 16,777,216 references at one time.
package rdma
