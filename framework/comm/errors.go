package comm

import (
	"github.com/gomca/gomca/framework/coll"
	"github.com/gomca/gomca/framework/internal/collective"
	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/p2p"
	"github.com/gomca/gomca/framework/internal/rma"
)

// Errors to test for with [errors.Is].
var (
	// ErrPeerGone means that a rank has died, aborted or closed. It stays so.
	ErrPeerGone = link.ErrPeerGone
	// ErrTruncated means that a message was longer than the buffer. The buffer
	// holds what fits, and the Status gives the true size.
	ErrTruncated = p2p.ErrTruncated
	// ErrClosed means that [Comm.Close] has been called.
	ErrClosed = link.ErrClosed

	// ErrAborted means that another rank gave up the collective call.
	ErrAborted = p2p.ErrAborted
	// ErrBroken means that an earlier collective call failed on some rank, or that a
	// rank has called [Comm.Shrink] or [Comm.Revoke]. The error names the first cause.
	ErrBroken = collective.ErrBroken
	// ErrMismatch means that the ranks of a collective call differ in their arguments,
	// or that one's are invalid. Every rank gets it, no buffer has changed, and later
	// calls work.
	ErrMismatch = coll.ErrMismatch

	// ErrKey means that a key is corrupt, is from another job, or names a window
	// that has been closed.
	ErrKey = rma.ErrKey
	// ErrAccess means that a window lacks the access, or the range, asked for.
	ErrAccess = rma.ErrAccess
	// ErrNoAttach means that a window cannot be mapped here, though Put and Get
	// work on it. The error's text says why.
	ErrNoAttach = rma.ErrNoAttach
)

// A PeerError is a failure that concerns one rank. Its field Rank is that rank, in the
// communicator of the call, and its field Err is the cause.
type PeerError = link.PeerError
