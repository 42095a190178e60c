// Package link is a rank's connections: one [Link] to each rank of the job, itself
// included, which together are its [Mesh].
//
// A link is dialled on first use (connect.go). It then hands the frames that arrive
// to its two handlers, p2p and rma (link.go), and queues what they send while the
// connection is full (queue.go). It ends when the peer says goodbye or dies
// (departure.go), or when this rank closes (close.go).
//
// # Locks
//
// In the order in which they are taken:
//
//   - A link's receive lock, [Link.Lock], guards the receiving half of the connection
//     and the handlers' state for that peer. Handlers and queued items always run
//     under it. Pollers skip a link whose lock is held.
//   - The locks of p2p and rma.
//   - The mesh's lock guards the state of dials, and what is known of each rank's end.
//   - A link's send lock, [Link.LockSend], guards the sending half and the queues.
//
// Nothing waits under a lock, except that a link's two are held for one piece of a
// direct copy.
package link

import (
	"context"
	"log/slog"
	"sync"

	"github.com/gomca/gomca/framework/internal/progress"
	"github.com/gomca/gomca/framework/transport"
)

// A Route is an open transport and every rank's address on it, nil where a rank
// has none.
type Route struct {
	Name      string
	Transport transport.Transport
	Addrs     [][]byte
}

// Config describes a job. The mesh takes over the transports and the poller.
type Config struct {
	Rank, Size int
	Hosts      []int               // by rank: a number that is equal on one host
	Self       transport.Transport // reaches this rank, and dials without blocking
	Routes     []Route             // best first
	Poller     *progress.Poller
	Credit     int // the window that our hellos announce
	Verbose    bool
	// OnGone, if not nil, is told of each rank that goes before our Close. It must not block.
	OnGone func(rank int)
}

// A Mesh is one rank's links.
type Mesh struct {
	config  Config
	links   []Link
	ctx     context.Context // ends when Close has said its goodbyes
	cancel  context.CancelFunc
	workers sync.WaitGroup

	mu      sync.Mutex
	changed chan struct{} // closed and replaced whenever what mu guards changes
	closing bool
	cause   string         // of our Abort; fixed once closing is set
	open    int            // connections, and one more until Close returns
	closed  rankSet        // known to have called Close
	died    rankSet        // known to have died
	aborted map[int]string // the causes that ranks gave as they aborted
	doubted map[int]int    // by host, one of its ranks; see cut.go
}

// New returns a mesh whose links need their handlers before Start.
func New(config Config) *Mesh {
	m := &Mesh{
		config: config, links: make([]Link, config.Size), changed: make(chan struct{}), open: 1,
		closed: newRankSet(config.Size), died: newRankSet(config.Size), aborted: map[int]string{}, doubted: map[int]int{},
	}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	for rank := range m.links {
		l := &m.links[rank]
		l.mesh, l.rank = m, rank
		l.source.Init(config.Poller, l)
	}
	return m
}

// Start accepts dials, and returns when the dials to this rank's two neighbours have
// succeeded or failed. See inquiry.go for what those links are for.
func (m *Mesh) Start(ctx context.Context) error {
	for _, route := range m.config.Routes {
		m.workers.Go(func() { m.accept(route) })
	}
	for {
		m.mu.Lock()
		changed, dialling := m.changed, false
		for _, l := range m.keepNeighboursLocked() {
			dialling = dialling || l.cancelDial != nil
		}
		m.mu.Unlock()
		if !dialling {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Rank returns this process's rank.
func (m *Mesh) Rank() int { return m.config.Rank }

// Size returns the number of ranks in the job.
func (m *Mesh) Size() int { return len(m.links) }

// Link returns the link to a rank.
func (m *Mesh) Link(rank int) *Link { return &m.links[rank] }

// Poller returns the poller of the links.
func (m *Mesh) Poller() *progress.Poller { return m.config.Poller }

func (m *Mesh) noteChangeLocked() {
	close(m.changed)
	m.changed = make(chan struct{})
}

// update changes what the mesh's lock guards.
func (m *Mesh) update(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
	m.noteChangeLocked()
}

// Log records an event that concerns the peer, under the parameter verbose.
func (l *Link) Log(event, key, value string) {
	if config := &l.mesh.config; config.Verbose {
		slog.Info("gomca: "+event, "rank", config.Rank, "peer", l.rank, key, value)
	}
}
