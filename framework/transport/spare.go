package transport

import (
	"context"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A spare is a descriptor that a listener holds back, so that when they run out
// there is still one with which to tell a dialer so. It is a socket, since a jail
// may have no file to open. One goroutine uses it.
type spare struct {
	listener syscall.RawConn
	held     *os.File // nil if another goroutine took the descriptor
}

func newSpare(listener syscall.Conn) (*spare, error) {
	raw, err := listener.SyscallConn()
	if err != nil {
		return nil, err
	}
	s := &spare{listener: raw}
	return s, os.NewSyscallError("socket", s.hold(idleSocket))
}

func idleSocket() (int, error) { return unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0) }

// trading keeps a dial from taking a spare's number while that is free. The dial
// could succeed, and then wait for a peer that waits in our backlog for ever.
var trading sync.RWMutex

// dialBesideSpares is DialTCP with a socket that was no listener's spare. A local
// dial needs no such care: it needs more descriptors, and so fails.
func dialBesideSpares(ctx context.Context, dialer net.Dialer, to netip.AddrPort) (*net.TCPConn, error) {
	trading.RLock()
	opened := sync.OnceFunc(trading.RUnlock)
	defer opened()
	dialer.Control = func(string, string, syscall.RawConn) error {
		opened()
		return nil
	}
	return dialer.DialTCP(ctx, "tcp", netip.AddrPort{}, to)
}

// hold trades the descriptor for the one that open makes.
func (s *spare) hold(open func() (int, error)) error {
	trading.Lock()
	defer trading.Unlock()
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	s.close()
	fd, err := open()
	if err == nil {
		unix.CloseOnExec(fd)
		s.held = os.NewFile(uintptr(fd), "spare")
	}
	return err
}

// regain replaces a descriptor that was lost, if there is one to be had.
func (s *spare) regain() {
	if s.held == nil {
		_ = s.hold(idleSocket)
	}
}

// awaitDialer reports whether a dialer is in the backlog, or comes in time.
func (s *spare) awaitDialer(patience time.Duration) bool {
	var ready int
	_ = s.listener.Control(func(fd uintptr) {
		ready, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, int(patience.Milliseconds()))
	})
	return ready > 0
}

// refuse tells the first dialer in the backlog that we have no descriptor for it,
// and reports whether it could. That dialer's socket stays as the spare: closed,
// its number would go to whatever the dialer tries next.
func (s *spare) refuse() (told bool) {
	_ = s.listener.Control(func(listener uintptr) {
		var sock int
		told = s.hold(func() (_ int, err error) {
			sock, _, err = unix.Accept(int(listener))
			return sock, err
		}) == nil
		if told {
			_ = (&greeting{verdict: verdictNoDescriptors}).write(s.held)
			_ = unix.Shutdown(sock, unix.SHUT_WR)
		}
	})
	return told
}

func (s *spare) close() {
	if s.held != nil {
		_ = s.held.Close()
		s.held = nil
	}
}
