package childtest

import (
	"errors"

	"golang.org/x/sys/unix"
)

// ExhaustDescriptors lowers this process's RLIMIT_NOFILE, and takes every descriptor that it
// still allows. Restore raises the limit again.
func ExhaustDescriptors() (taken []int, restore func() error, err error) {
	var before unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &before); err != nil {
		return nil, nil, err
	}
	if err := unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 64, Max: before.Max}); err != nil {
		return nil, nil, err
	}
	for {
		fd, err := unix.Dup(2)
		if errors.Is(err, unix.EMFILE) {
			return taken, func() error { return unix.Setrlimit(unix.RLIMIT_NOFILE, &before) }, nil
		}
		if err != nil {
			return nil, nil, err
		}
		taken = append(taken, fd)
	}
}
