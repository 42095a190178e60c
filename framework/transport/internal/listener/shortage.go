package listener

import (
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/internal/rlimit"
	"github.com/gomca/gomca/framework/internal/secret"
	"github.com/gomca/gomca/framework/internal/spare"
)

// NoDescriptors is what a listener that is out of descriptors tells a dialer.
var NoDescriptors = secret.Refusal(Protocol, "it is out of file descriptors (raise its RLIMIT_NOFILE, ulimit -n)")

// dialerTimeout is how many milliseconds refuseDialers waits for a dialer, before it looks again
// whether the shortage has passed or the listener has closed.
const dialerTimeout = 50

// refuseDialers handles a failure to accept for want of descriptors. For as long as that lasts, it tells
// each dialer so, which would otherwise wait in the backlog. It returns only then, since an accept takes
// a descriptor's number even if nobody is there, and that could be the one that another listener has
// just freed. It reports false if it has left a dialer waiting.
func refuseDialers(socket syscall.RawConn, cause error) (handled bool) {
	if !rlimit.OutOfDescriptors(cause) {
		return false
	}
	for over := false; !over; {
		var refusal error
		closed := socket.Control(func(fd uintptr) {
			waiting, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, dialerTimeout)
			over = spare.Surplus()
			if waiting > 0 && !over {
				refusal = refuseDialer(int(fd))
			}
		})
		if closed != nil || refusal != nil {
			return false
		}
	}
	return true
}

// refuseDialer refuses the first dialer in the backlog. Its socket stays as a spare, since if it
// were closed its number would go to whatever the dialer tries next.
func refuseDialer(listener int) error {
	return spare.Exchange(func() (int, error) {
		sock, _, err := unix.Accept(listener)
		if err == nil {
			_, _ = unix.Write(sock, NoDescriptors)
			_ = unix.Shutdown(sock, unix.SHUT_WR)
		}
		return sock, err
	})
}
