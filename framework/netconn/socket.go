package netconn

import (
	"errors"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A socket is a Unix socket whose blocked calls can be ended, by deadlines in the past.
type socket struct {
	*net.UnixConn
	raw syscall.RawConn

	mu           sync.Mutex // guards what follows, and the deadlines; no other lock is taken under it
	readDeadline time.Time
	interrupted  bool
	shut         bool
}

var (
	longAgo        = time.Unix(1, 0)
	errInterrupted = errors.New("the read was interrupted")
)

// interrupt makes Read return errInterrupted, until resume.
func (s *socket) interrupt() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.interrupted = true
	_ = s.UnixConn.SetReadDeadline(longAgo) // if it is closed, Read says so
}

// resume undoes interrupt, and puts the program's own deadline back.
func (s *socket) resume() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.interrupted {
		s.interrupted = false
		_ = s.UnixConn.SetReadDeadline(s.readDeadline)
	}
}

func (s *socket) SetReadDeadline(t time.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.readDeadline = t
	if s.interrupted {
		t = longAgo
	}
	return s.UnixConn.SetReadDeadline(t)
}

func (s *socket) Read(b []byte) (int, error) {
	n, err := s.UnixConn.Read(b)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.interrupted {
			err = errInterrupted
		}
	}
	return n, err
}

// readWithoutWaiting returns 0 and nil only if the socket is known to be empty. A peer that has
// closed or died leaves its bytes there, and the kernel reports its end only after them.
func (s *socket) readWithoutWaiting(b []byte) (int, error) {
	var n int
	var readErr error
	err := s.raw.Control(func(fd uintptr) { n, readErr = unix.Read(int(fd), b) })
	switch {
	case err != nil:
		return 0, err
	case errors.Is(readErr, unix.EINTR):
		return s.readWithoutWaiting(b)
	case errors.Is(readErr, unix.EAGAIN), errors.Is(readErr, unix.ECONNRESET):
		return 0, nil
	case readErr != nil:
		return 0, os.NewSyscallError("read", readErr)
	}
	return n, nil
}

func (s *socket) Write(b []byte) (int, error) {
	n, err := s.UnixConn.Write(b)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.shut {
			err = errBrokenPipe
		}
	}
	return n, err
}

// CloseWrite ends a blocked Write, which the kernel does not do.
func (s *socket) CloseWrite() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.UnixConn.CloseWrite(); err != nil {
		return err
	}
	s.shut = true
	return s.UnixConn.SetWriteDeadline(longAgo)
}

func (s *socket) SetWriteDeadline(t time.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.shut {
		t = longAgo
	}
	return s.UnixConn.SetWriteDeadline(t)
}
