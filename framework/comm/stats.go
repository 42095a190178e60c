package comm

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/gomca/gomca/framework/cache"
	"github.com/gomca/gomca/framework/internal/p2p"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/params"
)

// Stats is a snapshot of a rank's counters.
type Stats struct {
	// Peers has an entry for every rank, this one included, indexed by rank.
	Peers []PeerStats
	// Waited is the time since Init for which at least one goroutine has been waiting in a call.
	// It leaves out about the first microsecond of each wait. The rank that waits least is the
	// one that the others wait for.
	Waited time.Duration
	// Collectives names the coll component that supplies each call, such as "Bcast". It changes
	// when a communicator has made enough calls to be given shared memory.
	Collectives map[string]string
	// Caches describes each registration cache of the transports: its index, hits, misses,
	// evictions and the bytes that it holds.
	Caches []cache.Stats
	// Allocations and AllocBytes count the memory from Alloc that has not been freed.
	Allocations, AllocBytes int

	_ struct{}
}

// PeerStats counts the traffic with one rank, in all communicators. That includes the messages of
// collective calls, but not the data that the coll component sm moves, which needs none:
//
//	Rank              the peer
//	Transport         the component in use; empty until the first contact
//	CopyPath          how the latest message moved, in either direction: "eager" in one
//	                  frame, "pipeline" in several, or copied once by "attach", "cma" or "rdma"
//	CopyPaths         all the ways in which messages have moved
//	Gone              set once the rank is known to have died or closed
//	MessagesSent, BytesSent, MessagesReceived, BytesReceived
//	                  a message counts as received once it has arrived
//	AttachHits, AttachMisses
//	                  the times that the peer's memory was already mapped, or had to be
//	Counters          the transport's own figures, by name
type PeerStats = p2p.PeerStats

// Stats returns the counters so far. It works after Close too.
func (c *Comm) Stats() Stats {
	stats := Stats{Peers: make([]PeerStats, c.Size()), Waited: c.job.waited()[0], Collectives: c.group.Components()}
	for rank := range stats.Peers {
		stats.Peers[rank] = c.members.Stats(rank)
	}
	stats.Caches = c.job.caches()
	stats.Allocations, stats.AllocBytes = c.job.heap.InUse()
	return stats
}

func (j *job) caches() (all []cache.Stats) {
	for _, route := range j.routes {
		if owner, ok := route.Transport.(transport.CacheOwner); ok {
			all = append(all, owner.Caches()...)
		}
	}
	return all
}

var printStats = params.Bool("comm_print_stats", false,
	"at Close, print each registration cache's counters and the Alloc memory in use to standard error", params.Shared("print_stats"))

func init() { params.Declare(printStats) }

func (j *job) printStats() {
	var text strings.Builder
	used := false
	for _, stats := range j.caches() {
		fmt.Fprintf(&text, "gomca: rank %d: %v\n", j.mesh.Rank, stats)
		used = used || stats.Hits+stats.Misses > 0
	}
	if !used {
		fmt.Fprintf(&text, "gomca: rank %d: this rank mapped and pinned nothing, so leave_pinned and size_limit had no effect: "+
			"they apply to long messages in memory from Alloc, and to ordinary slices only with XPMEM or RDMA\n", j.mesh.Rank)
	}
	allocations, bytes := j.heap.InUse()
	fmt.Fprintf(os.Stderr, "%sgomca: rank %d: Alloc: allocations=%d bytes_in_use=%d\n", &text, j.mesh.Rank, allocations, bytes)
}

// Var returns the rank's live [Stats] as a variable for package expvar:
//
//	expvar.Publish("gomca", c.Var())
//
// Comm does not import expvar itself, since that adds a page to net/http's
// default server.
func (c *Comm) Var() fmt.Stringer { return statsVar{c} }

type statsVar struct{ c *Comm }

func (v statsVar) String() string {
	text, _ := json.Marshal(v.c.Stats()) // it holds only numbers and strings
	return string(text)
}
