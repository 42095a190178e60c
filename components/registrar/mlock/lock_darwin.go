package mlock

import (
	"fmt"
	"syscall"

	"github.com/gomca/gomca/framework/pool"
)

// Darwin counts the locks of a page itself, so each mlock gets its own munlock.

func lock(s span, _ *counts) error {
	switch _, _, errno := syscall.Syscall(syscall.SYS_MLOCK, s.start, s.size(), 0); errno {
	case 0:
		return nil
	case syscall.EAGAIN:
		return fmt.Errorf("%w: RLIMIT_MEMLOCK or vm.user_wire_limit is reached; raise it (%w)", pool.ErrNoResources, errno)
	default:
		return errno
	}
}

func unlock(s span, _ *counts) error {
	// ENOMEM means that the pages have been unmapped, and their locks with them.
	if _, _, errno := syscall.Syscall(syscall.SYS_MUNLOCK, s.start, s.size(), 0); errno != 0 && errno != syscall.ENOMEM {
		return errno
	}
	return nil
}
