package unixsock

import (
	"errors"

	"golang.org/x/sys/unix"
)

// Ready reports whether a descriptor is ready for some of poll(2)'s events, or has failed.
func Ready(fd int, events int16) bool {
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: events}}, 0)
		if !errors.Is(err, unix.EINTR) {
			return n != 0
		}
	}
}
