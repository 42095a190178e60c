package p2p

import "github.com/gomca/gomca/framework/transport"

// A path is how a message's bytes moved: one of these, or a transport's mechanism.
type path uint32

const (
	byEager path = 1<<8 + iota
	byPipeline
)

func directPath(r transport.Region) path { return 1<<16 | path(r.Variant)<<8 | path(r.Mechanism) }

// name takes the transport's names for its variants, if it has any.
func (p path) name(variants []string) string {
	switch variant := int(uint8(p >> 8)); {
	case p == 0:
		return ""
	case p == byEager:
		return "eager"
	case p == byPipeline:
		return "pipeline"
	case variant < len(variants):
		return variants[variant]
	}
	return transport.Mechanism(p).String()
}

func (p *peer) notePath(by path) {
	if p.lastPath.Load() != uint32(by) {
		p.lastPath.Store(uint32(by))
	}
}

// NoteAccess records how a one-sided access to a rank moved: through a region, or in
// frames if that is nil.
func (e *Endpoint) NoteAccess(rank int, r *transport.Region) {
	if r == nil {
		e.peers[rank].notePath(byPipeline)
	} else {
		e.peers[rank].notePath(directPath(*r))
	}
}

func (p *peer) countReceived(size int) {
	p.messagesReceived++
	p.bytesReceived += uint64(size)
}

// PeerStats is documented in package comm.
type PeerStats struct {
	Rank                           int
	Transport, CopyPath            string
	Gone                           bool
	MessagesSent, MessagesReceived uint64
	BytesSent, BytesReceived       uint64
	AttachHits, AttachMisses       uint64
	Counters                       map[string]uint64

	_ struct{}
}

// Stats returns the job's traffic with a member, in all groups.
func (g *Group) Stats(rank int) PeerStats {
	p := g.members[rank].peer
	p.link.Lock()
	defer p.link.Unlock()
	counters := p.link.Counters()
	p.link.LockSend()
	defer p.link.UnlockSend()
	return PeerStats{
		Rank: rank, Transport: p.link.Route(), CopyPath: path(p.lastPath.Load()).name(p.link.Variants()), Gone: g.Gone(rank),
		MessagesSent: p.messagesSent, MessagesReceived: p.messagesReceived,
		BytesSent: p.bytesSent, BytesReceived: p.bytesReceived,
		AttachHits: counters["attach_hits"], AttachMisses: counters["attach_misses"], Counters: counters,
	}
}
