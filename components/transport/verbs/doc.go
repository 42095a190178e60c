// Package verbs is the transport for InfiniBand and RoCE. It needs Linux, cgo,
// libibverbs and the build tag verbs; without the tag the package is empty. With
// the tag, components/all imports it. On a host with no active port it steps aside.
//
// A connection starts as a TCP socket, on which both ends prove the job's secret
// and exchange the numbers of their reliable-connected queue pairs. The socket
// stays open, and its end of file reports the peer's death. Nothing is encrypted.
//
// Frames are copied through buffers from an rdma pool, and sent only against
// credits for receives that the peer has posted. Long messages, Put and Get move
// by RDMA between the program's own buffers, registered through the same pool,
// so leave_pinned, size_limit and rcache_name apply. What cannot be registered
// goes in frames.
//
// Each connection's counters pool_hits, pool_misses, pool_evicted and
// pool_pinned_bytes are those of the pool, which all of a rank's connections share.
package verbs
