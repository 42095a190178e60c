// Package pool hands out memory that something other than this program's Go
// code will use: a device, the kernel or another process.
//
// A [Pool] does not leave lifetimes to the garbage collector: a buffer is
// the caller's from [Pool.Alloc] until [Pool.Free] or [Pool.Close]. What else a
// pool can do depends on the component behind it, which declares its abilities:
//
//   - A [Registering] pool pins memory, its own or the caller's, through a
//     [Registrar]. Pinning is slow, so it counts references and caches: each
//     [Registration] is one reference, given back by [Pool.Deregister].
//   - A [Locating] pool allocates from shared-memory segments, and
//     [Pool.Locate] tells which segment and offset another process must map to
//     see a buffer.
//
// Components are linked in by blank imports, and [Open] chooses among them.
//
// # Checking
//
// With the parameter pool_debug on, any pool gives each allocation whole pages
// and makes them inaccessible at Free, so that a late use faults at once, and
// Close reports what was never given back: see [Pool.Leaks].
//
// # Writing a component
//
// Implement [Driver], and [RegisteringDriver] or [LocatingDriver] if they
// apply, and call [Register] from init:
//
//	func init() {
//		pool.Register(pool.Component{
//			Name:      "huge",
//			Priority:  5,
//			Help:      "allocates from huge pages",
//			Abilities: []registry.Ability{pool.Locating},
//			New:       func(c pool.Config) (pool.Driver, error) { return open(c.Params) },
//		})
//	}
//
// The Pool checks arguments, implements Realloc, and catches foreign slices, a
// second Free and use after Close, so a driver does none of that. Prove the
// rest with one call to pooltest.Run.
package pool
