package suite

import (
	"errors"
	"runtime"

	"golang.org/x/sys/unix"
)

// TakeDescriptors opens descriptors until every one is open under limit, which must be the process's
// RLIMIT_NOFILE, and returns them. EMFILE alone does not show that: a number may only be reserved, by
// an accept that is about to find nobody.
func TakeDescriptors(limit int) (taken []int, err error) {
	for {
		switch fd, err := unix.Dup(unix.Stderr); {
		case err == nil:
			taken = append(taken, fd)
		case !errors.Is(err, unix.EMFILE):
			return taken, err
		case allOpen(limit):
			return taken, nil
		default:
			runtime.Gosched()
		}
	}
}

func allOpen(limit int) bool {
	for fd := range limit {
		if _, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err != nil {
			return false
		}
	}
	return true
}
