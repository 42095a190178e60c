// Package rma is one-sided access: a rank exposes memory as a [Window], and others
// read, write or map it by its key.
//
// Where the connection can reach the owner's memory, the origin of an access asks for
// a lease on the window and then copies by itself, as often as it likes (lease.go):
//
//	Access ->    <- Result, with a region    (copy, copy, ...)    Release ->
//
// Otherwise the bytes go in frames, which the owner handles whether or not its program
// is waiting (call.go and owner.go):
//
//	Put -> Put -> Access ->    <- Result            Access ->    <- Got <- Got <- Result
//
// Closing a window revokes its leases. A shared word says whether the holder is copying
// through a lease (word.go). If it is not, the lease ends there and then. Otherwise, or if
// there is no word, the owner waits for the Release.
//
// A [View] is a lease that cannot be revoked. It keeps the window's memory out of the
// pool, and the link open, until the view is closed or its process ends.
//
// # Locks
//
// A link's receive lock guards that peer's calls and the leases in both directions. It is
// taken before these, in this order:
//
//   - A lease's lock is held while its holder copies a piece.
//   - A window's lock guards its state, and is held while its owner copies a piece.
//   - The table's lock guards the set of windows.
package rma

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gomca/gomca/framework/internal/heap"
	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/wire"
	"github.com/gomca/gomca/framework/transport"
)

// The errors of one-sided access. Package comm documents them.
var (
	ErrKey      = errors.New("the key names no open window")
	ErrAccess   = errors.New("the window does not allow it")
	ErrNoAttach = errors.New("cannot attach the window")
)

// maxWindows bounds the open windows of a rank, one peer's leases and views, and its pending calls.
const maxWindows = 1 << 20

// A Table is one rank's windows, and its use of other ranks'.
type Table struct {
	mesh     *link.Mesh
	heap     *heap.Heap
	job      uint64 // tells this job's keys from any other's
	peers    []peer
	noteCopy func(rank int, r *transport.Region)
	closed   atomic.Bool // set under mu

	mu         sync.Mutex
	windows    map[uint64]*Window // those that are open, or closed with leases left
	lastWindow uint64
	readOnly   map[int]*ownMapping // by segment of the pool
}

// New returns a table whose handlers must be given to the mesh's links. It tells
// noteCopy how each access moved: through a region, or in frames if that is nil.
func New(mesh *link.Mesh, h *heap.Heap, job uint64, noteCopy func(rank int, r *transport.Region)) *Table {
	t := &Table{
		mesh: mesh, heap: h, job: job, peers: make([]peer, mesh.Size()), noteCopy: noteCopy,
		windows: map[uint64]*Window{}, readOnly: map[int]*ownMapping{},
	}
	for rank := range t.peers {
		t.peers[rank].table, t.peers[rank].link = t, mesh.Link(rank)
	}
	return t
}

// Handler returns the handler for the link to a rank.
func (t *Table) Handler(rank int) link.Handler { return &t.peers[rank] }

func (t *Table) window(id uint64) *Window {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.windows[id]
}

// Close fails every call and closes every window. It waits for the peers that are
// copying, until ctx ends.
func (t *Table) Close(ctx context.Context) error {
	t.mu.Lock()
	t.closed.Store(true)
	windows := slices.Collect(maps.Values(t.windows))
	t.mu.Unlock()
	for rank := range t.peers {
		p := &t.peers[rank]
		p.link.Lock()
		p.endAccesses(link.ErrClosed)
		p.link.Unlock()
	}
	for _, w := range windows {
		w.revoke()
	}
	for _, w := range windows {
		if w.awaitCopies(ctx) != nil {
			return errors.New("comm: a peer was still copying to or from a window after comm_linger; it may be stopped")
		}
	}
	return nil
}

// Dump returns the number of windows, and describes the pending calls.
func (t *Table) Dump() (windows int, pending []string) {
	for rank := range t.peers {
		p := &t.peers[rank]
		p.link.Lock()
		for _, c := range p.calls {
			pending = append(pending, fmt.Sprintf("one-sided call, waiting for the owner: rank %d, window %d, %d bytes",
				rank, c.access.Window, c.access.Length))
		}
		p.link.Unlock()
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.windows), pending
}

// refusal returns the error for an outcome that is not Done.
func refusal(outcome wire.Outcome, owner int) error {
	switch outcome {
	case wire.Unaligned:
		return errUnaligned
	case wire.Full:
		return fmt.Errorf("comm: %d Remotes and views of rank %d's windows are open, which is the limit; close some", maxWindows, owner)
	case wire.Denied:
		return fmt.Errorf("comm: %w: rank %d refuses this access or range", ErrAccess, owner)
	}
	return fmt.Errorf("comm: %w: rank %d has closed the window", ErrKey, owner)
}
