// Package cache is the framework for indexes of address ranges. The rdma pool
// finds its registrations through one, and vader its mappings of a peer.
//
// # Model
//
// A [Cache] holds entries. An [Entry] is a half-open [Range] and an integer ID
// that means something only to the caller, typically a slot in its own table.
// Entries may overlap, nest or be equal; the cache never merges, splits or
// evicts them. It answers two questions:
//
//	entries      A |--------|      C |----|
//	                   B |-------|
//	Cover            |----|                   A: it holds the whole range
//	Cover            |---------|              none: A and B only do together
//	Overlaps                   |-------|      B and C
//	Overlaps                     |---|        none: touching is not overlapping
//
// Cover returns any one entry that fits. A caller that needs more of it, such
// as enough access, tries that one, and failing that filters the Overlaps of
// the range's first byte, among which is every entry that covers the range.
//
// # Failure
//
// Only integers cross the interface, so a component may run in another process,
// and every call may fail. After one failure nobody knows what the component
// holds, so the Cache fails all later calls with [ErrFailed]. The caller's own
// table is the truth, and the index only a fast way into it.
//
// # Writing a component
//
// Implement [Driver], call [Register] in init, and call cachetest.Run in a test.
// [Open] calls the constructor once for each index, and [Cache.Close] closes it.
package cache
