//go:build !linux

package iouring

import (
	"errors"
	"fmt"
)

var errNoRing = fmt.Errorf("%w: io_uring needs Linux", errors.ErrUnsupported)

type table struct{}

func newTable(_, _ int) (*table, error)        { return nil, errNoRing }
func (*table) set(int, uintptr, uintptr) error { return errNoRing }
func (*table) close() error                    { return errNoRing }
