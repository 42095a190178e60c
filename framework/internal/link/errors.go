package link

import (
	"errors"
	"fmt"

	"github.com/gomca/gomca/framework/transport"
)

// The errors that messages and one-sided access share. Package comm documents them.
var (
	ErrPeerGone = transport.ErrGone
	ErrClosed   = errors.New("comm: closed")
)

var (
	errNoTransport = errors.New("no transport reaches it: give both ranks one in common with the parameter transport")

	errLeft   = fmt.Errorf("%w: it called Close", ErrPeerGone)
	errUnsure = fmt.Errorf("%w: it has either called Close or died", ErrPeerGone)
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
