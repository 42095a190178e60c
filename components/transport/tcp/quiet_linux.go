package tcp

import (
	"net"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// Go's network poller watches each of its sockets all the time. So every packet wakes an idle thread,
// even while we are polling the socket ourselves, and where ranks outnumber processors that costs more
// than the packet does. A quiet socket is therefore in an epoll set of our own, which reports it only
// when asked to, and only that set is in Go's poller.

// A quietSocket is a [syscall.Conn] and its RawConn. One goroutine at a time may wait for it.
type quietSocket struct {
	fd    int
	set   *epollSet
	ready chan struct{}

	closing chan struct{}
	mu      sync.RWMutex // read-locked while fd is in use
	closed  bool
}

// An epollSet serves all the quiet sockets of the process, and lasts as long as there are any.
type epollSet struct {
	fd      int
	file    *os.File
	stopped chan struct{}
	sockets map[int32]*quietSocket // by descriptor; guarded by shared
}

var shared struct {
	sync.Mutex
	set *epollSet
}

// leaveNetworkPoller closes a socket and returns a quiet one in its place. If descriptors are short, it
// reports false and leaves the socket as it is.
func leaveNetworkPoller(sock *net.TCPConn) (*quietSocket, bool) {
	s := &quietSocket{ready: make(chan struct{}, 1), closing: make(chan struct{})}
	raw, err := sock.SyscallConn()
	var dupErr error
	if err == nil {
		err = raw.Control(func(fd uintptr) { s.fd, dupErr = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	}
	if err != nil || dupErr != nil {
		return nil, false
	}
	if err := s.join(); err != nil {
		_ = s.Close()
		return nil, false
	}
	_ = sock.Close() // the copy keeps it open
	return s, true
}

func (s *quietSocket) join() error {
	shared.Lock()
	defer shared.Unlock()
	if shared.set == nil {
		fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
		if err != nil {
			return err
		}
		_ = unix.SetNonblock(fd, true) // so that Go's poller takes it
		shared.set = &epollSet{fd, os.NewFile(uintptr(fd), "gomca-tcp"), make(chan struct{}), map[int32]*quietSocket{}}
		go shared.set.serve()
	}
	s.set = shared.set
	s.set.sockets[int32(s.fd)] = s
	return unix.EpollCtl(s.set.fd, unix.EPOLL_CTL_ADD, s.fd, &unix.EpollEvent{Events: unix.EPOLLONESHOT, Fd: int32(s.fd)})
}

// serve passes the set's events on to their sockets, until the set is closed.
func (e *epollSet) serve() {
	defer close(e.stopped)
	raw, _ := e.file.SyscallConn() // it fails only for a nil file
	events := make([]unix.EpollEvent, 64)
	_ = raw.Read(func(fd uintptr) (done bool) {
		for more := true; more; {
			n, err := unix.EpollWait(int(fd), events, 0)
			more = n == len(events) || again(err)
			shared.Lock()
			for _, event := range events[:max(n, 0)] {
				if s := e.sockets[event.Fd]; s != nil && len(s.ready) == 0 {
					s.ready <- struct{}{}
				}
			}
			shared.Unlock()
		}
		return false
	})
}

func (s *quietSocket) SyscallConn() (syscall.RawConn, error) { return s, nil }

func (s *quietSocket) Control(f func(fd uintptr)) error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.closed {
		return net.ErrClosed
	}
	f(uintptr(s.fd))
	return nil
}

func (s *quietSocket) Read(f func(fd uintptr) (done bool)) error { return s.await(unix.EPOLLIN, f) }

func (s *quietSocket) Write(f func(fd uintptr) (done bool)) error { return s.await(unix.EPOLLOUT, f) }

// await calls f until it is done, and waits for an event between the calls.
func (s *quietSocket) await(events uint32, f func(fd uintptr) (done bool)) error {
	for {
		done := false
		err := s.Control(func(fd uintptr) {
			done = f(fd)
			if !done { // this cannot fail for a socket that is in the set
				_ = unix.EpollCtl(s.set.fd, unix.EPOLL_CTL_MOD, s.fd, &unix.EpollEvent{Events: events | unix.EPOLLONESHOT, Fd: int32(s.fd)})
			}
		})
		if done || err != nil {
			return err
		}
		select {
		case <-s.ready:
		case <-s.closing:
		}
	}
}

// Close is called once. It closes the set with its last socket.
func (s *quietSocket) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	close(s.closing)
	if set := s.set; set != nil {
		_ = unix.EpollCtl(set.fd, unix.EPOLL_CTL_DEL, s.fd, nil) // a child may have the socket too, until its exec
		shared.Lock()
		delete(set.sockets, int32(s.fd))
		last := len(set.sockets) == 0
		if last {
			shared.set = nil
		}
		shared.Unlock()
		if last {
			_ = set.file.Close()
			<-set.stopped
		}
	}
	return unix.Close(s.fd)
}
