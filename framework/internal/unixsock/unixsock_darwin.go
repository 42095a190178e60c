package unixsock

import (
	"fmt"
	"net"

	"golang.org/x/sys/unix"
)

// HasAbstract reports whether this system has abstract names.
const HasAbstract = false

var errTooLong = fmt.Errorf("%w: a socket path has at most %d bytes on this system", unix.ENAMETOOLONG, maxAddress)

func shorten(string) (short string, release func(), err error) { return "", nil, errTooLong }

// bindLong does without the spelling, which may be all that is too much.
func bindLong(path, _ string) (*net.UnixListener, error) {
	if len(path) > maxAddress {
		return nil, errTooLong
	}
	return bind(path)
}

func peerCredentials(fd int) (Credentials, error) {
	x, err := unix.GetsockoptXucred(fd, unix.SOL_LOCAL, unix.LOCAL_PEERCRED)
	if err != nil {
		return Credentials{}, err
	}
	// The pid is unknown, and stays 0, once the peer has closed.
	pid, _ := unix.GetsockoptInt(fd, unix.SOL_LOCAL, unix.LOCAL_PEERPID)
	return Credentials{PID: pid, UID: int(x.Uid), GID: int(x.Groups[0])}, nil
}

// Unread returns a number that grows with what a socket has sent and its peer has not read.
func Unread(fd uintptr) int {
	n, _ := unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_NWRITE) // 0 if it is closed
	return n
}
