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
// Calls, leases, grants and the set of windows are inside the monitor of the rank's poller. Exported
// functions enter that themselves. Copies run outside it, under locks that may also be taken inside:
//
//   - A lease's lock is held while its holder copies a piece.
//   - A window's lock is held while its owner copies a piece.
//
// Nobody enters the monitor while holding either.
package rma

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/gomca/gomca/framework/internal/heap"
	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/progress"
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
	poller   *progress.Poller
	heap     *heap.Heap
	rank     int
	job      uint64 // tells this job's keys from any other's
	peers    []peer
	noteCopy func(rank int, r *transport.Region)
	closed   atomic.Bool

	windows    map[uint64]*Window // those that are open, or closed with leases left
	lastWindow uint64
	readOnly   map[int]*ownMapping // by segment of the pool
}

// New returns a table whose handlers must be given to the mesh's links. It tells
// noteCopy how each access moved: through a region, or in frames if that is nil.
func New(mesh *link.Mesh, h *heap.Heap, job uint64, noteCopy func(rank int, r *transport.Region)) *Table {
	t := &Table{
		poller: mesh.Poller, heap: h, rank: mesh.Rank, job: job, peers: make([]peer, len(mesh.Links)), noteCopy: noteCopy,
		windows: map[uint64]*Window{}, readOnly: map[int]*ownMapping{},
	}
	for rank := range t.peers {
		t.peers[rank] = peer{table: t, link: &mesh.Links[rank], calls: map[uint64]*call{}}
	}
	return t
}

// Handler returns the handler for the link to a rank.
func (t *Table) Handler(rank int) link.Handler { return &t.peers[rank] }

// Close fails every call and closes every window. It waits for the peers that are
// copying, until ctx ends.
func (t *Table) Close(ctx context.Context) (err error) {
	t.poller.Do(func() {
		t.closed.Store(true)
		for rank := range t.peers {
			t.peers[rank].endAccesses(link.ErrClosed)
		}
		windows := slices.Collect(maps.Values(t.windows))
		for _, w := range windows {
			w.revoke()
		}
		for i := 0; i < len(windows) && err == nil; i++ {
			err = windows[i].awaitCopies(ctx)
		}
	})
	if err != nil {
		return errors.New("comm: a peer was still copying to or from a window after comm_linger; it may be stopped")
	}
	return nil
}

// Dump returns the number of windows, and describes the pending calls.
func (t *Table) Dump() (windows int, pending []string) {
	t.poller.Do(func() {
		windows = len(t.windows)
		for rank := range t.peers {
			for _, c := range t.peers[rank].calls {
				pending = append(pending, fmt.Sprintf("one-sided call, waiting for the owner: rank %d, window %d, %d bytes",
					rank, c.request.Window, c.request.Length))
			}
		}
	})
	return windows, pending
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
