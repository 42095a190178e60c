// Package rlimit names the resource limit behind an errno that does not name it.
package rlimit

import (
	"errors"
	"syscall"
)

type explained struct {
	error
	remedy string
}

func (e *explained) Error() string { return e.error.Error() + " (raise " + e.remedy + ")" }

func (e *explained) Unwrap() error { return e.error }

// Explain adds the limit to err, if one is behind it and has not been named yet.
func Explain(err error) error {
	if _, named := errors.AsType[*explained](err); named {
		return err
	}
	switch {
	case OutOfDescriptors(err), errors.Is(err, syscall.ETOOMANYREFS):
		return &explained{err, "RLIMIT_NOFILE, ulimit -n"}
	case errors.Is(err, syscall.EFBIG):
		return &explained{err, "RLIMIT_FSIZE, ulimit -f"}
	case errors.Is(err, syscall.ENOMEM):
		return &explained{err, "RLIMIT_AS or vm.max_map_count"}
	}
	return err
}

// OutOfDescriptors reports whether err is for want of a descriptor.
func OutOfDescriptors(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}
