package comm

import (
	"encoding/json"
	"fmt"
)

// Stats is a snapshot of a rank's counters.
type Stats struct {
	// Peers has an entry for every rank, this one included, indexed by rank.
	Peers []PeerStats

	_ struct{}
}

// PeerStats counts the traffic with one rank, collective calls included.
type PeerStats struct {
	Rank int
	// Transport names the component in use; it is empty until the first contact.
	// CopyPath says how the latest message moved, in either direction: "eager" in
	// one frame, "pipeline" in several, or copied once by "attach", "cma" or "rdma".
	Transport, CopyPath string
	// Gone is set once the rank is known to have died or closed.
	Gone bool

	MessagesSent, MessagesReceived uint64
	BytesSent, BytesReceived       uint64
	// AttachHits and AttachMisses count the times that this rank found the peer's
	// memory already mapped, or had to map it.
	AttachHits, AttachMisses uint64
	// Counters holds the transport's own figures, by name.
	Counters map[string]uint64

	_ struct{}
}

// Stats returns the counters so far. It works after Close too.
func (c *Comm) Stats() Stats {
	var stats Stats
	for _, p := range c.engine.Stats() {
		stats.Peers = append(stats.Peers, PeerStats{
			Rank: p.Rank, Transport: p.Transport, CopyPath: p.CopyPath, Gone: p.Gone,
			MessagesSent: p.MessagesSent, MessagesReceived: p.MessagesReceived,
			BytesSent: p.BytesSent, BytesReceived: p.BytesReceived,
			AttachHits: p.AttachHits, AttachMisses: p.AttachMisses, Counters: p.Counters,
		})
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
