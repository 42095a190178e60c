package comm

import (
	"encoding/json"
	"fmt"

	"github.com/gomca/gomca/framework/internal/p2p"
)

// Stats is a snapshot of a rank's counters.
type Stats struct {
	// Peers has an entry for every rank, this one included, indexed by rank.
	Peers []PeerStats
	// Collectives names the coll component that supplies each call, such as "Bcast".
	Collectives map[string]string

	_ struct{}
}

// PeerStats counts the traffic with one rank, in all communicators and collective calls included:
//
//	Rank              the peer
//	Transport         the component in use; empty until the first contact
//	CopyPath          how the latest message moved, in either direction: "eager" in one
//	                  frame, "pipeline" in several, or copied once by "attach", "cma" or "rdma"
//	Gone              set once the rank is known to have died or closed
//	MessagesSent, BytesSent, MessagesReceived, BytesReceived
//	                  a message counts as received once it has arrived
//	AttachHits, AttachMisses
//	                  the times that the peer's memory was already mapped, or had to be
//	Counters          the transport's own figures, by name
type PeerStats = p2p.PeerStats

// Stats returns the counters so far. It works after Close too.
func (c *Comm) Stats() Stats {
	stats := Stats{Peers: make([]PeerStats, c.Size()), Collectives: c.group.Components()}
	for rank := range stats.Peers {
		stats.Peers[rank] = c.members.Stats(rank)
	}
	return stats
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
