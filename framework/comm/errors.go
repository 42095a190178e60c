package comm

import (
	"errors"
	"fmt"

	"github.com/gomca/gomca/framework/internal/engine"
)

// Errors to test for with [errors.Is].
var (
	// ErrPeerGone means that a rank has died or closed. It stays so.
	ErrPeerGone = engine.ErrPeerGone
	// ErrTruncated means that a message was longer than the buffer. The buffer
	// holds what fits, and the Status gives the true size.
	ErrTruncated = engine.ErrTruncated
	// ErrClosed means that [Comm.Close] has been called.
	ErrClosed = engine.ErrClosed
	// ErrAborted means that another rank cancelled a transfer or a collective
	// call that was under way.
	ErrAborted = engine.ErrAborted
)

// A PeerError is a failure that concerns one rank.
type PeerError struct {
	Rank int
	Err  error
}

// Error names the rank and the cause.
func (e *PeerError) Error() string { return fmt.Sprintf("comm: rank %d: %v", e.Rank, e.Err) }

// Unwrap returns the cause.
func (e *PeerError) Unwrap() error { return e.Err }

func blame(rank int, err error) error { return &PeerError{Rank: rank, Err: err} }

func culprit(err error) (rank int, ok bool) {
	if peerErr, ok := errors.AsType[*PeerError](err); ok {
		return peerErr.Rank, true
	}
	return 0, false
}
