package listener

import (
	"context"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/internal/rlimit"
	"github.com/gomca/gomca/framework/internal/secret"
)

// A spare is a descriptor that a listener holds back, so that when they run out
// there is still one with which to tell a dialer so. It is a socket, since a jail
// may have no file to open.
type spare struct {
	listener  syscall.RawConn
	held      atomic.Pointer[os.File] // nil if another goroutine took the descriptor; set under swapLock
	regaining atomic.Bool
	closed    bool // guarded by swapLock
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

// swapLock keeps a dial from taking a spare's number while that is free. The dial
// could succeed, and then wait for a peer that waits in our backlog for ever.
var swapLock sync.RWMutex

// DialTCP is [net.Dialer.DialTCP] with a socket that was no listener's spare. A local
// dial needs no such care: it needs more descriptors, and so fails.
func DialTCP(ctx context.Context, dialer net.Dialer, to netip.AddrPort) (*net.TCPConn, error) {
	swapLock.RLock()
	opened := sync.OnceFunc(swapLock.RUnlock)
	defer opened()
	dialer.Control = func(string, string, syscall.RawConn) error {
		opened()
		return nil
	}
	return dialer.DialTCP(ctx, "tcp", netip.AddrPort{}, to)
}

// hold closes the descriptor, and keeps in its place the one that open makes.
func (s *spare) hold(open func() (int, error)) error {
	swapLock.Lock()
	defer swapLock.Unlock()
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	if s.closed {
		return nil
	}
	s.release()
	fd, err := open()
	if err == nil {
		unix.CloseOnExec(fd)
		s.held.Store(os.NewFile(uintptr(fd), "spare"))
	}
	return err
}

// regain replaces a descriptor that was lost. Whoever took it may soon give it back, so if there
// is none it tries again, at growing intervals.
func (s *spare) regain() {
	if s.held.Load() != nil {
		return
	}
	already := s.regaining.Swap(true)
	if !already {
		s.regainWithin(time.Millisecond)
	}
}

func (s *spare) regainWithin(pause time.Duration) {
	var err error
	if s.held.Load() == nil {
		err = s.hold(idleSocket)
	}
	if err == nil {
		s.regaining.Store(false)
	} else {
		time.AfterFunc(pause, func() { s.regainWithin(min(2*pause, time.Second)) })
	}
}

// dialerTimeout is how many milliseconds refuse waits for a dialer.
const dialerTimeout = 50

// refuse handles a failure to accept for want of descriptors: it tells the first dialer
// in the backlog so. That dialer's socket stays as the spare, since if it were closed
// its number would go to whatever the dialer tries next.
func (s *spare) refuse(cause error) (handled bool) {
	if !rlimit.OutOfDescriptors(cause) {
		return false
	}
	_ = s.listener.Control(func(listener uintptr) {
		// Accept fails so even with nobody there, and descriptors may have come free since.
		ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}, dialerTimeout)
		handled = ready <= 0 || descriptorFree()
		if handled {
			return
		}
		handled = s.hold(func() (int, error) {
			sock, _, err := unix.Accept(int(listener))
			if err == nil {
				_, _ = unix.Write(sock, NoDescriptors)
				_ = unix.Shutdown(sock, unix.SHUT_WR)
			}
			return sock, err
		}) == nil
	})
	s.regain()
	return handled
}

// descriptorFree reports whether a socket can be opened without a spare's number.
func descriptorFree() bool {
	swapLock.RLock()
	defer swapLock.RUnlock()
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err := idleSocket()
	return err == nil && unix.Close(fd) == nil
}

// NoDescriptors is what a listener that is out of descriptors tells a dialer.
var NoDescriptors = secret.Refusal(Protocol, "it is out of file descriptors (raise its RLIMIT_NOFILE, ulimit -n)")

func (s *spare) close() {
	swapLock.Lock()
	defer swapLock.Unlock()
	s.closed = true
	s.release()
}

func (s *spare) release() {
	if held := s.held.Swap(nil); held != nil {
		_ = held.Close()
	}
}
