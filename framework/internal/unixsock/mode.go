package unixsock

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// ListenMode is Listen for a socket file with exactly these permissions.
func ListenMode(address string, mode fs.FileMode) (*Listener, error) {
	switch {
	case IsAbstract(address):
		return nil, fmt.Errorf("listen on %q: an abstract name has no permissions; give a path", address)
	case mode != mode.Perm():
		return nil, fmt.Errorf("listen on %q: mode %v has more than permission bits", address, mode)
	}
	l, err := Listen(address)
	if err != nil {
		return nil, err
	}
	if err = os.Chmod(l.path, mode); err == nil {
		err = l.turnAway()
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("listen on %q: %w", address, err), l.Close())
	}
	return l, nil
}

// turnAway closes the connections that got in before the permissions were set.
func (l *Listener) turnAway() error {
	raw, err := l.SyscallConn()
	if err != nil {
		return err
	}
	return raw.Control(func(fd uintptr) {
		syscall.ForkLock.RLock()
		defer syscall.ForkLock.RUnlock()
		for range 1 << 16 { // more than any backlog
			early, _, err := unix.Accept(int(fd))
			if err != nil {
				return
			}
			_ = unix.Close(early)
		}
	})
}
