package engine

import (
	"time"

	"github.com/gomca/gomca/framework/internal/lines"
	"github.com/gomca/gomca/framework/internal/wait"
	"github.com/gomca/gomca/framework/transport"
)

// A pushRecord tells when a sender should stop copying short messages straight
// into their receives. That is the fastest way until the receiver reads them. On
// some processors it then takes twice as long as streaming does, and the sender
// can tell only by the clock.
type pushRecord struct {
	slow, fast int // pushes in a row; those that were not timed count as fast
	pause      int // messages to stream before the next push
}

const (
	// slowPush is in bytes a nanosecond. Lines that the receiver has read take
	// about 6, and lines that it has written about 25.
	slowPush = 10
	// slowPushes is more than one, since a single push may meet a page fault.
	slowPushes = 2
	pushPause  = 256
	// After this many fast pushes, only one in this many is timed.
	pushSample = 8
)

// push copies the first chunk of a message that the receiver has left to us.
func (p *peer) push(remote transport.Region, chunk []byte) error {
	h := &p.pushes
	if !lines.SlowToReclaim || h.fast > pushSample && h.fast%pushSample != 0 {
		h.fast++
		return p.direct.Put(remote, 0, chunk)
	}
	start := wait.Now()
	err := p.direct.Put(remote, 0, chunk)
	h.note(len(chunk), wait.Now()-start)
	return err
}

func (h *pushRecord) note(bytes int, took time.Duration) {
	switch {
	case took <= time.Duration(bytes/slowPush):
		h.slow, h.fast = 0, h.fast+1
	case h.slow+1 < slowPushes:
		h.slow, h.fast = h.slow+1, 0
	default:
		*h = pushRecord{pause: pushPause}
	}
}

// streams reports whether a message is to be streamed, whatever its memory.
func (p *peer) streams(size int) bool {
	return p.direct == nil || size < p.directMin || p.pushes.pause > 0 && size < p.pullMin
}

// streamed counts a message towards the end of a pause.
func (p *peer) streamed(size int) {
	if p.pushes.pause > 0 && p.directMin <= size && size < p.pullMin {
		p.pushes.pause--
	}
}
