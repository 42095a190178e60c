package netconn

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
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

	// The reader's.
	unchecked bool  // the peer may be a netconn of version 1
	refusal   error // it is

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
	if s.readDeadline = t; s.interrupted {
		t = longAgo
	}
	return s.UnixConn.SetReadDeadline(t)
}

func (s *socket) Read(b []byte) (n int, err error) {
	if s.unchecked && len(b) > 0 {
		err = s.checkVersion()
	}
	if err = cmp.Or(err, s.refusal); err == nil {
		n, err = s.UnixConn.Read(b)
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.interrupted {
			err = errInterrupted
		}
	}
	return n, err
}

// Version 1 began each connection with a hello of 256 bytes, in one write.
const (
	firstHello     = "GMCN\x01\x01"
	firstHelloSize = 256
)

// checkVersion waits for the first bytes, and refuses a peer if they are such a hello. It answers in
// the same form, so that the peer can name both versions too.
func (s *socket) checkVersion() error {
	first := make([]byte, firstHelloSize)
	var n int
	var peekErr error
	err := s.raw.Read(func(fd uintptr) bool {
		n, _, peekErr = unix.Recvfrom(int(fd), first, unix.MSG_PEEK)
		return !errors.Is(peekErr, unix.EAGAIN)
	})
	if err != nil || peekErr != nil {
		return cmp.Or(err, os.NewSyscallError("read", peekErr))
	}
	if s.unchecked = false; n == firstHelloSize && bytes.HasPrefix(first, []byte(firstHello)) {
		s.refusal = fmt.Errorf("the other end speaks version 1 of netconn and we speak version %d: build both with one gomca", protocol.Version)
		first[len(protocol.Magic)] = protocol.Version
		_ = s.raw.Control(func(fd uintptr) { _, _ = unix.Write(int(fd), first) })
	}
	return nil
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
