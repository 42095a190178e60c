package netconn

import (
	"errors"
	"net"
	"os"
	"sync"
	"time"
)

// A socket carries a connection for which there is no shared memory. The kernel
// does not wake a writer whose own side is shut down, so CloseWrite does, by a
// deadline that stays in the past.
type socket struct {
	*net.UnixConn

	mu   sync.Mutex // guards shut and the write deadline
	shut bool
}

var longAgo = time.Unix(1, 0)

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
