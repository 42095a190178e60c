package launch

import (
	"bytes"
	"errors"
	"io"
	"os"
	"reflect"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// maxLine is how much of an unfinished line a relay holds back.
	maxLine = 64 << 20
	// promptDelay is how long an unfinished line is held back if it is meant to be seen: on a
	// terminal, as a prompt is, or when it redraws itself with a carriage return.
	promptDelay = 200 * time.Millisecond
	// maxPipe is the most that a pipe holds.
	maxPipe = 1 << 20
	// readSize is the least room that a relay offers to a read.
	readSize = 8 << 10
)

// A sink is a destination that relays share. No line in it has bytes from two
// relays: if one has left a line unfinished, another's output starts a new line.
type sink struct {
	terminal bool

	mu   sync.Mutex // guards the rest
	w    io.Writer
	open *relay // whose line is unfinished
	err  error
}

// newSinks returns one sink twice if both writers lead to one place.
func newSinks(stdout, stderr io.Writer) (out, errs *sink) {
	out = newSink(stdout)
	if samePlace(stdout, stderr) {
		return out, out
	}
	return out, newSink(stderr)
}

func newSink(w io.Writer) *sink {
	if w == nil {
		w = io.Discard
	}
	f, isFile := w.(*os.File)
	return &sink{w: Blocking(w), terminal: isFile && isTerminal(f)}
}

// Blocking returns a writer that waits for room, even if another process that shares the file
// makes it non-blocking.
func Blocking(w io.Writer) io.Writer {
	if f, isFile := w.(*os.File); isFile {
		return blockingFile{f}
	}
	return w
}

type blockingFile struct{ file *os.File }

func (f blockingFile) Write(b []byte) (written int, err error) {
	for {
		n, err := f.file.Write(b[written:])
		raw, rawErr := f.file.SyscallConn()
		if written += n; !errors.Is(err, syscall.EAGAIN) || rawErr != nil {
			return written, err
		}
		_ = raw.Control(func(fd uintptr) { _, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}, -1) })
	}
}

func samePlace(a, b io.Writer) bool {
	fileA, okA := a.(*os.File)
	fileB, okB := b.(*os.File)
	if !okA || !okB {
		return a != nil && reflect.ValueOf(a).Comparable() && a == b
	}
	infoA, errA := fileA.Stat()
	infoB, errB := fileB.Stat()
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

var redraw = regexp.MustCompile("\r([^\r\n])")

// write writes text, with r's tag before each line. It reports whether the sink
// still works.
func (s *sink) write(r *relay, text []byte) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(text) == 0 {
		return s.err == nil
	}
	if s.open != r {
		s.endLineLocked()
	}
	if r.tag != "" {
		// A line that is redrawn needs its tag again.
		text = redraw.ReplaceAll(text, []byte("\r"+r.tag+"$1"))
		var tagged []byte
		for line := range bytes.Lines(text) {
			if len(tagged) > 0 || s.open == nil {
				tagged = append(tagged, r.tag...)
			}
			tagged = append(tagged, line...)
		}
		text = tagged
	}
	s.put(text)
	if s.open = r; text[len(text)-1] == '\n' {
		s.open = nil
	}
	return s.err == nil
}

// notice writes a line of the launcher's own.
func (s *sink) notice(line string) { s.write(new(relay), []byte(line)) }

func (s *sink) endLine() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.endLineLocked()
}

func (s *sink) endLineLocked() {
	if s.open != nil {
		s.put([]byte{'\n'})
		s.open = nil
	}
}

func (s *sink) put(b []byte) {
	if s.err == nil {
		_, s.err = s.w.Write(b)
	}
}

// fault returns why output was lost, unless it is that the reader had enough.
func (s *sink) fault() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if errors.Is(s.err, syscall.EPIPE) {
		return nil
	}
	return s.err
}

// A relay copies one stream of one rank to a sink, in whole lines.
type relay struct {
	from    *os.File
	to      *sink
	tag     string
	stopped atomic.Bool
	held    []byte    // an unfinished line
	due     time.Time // when that is written all the same, or zero
}

// run copies until the stream ends or stop is called. If the sink breaks, it
// closes the pipe, so that the rank gets SIGPIPE as it would without a launcher.
func (r *relay) run() {
	defer r.from.Close()
	for {
		_ = r.from.SetReadDeadline(r.due)
		if r.stopped.Load() { // checked after the deadline is set, which may undo stop's
			r.drain()
			r.flush(len(r.held))
			return
		}

		r.held = slices.Grow(r.held, readSize)
		old := len(r.held)
		n, err := r.from.Read(r.held[old:cap(r.held)])
		r.held = r.held[:old+n]

		ready := 0
		switch last := bytes.LastIndexByte(r.held[old:], '\n'); {
		case errors.Is(err, os.ErrDeadlineExceeded):
			if !r.stopped.Load() {
				ready = len(r.held)
			}
		case err != nil:
			r.flush(len(r.held))
			return
		case last >= 0:
			ready = old + last + 1
		case len(r.held) >= maxLine:
			ready = len(r.held)
		}
		fresh := r.held[max(old, ready):]
		seen := len(fresh) > 0 && (r.to.terminal || bytes.IndexByte(fresh, '\r') >= 0)
		if ready > 0 {
			if r.due = (time.Time{}); !r.flush(ready) {
				return
			}
		}
		if seen && r.due.IsZero() {
			r.due = time.Now().Add(promptDelay)
		}
	}
}

// flush writes the first n held bytes, and reports whether the sink still works.
func (r *relay) flush(n int) bool {
	ok := r.to.write(r, r.held[:n])
	if rest := r.held[n:]; cap(r.held) > maxPipe {
		r.held = bytes.Clone(rest)
	} else {
		r.held = append(r.held[:0], rest...)
	}
	return ok
}

// stop makes run return once it has copied what is in the pipe, although a
// process that left the rank's group may hold the other end.
func (r *relay) stop() {
	r.stopped.Store(true)
	_ = r.from.SetReadDeadline(time.Now())
}

// drain takes what is in the pipe, without waiting for more.
func (r *relay) drain() {
	raw, err := r.from.SyscallConn()
	if err != nil {
		return
	}
	_ = raw.Control(func(fd uintptr) {
		buf := make([]byte, readSize)
		for limit := len(r.held) + maxPipe; len(r.held) < limit; {
			n, _ := syscall.Read(int(fd), buf) // the descriptor does not block
			if n <= 0 {
				return
			}
			r.held = append(r.held, buf[:n]...)
		}
	})
}
