package rma

import (
	"sync"
	"sync/atomic"

	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/wire"
	"github.com/gomca/gomca/framework/transport"
)

// A peer is the one-sided access between this rank and another, in both directions.
// It is that link's [link.Handler].
type peer struct {
	table *Table
	link  *link.Link

	// Our accesses to the peer's windows, by id.
	lastID uint64
	calls  map[uint64]*call
	leases map[uint64]*lease
	// The windows of the writes that were abandoned after they had sent something, and have had no Result.
	abandonedWrites map[uint64]uint64
	anyAbandoned    atomic.Bool // read outside the monitor
	// The locks of our leases. Those that share a word share a lock.
	wordLocks [leaseWords]sync.Mutex
	// The remotes behind the calls that take a key, the latest used last.
	cached []*Remote
	recent [maxCached]atomic.Pointer[Remote] // some of those, by window number; read outside the monitor

	// The peer's accesses to ours, by id.
	grants  map[uint64]*grant
	replies map[uint64]*reply
	// The words for its leases, and how many of those there have been.
	words         []leaseWord
	leasesGranted int
	// Memory that a peer which we cut off may still be writing, kept from the garbage collector.
	retained [][]byte
}

// Connected implements [link.Handler].
func (p *peer) Connected() {
	p.leases, p.grants, p.replies = map[uint64]*lease{}, map[uint64]*grant{}, map[uint64]*reply{}
	p.abandonedWrites = map[uint64]uint64{}
	for range leaseWords { // now, since long messages may take all that are left
		word := p.link.TakeWord(0)
		if word.Number != 0 {
			p.words = append(p.words, leaseWord{word})
		}
	}
}

// Frame implements [link.Handler].
func (p *peer) Frame(h transport.Header, payload []byte) error {
	switch kind := wire.KindOf(h); kind {
	case wire.KindAccess:
		access, err := wire.ParseAccess(h, payload)
		if err != nil {
			return err
		}
		return p.onAccess(access)
	case wire.KindPut:
		p.onPut(wire.ParsePiece(h), payload)
	case wire.KindRelease:
		p.onRelease(wire.ParseSignal(h))
	case wire.KindGot:
		return p.onGot(wire.ParsePiece(h), payload)
	case wire.KindResult:
		result, err := wire.ParseResult(h, payload)
		if err != nil {
			return err
		}
		return p.onResult(result)
	case wire.KindRevoke:
		return p.onRevoke(wire.ParseRevoke(h))
	default:
		return wire.Violation("a frame of kind %d", kind)
	}
	return nil
}

// blame names the peer in an error.
func (p *peer) blame(cause error) error { return &link.PeerError{Rank: p.link.Info().Rank, Err: cause} }

// Unreachable implements [link.Handler].
func (p *peer) Unreachable(cause error) { p.endAccesses(p.blame(cause)) }

// Gone implements [link.Handler]. No Release will come for the peer's leases, so they end now. Its
// views last until the connection ends, since a rank that has closed may still use them.
func (p *peer) Gone(fate link.Fate) {
	p.endAccesses(p.blame(fate.Cause))
	for _, g := range p.grants {
		// Heap memory must stay allocated for as long as the peer might write it.
		inUse := g.word.revoke(g.id)
		if inUse && fate.CutOff {
			p.retained = append(p.retained, g.window.buf)
		}
	}
	p.endGrants(false)
}

// Disconnecting implements [link.Handler].
func (p *peer) Disconnecting() {
	p.endAccesses(link.ErrClosed)
	p.endGrants(true)
}

// endAccesses ends our calls and our leases, except views.
func (p *peer) endAccesses(cause error) {
	for _, c := range p.calls {
		c.abandon(cause)
	}
	for _, l := range p.leases {
		l.end(cause)
	}
	for len(p.cached) > 0 {
		p.uncache(0)
	}
}

// endGrants ends the replies to the peer's Gets, its leases, and its views too if views is set.
func (p *peer) endGrants(views bool) {
	for _, r := range p.replies {
		r.finish()
	}
	for _, g := range p.grants {
		if views || !g.view {
			g.end()
		}
	}
}
