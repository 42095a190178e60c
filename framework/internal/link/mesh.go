// Package link is a rank's connections: one [Link] to each rank of the job, itself
// included, which together are its [Mesh].
//
// A link is dialled on first use (connect.go). It then hands the frames that arrive
// to its two handlers, p2p and rma (poll.go), and queues what they send while the
// connection is full (queue.go). It ends when the peer says goodbye or dies
// (departure.go), or when this rank closes (close.go).
//
// The package has no lock. Every method of a Link is called inside the monitor of the
// mesh's [progress.Poller], and those that may leave it for a while say so. The exported
// methods of a Mesh are called outside. So is whatever a dial's own goroutine runs,
// which enters the monitor to report.
package link

import (
	"context"
	"log/slog"
	"math/big"
	"slices"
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
	Rank    int
	Hosts   []int               // by rank: a number that is equal on one host
	Self    transport.Transport // reaches this rank, and dials without blocking
	Routes  []Route             // best first
	Poller  *progress.Poller
	Credit  int // the window that our hellos announce
	Verbose bool
	// OnGone, if not nil, is told of each rank that goes before our Close. It must not block.
	OnGone func(rank int)
}

// A Mesh is one rank's links.
type Mesh struct {
	Config
	Links   []Link          // by rank
	ctx     context.Context // ends when Close has said its goodbyes
	cancel  context.CancelFunc
	workers sync.WaitGroup

	changed   chan struct{} // closed and replaced whenever a dial or a rank's end has news
	closing   bool
	cause     string      // of our Abort; fixed once closing is set
	open      int         // connections, and one more until Close returns
	closed    big.Int     // a bit for each rank that is known to have called Close
	suspected map[int]int // by host, one of its ranks; see cut.go
}

// New returns a mesh whose links need their handlers before Start.
func New(config Config) *Mesh {
	m := &Mesh{Config: config, Links: make([]Link, len(config.Hosts)), changed: make(chan struct{}), open: 1, suspected: map[int]int{}}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	for rank := range m.Links {
		l := &m.Links[rank]
		l.mesh, l.rank, l.info.Rank = m, rank, rank
	}
	return m
}

// Start accepts dials, and returns when the dials to this rank's two neighbours have
// succeeded or failed. See inquiry.go for what those links are for.
func (m *Mesh) Start(ctx context.Context) error {
	for _, route := range m.Routes {
		m.workers.Go(func() { m.accept(route) })
	}
	return m.await(ctx, func() bool {
		return !slices.ContainsFunc(m.keepNeighbours(), func(l *Link) bool { return l.cancelDial != nil })
	})
}

// await calls step inside the monitor, at once and after each change, until it reports true.
func (m *Mesh) await(ctx context.Context, step func() (over bool)) error {
	for {
		var changed <-chan struct{}
		m.Poller.Do(func() {
			if over := step(); !over {
				changed = m.changed
			}
		})
		if changed == nil {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// noteChange wakes the goroutines that wait for a dial, or for news of a rank's end. Each of them
// read the channel inside the monitor as it looked at the state, so it misses no later change.
func (m *Mesh) noteChange() {
	close(m.changed)
	m.changed = make(chan struct{})
}

// Log records an event that concerns the peer, under the parameter verbose.
func (l *Link) Log(event, key, value string) {
	if l.mesh.Verbose {
		slog.Info("gomca: "+event, "rank", l.mesh.Rank, "peer", l.rank, key, value)
	}
}
