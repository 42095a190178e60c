package p2p

import (
	"math/bits"

	"github.com/gomca/gomca/framework/transport"
)

// A path is how a message's bytes moved: one of these, or a transport's mechanism.
type path uint8

const (
	byEager path = 1 + iota
	byPipeline
	firstDirect // and one for each mechanism of each variant
	mechanisms  = path(transport.Device)
)

// pathThrough returns the path of bytes that moved through a region, or in frames if that is nil or zero.
func pathThrough(r *transport.Region) path {
	if r == nil || r.Size == 0 {
		return byPipeline
	}
	return firstDirect + path(r.Variant%transport.MaxVariants)*mechanisms + path(r.Mechanism-1)%mechanisms
}

// name takes the transport's names for its variants, if it has any.
func (p path) name(variants []string) string {
	switch variant := int((p - firstDirect) / mechanisms); {
	case p == 0:
		return ""
	case p == byEager:
		return "eager"
	case p == byPipeline:
		return "pipeline"
	case variant < len(variants):
		return variants[variant]
	}
	return transport.Mechanism((p-firstDirect)%mechanisms + 1).String()
}

func (p *peer) notePath(by path) {
	if p.lastPath.Load() != uint32(by) {
		p.lastPath.Store(uint32(by))
		p.usedPaths.Or(1 << by)
	}
}

func (p *peer) pathNames() (names []string) {
	for used := p.usedPaths.Load(); used != 0; used &= used - 1 {
		names = append(names, path(bits.TrailingZeros64(used)).name(p.link.Info().Variants))
	}
	return names
}

// NoteAccess records how a one-sided access to a rank moved: through a region, or in
// frames if that is nil. It may be called inside the monitor or outside.
func (e *Endpoint) NoteAccess(rank int, r *transport.Region) { e.peers[rank].notePath(pathThrough(r)) }

func (p *peer) countSent(size int, by path) {
	p.messagesSent++
	p.bytesSent += uint64(size)
	p.notePath(by)
}

func (p *peer) countReceived(size int) {
	p.messagesReceived++
	p.bytesReceived += uint64(size)
}

// PeerStats is documented in package comm.
type PeerStats struct {
	Rank                           int
	Transport, CopyPath            string
	CopyPaths                      []string
	Gone                           bool
	MessagesSent, MessagesReceived uint64
	BytesSent, BytesReceived       uint64
	AttachHits, AttachMisses       uint64
	Counters                       map[string]uint64

	_ struct{}
}

// Stats returns the job's traffic with a member, in all groups.
func (g *Membership) Stats(rank int) (stats PeerStats) {
	g.endpoint.poller.Do(func() {
		p := g.members[rank].peer
		info, counters := p.link.Info(), p.link.Counters()
		stats = PeerStats{
			Rank: rank, Transport: info.Transport, CopyPath: path(p.lastPath.Load()).name(info.Variants), Gone: g.members[rank].fate != nil,
			CopyPaths: p.pathNames(), MessagesSent: p.messagesSent, MessagesReceived: p.messagesReceived,
			BytesSent: p.bytesSent, BytesReceived: p.bytesReceived,
			AttachHits: counters["attach_hits"], AttachMisses: counters["attach_misses"], Counters: counters,
		}
	})
	return stats
}
