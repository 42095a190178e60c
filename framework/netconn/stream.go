package netconn

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/gomca/gomca/framework/internal/lines"
	"github.com/gomca/gomca/framework/shm"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/params"
)

// A stream's frames have a header of one word; the handshake carries the version.
const (
	frameData = 1 + iota
	frameEnd  // CloseWrite
)

// lingerTime bounds Close on a transport whose frames take time to leave.
const lingerTime = 10 * time.Second

// A stream is bytes over a transport's frames. Each direction has a lock, held
// for the whole of a Read or Write, so the connection has one sender and one
// receiver. Close wakes both and takes both locks.
type stream struct {
	conn   transport.Conn
	lane   *shm.Lane // with no rings, if the transport has none
	chunk  int
	closed atomic.Bool

	reader  half
	rest    []byte // what is unread of the frame on loan
	readErr error  // final

	writer half
	shut   atomic.Bool // CloseWrite has been called
}

func newStream(conn transport.Conn, set *params.Set) *stream {
	s := &stream{conn: conn, lane: &shm.Lane{}, chunk: conn.Limits().BestChunk()}
	if l, ok := conn.(transport.Laner); ok {
		s.lane = l.Lane()
	}
	s.reader.init(s, transport.Readable, set)
	s.writer.init(s, transport.Writable, set)
	return s
}

func (s *stream) Read(b []byte) (int, error) {
	h := &s.reader
	h.mu.Lock()
	defer h.leave()
	for {
		if err := h.check(); err != nil || len(b) == 0 {
			return 0, err
		}
		if n := s.drain(b); n > 0 {
			h.moved(n)
			return n, nil
		}
		if s.readErr != nil {
			return 0, s.readErr
		}
		h.wait()
	}
}

// drain fills b with what has arrived.
func (s *stream) drain(b []byte) (n int) {
	// The bound on frames is for a peer that sends empty ones without end.
	for frames := 0; n < len(b) && s.readErr == nil && frames < 1024; frames++ {
		if len(s.rest) == 0 {
			if in := s.lane.In; in != nil {
				if !in.Ready() && (n > 0 || !s.lane.Bell.Gone()) {
					if n == 0 {
						in.Tidy()
					}
					break
				}
				if size, _ := s.lane.Receive(frameData, b[n:]); size >= 0 {
					n += size
					continue
				}
			}
			if !s.borrow() {
				break
			}
		}
		size := lines.Read(b[n:], s.rest)
		if n, s.rest = n+size, s.rest[size:]; len(s.rest) == 0 {
			s.conn.Release()
		}
	}
	return n
}

// borrow takes the next frame of data on loan, if there is one.
func (s *stream) borrow() bool {
	h, payload, ok, err := s.conn.Poll()
	switch {
	case errors.Is(err, transport.ErrGone):
		s.readErr = io.EOF
	case err != nil:
		s.readErr = err
	case !ok:
	case h.A == frameData:
		s.rest = payload
		return true
	case h.A == frameEnd:
		s.conn.Release()
		s.readErr = io.EOF
	default:
		s.readErr = fmt.Errorf("the peer sent a frame of kind %d", h.A)
	}
	return false
}

var errBrokenPipe = os.NewSyscallError("write", syscall.EPIPE)

func (s *stream) Write(b []byte) (n int, err error) {
	h := &s.writer
	h.mu.Lock()
	defer h.leave()
	for {
		if err = h.check(); err == nil && s.shut.Load() {
			err = errBrokenPipe
		}
		if err != nil || n == len(b) {
			return n, err
		}
		piece := b[n:min(len(b), n+s.chunk)]
		if !s.lane.Send(transport.Header{A: frameData}, piece) {
			err = s.conn.Send(transport.Header{A: frameData}, piece)
		}
		switch {
		case err == nil:
			h.moved(len(piece))
			if n += len(piece); n == len(b) {
				return n, nil
			}
		case errors.Is(err, transport.ErrFull):
			h.wait()
		case errors.Is(err, transport.ErrGone):
			return n, errBrokenPipe
		default:
			return n, err
		}
	}
}

func (s *stream) CloseWrite() error {
	if s.closed.Load() {
		return net.ErrClosed
	}
	if s.shut.Swap(true) {
		return nil
	}
	h := &s.writer
	h.wake()
	h.mu.Lock()
	defer h.mu.Unlock()
	if s.sendEnd() {
		return nil
	}
	// The end waits for room in the background. Later Writes fail, and must not
	// queue behind it, so it holds the lock only to try.
	go func() {
		for sent := false; !sent; {
			h.mu.Lock()
			sent = s.sendEnd()
			ready := sent || s.conn.Arm(transport.Writable, h.wake)
			h.mu.Unlock()
			if !ready {
				<-h.bell
			}
		}
	}()
	return nil
}

// sendEnd reports whether the end has gone, or need not.
func (s *stream) sendEnd() bool {
	return s.closed.Load() || !errors.Is(s.conn.Send(transport.Header{A: frameEnd}, nil), transport.ErrFull)
}

func (s *stream) Close() error {
	if s.closed.Swap(true) {
		return net.ErrClosed
	}
	for _, h := range [...]*half{&s.reader, &s.writer} {
		h.wake()
		h.mu.Lock()
		defer h.mu.Unlock()
		h.stopTimers()
	}
	ctx, cancel := context.WithTimeout(context.Background(), lingerTime)
	defer cancel()
	err := s.conn.Flush(ctx)
	if errors.Is(err, transport.ErrGone) {
		err = nil
	}
	s.rest = nil
	return errors.Join(err, s.conn.Close())
}

func (s *stream) SetReadDeadline(t time.Time) error { return s.reader.setDeadline(t) }

func (s *stream) SetWriteDeadline(t time.Time) error { return s.writer.setDeadline(t) }
