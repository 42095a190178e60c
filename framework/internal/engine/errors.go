package engine

import (
	"errors"
	"fmt"

	"github.com/gomca/gomca/framework/transport"
)

// The errors that comm exports.
var (
	ErrPeerGone  = transport.ErrGone
	ErrTruncated = errors.New("the message is longer than the buffer")
	ErrClosed    = errors.New("comm: closed")
	ErrKey       = errors.New("the key names no open window")
	ErrAccess    = errors.New("the window does not allow it")
	ErrNoAttach  = errors.New("cannot attach the window")
	ErrAborted   = errors.New("the other side gave up the transfer")
)

var (
	errLeft       = fmt.Errorf("%w: it called Close", ErrPeerGone)
	errAllGone    = fmt.Errorf("%w, as is every other rank", ErrPeerGone)
	errWaited     = errors.New("comm: Wait was already called on this request")
	errNotRequest = errors.New("comm: Wait on a Request that did not come from Isend or Irecv")
)

func truncated(size, room int) error {
	return fmt.Errorf("comm: %w: %d bytes were sent and %d fit; Probe gives the size", ErrTruncated, size, room)
}

// violation is the error for a frame that no honest peer sends.
func violation(format string, args ...any) error {
	return fmt.Errorf("it broke the protocol: "+format, args...)
}

func (e *Engine) blame(p *peer, err error) error { return e.config.Blame(p.rank, err) }
