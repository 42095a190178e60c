package netconn

import (
	"errors"
	"syscall"

	"github.com/gomca/gomca/framework/internal/unixsock"
)

// SyscallConn gives access to the connection's Unix socket, which lasts as long as the connection
// does. Connection pools use it to check an idle connection: a read there fails with EAGAIN until
// the peer closes, and then finds the end of the file.
//
// A program that writes through it, or waits in its Read, keeps the connection on the socket. If the
// connection has moved to shared memory already, those calls fail. So does any Read there while bytes
// wait in shared memory, since the socket would not show them.
func (c *Conn) SyscallConn() (syscall.RawConn, error) { return rawConn{c}, nil }

type rawConn struct{ *Conn }

var errBypass = errors.New("the connection's bytes move through shared memory, so they cannot be read, written or awaited on its descriptor")

// keepOnSocket rules an upgrade out, unless it is too late.
func (c rawConn) keepOnSocket() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pollLocked()
	if c.stream != nil {
		return errBypass
	}
	c.rawUse, c.fallback = true, errRawUse
	return nil
}

// Control closes a connection in shared memory if f has written to the socket, where the peer
// would not look.
func (c rawConn) Control(f func(fd uintptr)) error {
	var bypassed bool
	err := c.sock.raw.Control(func(fd uintptr) {
		if c.out.Load() == nil {
			f(fd)
			return
		}
		before := unixsock.Unread(fd)
		f(fd)
		bypassed = unixsock.Unread(fd) > before
	})
	if bypassed {
		err = errors.Join(errBypass, c.Close())
	}
	return c.wrap("raw-control", err)
}

// hasSharedBytes reports whether the peer's bytes wait in shared memory.
func (c rawConn) hasSharedBytes() bool {
	c.mu.Lock()
	c.pollLocked()
	s, switched := c.stream, c.peerSwitched
	c.mu.Unlock()
	return switched && s.hasUnread()
}

// Read tries f once before it commits the connection to the socket. It looks at shared memory after
// that try, so that if f has found the socket's end, all that the peer ever wrote is there.
func (c rawConn) Read(f func(fd uintptr) (done bool)) error {
	var done bool
	if err := c.Control(func(fd uintptr) { done = f(fd) }); err != nil {
		return err
	}
	if c.hasSharedBytes() {
		return c.wrap("raw-read", errBypass)
	}
	if done {
		return nil
	}
	err := c.keepOnSocket()
	if err == nil {
		c.sock.resume()
		err = c.sock.raw.Read(f)
	}
	return c.wrap("raw-read", err)
}

func (c rawConn) Write(f func(fd uintptr) (done bool)) error {
	err := c.keepOnSocket()
	if err == nil {
		err = c.sock.raw.Write(f)
	}
	return c.wrap("raw-write", err)
}
