package launch

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"sync/atomic"
	"syscall"
	"time"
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
			r.due = time.Time{}
			working := r.flush(ready)
			if !working {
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
