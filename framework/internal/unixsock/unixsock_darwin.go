package unixsock

import (
	"fmt"
	"net"

	"golang.org/x/sys/unix"
)

const hasAbstract = false

var errTooLong = fmt.Errorf("%w: a socket path has at most %d bytes on this system", unix.ENAMETOOLONG, maxAddress)

func shorten(string) (short string, release func(), err error) { return "", nil, errTooLong }

func bindLong(string) (*net.UnixListener, error) { return nil, errTooLong }

func peerCredentials(fd int) (Credentials, error) {
	x, err := unix.GetsockoptXucred(fd, unix.SOL_LOCAL, unix.LOCAL_PEERCRED)
	if err != nil {
		return Credentials{}, err
	}
	// The pid is unknown, and stays 0, once the peer has closed.
	pid, _ := unix.GetsockoptInt(fd, unix.SOL_LOCAL, unix.LOCAL_PEERPID)
	return Credentials{PID: pid, UID: int(x.Uid), GID: int(x.Groups[0])}, nil
}
