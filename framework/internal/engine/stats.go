package engine

import (
	"maps"

	"github.com/gomca/gomca/framework/transport"
)

// A path is how a message's bytes moved: one of these, or a transport's mechanism.
type path uint16

const (
	byEager path = 1<<8 + iota
	byPipeline
)

func directPath(r transport.Region) path { return path(r.Mechanism) }

func (p path) String() string {
	switch p {
	case 0:
		return ""
	case byEager:
		return "eager"
	case byPipeline:
		return "pipeline"
	}
	return transport.Mechanism(p).String()
}

type traffic struct {
	messagesSent, bytesSent         uint64
	messagesReceived, bytesReceived uint64
	last                            path
	counters                        map[string]uint64 // the connection's, as it closed
}

func (p *peer) countSent(size int, by path) {
	p.traffic.messagesSent++
	p.traffic.bytesSent += uint64(size)
	p.traffic.last = by
}

func (p *peer) countReceived(size int, by path) {
	p.traffic.messagesReceived++
	p.traffic.bytesReceived += uint64(size)
	p.traffic.last = by
}

func (p *peer) counters() map[string]uint64 {
	c, ok := p.out.(transport.Counter)
	if !ok {
		return maps.Clone(p.traffic.counters)
	}
	counters := map[string]uint64{}
	c.Count(func(name string, value uint64) { counters[name] = value })
	return counters
}

// PeerStats is comm.PeerStats, which documents the fields.
type PeerStats struct {
	Rank                           int
	Transport, CopyPath            string
	Gone                           bool
	MessagesSent, MessagesReceived uint64
	BytesSent, BytesReceived       uint64
	AttachHits, AttachMisses       uint64
	Counters                       map[string]uint64
}

// Stats returns the counters of every rank.
func (e *Engine) Stats() []PeerStats {
	e.mu.Lock()
	defer e.mu.Unlock()
	all := make([]PeerStats, len(e.peers))
	for rank := range all {
		p := &e.peers[rank]
		t, counters := &p.traffic, p.counters()
		all[rank] = PeerStats{
			Rank: rank, Transport: p.route, CopyPath: t.last.String(), Gone: p.gone != nil,
			MessagesSent: t.messagesSent, MessagesReceived: t.messagesReceived,
			BytesSent: t.bytesSent, BytesReceived: t.bytesReceived,
			AttachHits: counters["attach_hits"], AttachMisses: counters["attach_misses"], Counters: counters,
		}
	}
	return all
}
