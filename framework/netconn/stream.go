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
	"github.com/gomca/gomca/framework/internal/processors"
	"github.com/gomca/gomca/framework/internal/progress"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/params"
)

// A stream's frames have a header of one word; the handshake carries the version.
const (
	frameData = 1 + iota
	frameEnd  // CloseWrite
	frameReady
	frameSwitch
)

// lingerTime bounds Close on a transport whose frames take time to leave.
const lingerTime = 10 * time.Second

// A stream is bytes over a transport's frames. Each direction has a lock, held
// for the whole of a Read or Write, so the connection has one sender and one
// receiver. Close wakes both and takes both locks.
type stream struct {
	name    string // of the transport
	cost    charge
	conn    transport.Conn
	policy  progress.Policy
	copyOut func(dst, payload []byte) int
	chunk   int
	closed  atomic.Bool

	reader  half
	rest    []byte // what is unread of the frame on loan
	readErr error  // final

	writer half
	shut   atomic.Bool // CloseWrite has been called
}

func newStream(name string, conn transport.Conn, set *params.Set, cost charge) *stream {
	s := &stream{name: name, cost: cost, conn: conn, copyOut: lines.Read, chunk: conn.Limits().BestChunk()}
	if e, ok := transport.As[transport.Extractor](conn); ok {
		s.copyOut = e.Extract
	}
	if t, ok := transport.As[transport.Trimmer](conn); ok {
		t.ShareSender(s.asWriter, false)
	}
	quota, _ := processors.Quota() // at worst this one connection polls for longer
	s.policy = progress.OpenService(set, quota)
	s.reader.init(s, transport.Readable)
	s.writer.init(s, transport.Writable)
	return s
}

// asWriter runs f as the connection's sender. It skips f during a Write, which may block for long.
func (s *stream) asWriter(f func()) {
	idle := s.writer.mu.TryLock()
	if !idle {
		return
	}
	defer s.writer.mu.Unlock()
	f()
}

// Read returns as soon as it has any bytes. The stream's end is reported only once they are all read.
func (s *stream) Read(b []byte) (int, error) {
	h := &s.reader
	h.enter()
	defer h.mu.Unlock()
	for {
		if err := h.check(); err != nil || len(b) == 0 {
			return 0, err
		}
		n := s.drain(b)
		if n > 0 {
			return n, nil
		}
		if s.readErr != nil {
			return 0, s.readErr
		}
		h.wait()
	}
}

// drain fills b with what has arrived, from as many frames as it takes, and never waits. A frame
// that does not fit stays on loan, with its unread part in rest. The transport's own copy may spoil
// a payload, so it is used only for a frame that is taken whole.
func (s *stream) drain(b []byte) (n int) {
	// The bound on frames is for a peer that sends empty ones without end.
	for frames := 0; n < len(b) && s.readErr == nil && frames < 1024; frames++ {
		copyOut := lines.Read
		if len(s.rest) == 0 {
			borrowed := s.borrow()
			if !borrowed {
				break
			}
			if len(s.rest) <= len(b)-n {
				copyOut = s.copyOut
			}
		}
		size := copyOut(b[n:], s.rest)
		n, s.rest = n+size, s.rest[size:]
		if len(s.rest) == 0 {
			s.conn.Release()
		}
	}
	return n
}

// hasUnread reports whether bytes have arrived that no Read is taking.
func (s *stream) hasUnread() bool {
	idle := s.reader.mu.TryLock()
	if !idle {
		return false
	}
	defer s.reader.mu.Unlock()
	if len(s.rest) == 0 && s.readErr == nil && !s.closed.Load() {
		borrowed := s.borrow()
		if borrowed && len(s.rest) == 0 {
			s.conn.Release()
		}
	}
	return len(s.rest) > 0
}

// borrow takes the next frame of data on loan, if there is one.
func (s *stream) borrow() bool {
	h, payload, ok, err := s.conn.Poll()
	switch {
	case !ok && err == nil:
	case err != nil:
		s.readErr = err
		if errors.Is(err, transport.ErrGone) {
			s.readErr = io.EOF
		}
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

// Write sends b in frames of at most a chunk, and waits for room for each. After an error, n counts the
// bytes that the peer can still read.
func (s *stream) Write(b []byte) (n int, err error) {
	h := &s.writer
	h.enter()
	defer h.mu.Unlock()
	for {
		err = h.check()
		if err == nil && s.shut.Load() {
			err = errBrokenPipe
		}
		if err != nil || n == len(b) {
			return n, err
		}
		piece := b[n:min(len(b), n+s.chunk)]
		err = s.conn.Send(transport.Header{A: frameData}, piece)
		switch {
		case err == nil:
			h.polling, n = progress.Wait{}, n+len(piece)
			if n == len(b) {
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

// CloseWrite sends frameEnd after what has been written. It first wakes a blocked Write, which then
// fails and gives up the lock. It never waits for the peer to make room.
func (s *stream) CloseWrite() error {
	if s.closed.Load() {
		return net.ErrClosed
	}
	again := s.shut.Swap(true)
	if again {
		return nil
	}
	h := &s.writer
	h.wake()
	h.mu.Lock()
	defer h.mu.Unlock()
	sent := s.sendEnd()
	if sent {
		return nil
	}
	// The end waits for room in the background. Later Writes fail, and must not
	// queue behind it, so it holds the lock only to try.
	go func() {
		for !sent {
			h.mu.Lock()
			sent = s.sendEnd()
			ready := sent
			if !sent {
				ready = s.conn.Arm(transport.Writable, h.wake)
			}
			h.mu.Unlock()
			if !ready {
				<-h.woken
			}
		}
	}()
	return nil
}

// sendEnd reports whether the end has gone, or need not.
func (s *stream) sendEnd() bool {
	if s.closed.Load() {
		return true
	}
	err := s.conn.Send(transport.Header{A: frameEnd}, nil)
	return !errors.Is(err, transport.ErrFull)
}

// Close ends the blocked calls and takes both directions' locks, so nobody else uses the connection.
// It then waits up to lingerTime for the frames that have yet to leave, and frees everything.
func (s *stream) Close() error {
	again := s.closed.Swap(true)
	if again {
		return net.ErrClosed
	}
	for _, h := range [...]*half{&s.reader, &s.writer} {
		h.wake()
		h.mu.Lock()
		defer h.mu.Unlock()
	}
	ctx, cancel := context.WithTimeout(context.Background(), lingerTime)
	defer cancel()
	err := s.conn.Flush(ctx)
	if errors.Is(err, transport.ErrGone) {
		err = nil
	}
	s.rest = nil
	s.policy.Close()
	defer s.cost.release()
	return errors.Join(err, s.conn.Close())
}

// sendControl sends frameReady or frameSwitch. They come before any data, so it never waits for room.
func (s *stream) sendControl(kind uint64) error {
	s.writer.mu.Lock()
	defer s.writer.mu.Unlock()
	return s.conn.Send(transport.Header{A: kind}, nil)
}
