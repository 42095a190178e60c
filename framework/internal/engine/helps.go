package engine

import (
	"time"

	"github.com/gomca/gomca/framework/internal/lines"
	"github.com/gomca/gomca/framework/internal/wait"
)

// A helpRecord tells when a sender should stop copying short messages straight
// into their receives. That is the fastest way until the receiver reads them.
// Where lines are slow to reclaim, it then takes twice as long as streaming does,
// and the sender can tell only by the clock.
type helpRecord struct {
	slow, fast int // copies in a row; those that were not timed count as fast
	pause      int // messages to stream before the next copy
}

const (
	// slowHelp is in bytes a nanosecond. Lines that the receiver has read take
	// about 6, and lines that it has written about 25.
	slowHelp = 10
	// slowHelps is more than one, since a single copy may meet a page fault.
	slowHelps = 2
	helpPause = 256
	// After this many fast copies, only one in this many is timed.
	helpSample = 8
)

// help copies the next chunk of a send into its receive.
func (p *peer) help(r *request, chunk []byte) error {
	h := &p.helps
	timed := lines.SlowToReclaim && r.attended && r.end < p.pullMin
	if timed && h.fast > helpSample && h.fast%helpSample != 0 {
		timed, h.fast = false, h.fast+1
	}
	if !timed {
		return p.direct.Put(r.remote, r.offset, chunk)
	}
	start := wait.Now()
	err := p.direct.Put(r.remote, r.offset, chunk)
	h.note(len(chunk), wait.Now()-start)
	return err
}

func (h *helpRecord) note(bytes int, took time.Duration) {
	switch {
	case took <= time.Duration(bytes/slowHelp):
		h.slow, h.fast = 0, h.fast+1
	case h.slow+1 < slowHelps:
		h.slow, h.fast = h.slow+1, 0
	default:
		*h = helpRecord{pause: helpPause}
	}
}

// streams reports whether a message is to be streamed, whatever its memory.
func (p *peer) streams(size int) bool {
	return p.direct == nil || size < p.directMin || p.helps.pause > 0 && size < p.pullMin
}

// streamed counts a message towards the end of a pause.
func (p *peer) streamed(size int) {
	if p.helps.pause > 0 && p.directMin <= size && size < p.pullMin {
		p.helps.pause--
	}
}
