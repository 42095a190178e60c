//go:build !linux

package miniring

import (
	"errors"
	"fmt"
)

var errNoRing = fmt.Errorf("%w: io_uring needs Linux", errors.ErrUnsupported)

type queues struct{}

func setup() (*queues, int, error)                                 { return nil, 0, errNoRing }
func (*queues) run(uint8, int, []byte, int64, uint16) (int, error) { return 0, errNoRing }
func (*queues) close() error                                       { return errNoRing }
