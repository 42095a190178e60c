package unixsock

import (
	"crypto/rand"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
)

// HasAbstract reports whether this system has abstract names.
const HasAbstract = true

// shorten returns a short name for an existing path, valid until release.
func shorten(path string) (short string, release func(), err error) {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", nil, os.NewSyscallError("open", err)
	}
	return "/proc/self/fd/" + strconv.Itoa(fd), func() { _ = unix.Close(fd) }, nil
}

// bindLong binds a path that does not fit sun_path.
func bindLong(path, spelling string) (*net.UnixListener, error) {
	dir, base := filepath.Split(path)
	short, release, err := shorten(dir + ".")
	if err != nil {
		return nil, err
	}
	defer release()
	if name := short + "/" + spelling + base; len(name) <= maxAddress {
		return bind(name)
	}

	// The last element alone is too long. Sockets are found by inode, so a
	// second link serves as well as the name that was bound.
	temp := short + "/" + spelling + ".gomca-" + rand.Text()
	ul, err := bind(temp)
	if err != nil {
		return nil, err
	}
	defer func() { _ = unix.Unlink(temp) }()
	if err := unix.Link(temp, path); err != nil {
		_ = ul.Close()
		if errors.Is(err, unix.EEXIST) {
			return nil, unix.EADDRINUSE
		}
		return nil, os.NewSyscallError("link", err)
	}
	return ul, nil
}

func peerCredentials(fd int) (Credentials, error) {
	u, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return Credentials{}, err
	}
	return Credentials{PID: int(u.Pid), UID: int(u.Uid), GID: int(u.Gid)}, nil
}

// Unread returns a number that grows with what a socket has sent and its peer has not read.
func Unread(fd uintptr) int {
	n, _ := unix.IoctlGetInt(int(fd), unix.SIOCOUTQ) // 0 if it is closed
	return n
}
