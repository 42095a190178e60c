package unixsock

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

func (c ListenConfig) listenWithMode(address string) (*Listener, error) {
	switch {
	case c.Mode == nil:
		return c.listen(address)
	case IsAbstract(address):
		return nil, errors.New("an abstract name has no permissions; give a path")
	case *c.Mode != c.Mode.Perm():
		return nil, fmt.Errorf("mode %v has more than permission bits", *c.Mode)
	}
	l, err := c.listen(address)
	if err != nil {
		return nil, err
	}
	if err = os.Chmod(l.path, *c.Mode); err == nil {
		err = l.turnAway()
	}
	if err != nil {
		return nil, errors.Join(err, l.Close())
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
