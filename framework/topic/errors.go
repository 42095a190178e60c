package topic

import (
	"errors"
	"fmt"
	"net"

	"github.com/gomca/gomca/framework/shm"
)

var (
	// ErrClosed is matched by the error of a call on a closed publisher or subscriber.
	ErrClosed = net.ErrClosed
	// ErrFull is matched by the error of a Send or Loan that found no memory: at once if the publisher
	// has a depth, and otherwise when its context ended.
	ErrFull = errors.New("all that WithMemory allows is in use")
	// ErrDisconnected is matched by the error of every Receive after [Info.Disconnect].
	ErrDisconnected = errors.New("the publisher has disconnected this subscriber")

	errLoanEnded    = errors.New("the loan has been published or discarded already")
	errTooManyHolds = fmt.Errorf("a subscriber may hold %d messages; call Release on one first", maxHolds)
)

// wrap names the call and the topic.
func wrap(op, address string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("topic %s: %s: %w", address, op, err)
}

func corrupt(format string, args ...any) error {
	return fmt.Errorf("%w: %s", shm.ErrCorrupt, fmt.Sprintf(format, args...))
}
