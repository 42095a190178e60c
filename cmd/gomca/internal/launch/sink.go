package launch

import (
	"bytes"
	"errors"
	"io"
	"os"
	"reflect"
	"regexp"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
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
		written += n
		if !errors.Is(err, syscall.EAGAIN) || rawErr != nil {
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
	s.open = r
	if text[len(text)-1] == '\n' {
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

// isTerminal avoids f.Fd, which may change the file's blocking mode.
func isTerminal(f *os.File) (yes bool) {
	if raw, err := f.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { yes = term.IsTerminal(int(fd)) })
	}
	return yes
}
