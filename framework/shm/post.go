package shm

import (
	"bytes"
	"cmp"
	"fmt"
	"net"

	"golang.org/x/sys/unix"
)

const postByte = 255

// An inbox keeps what the peer has posted. The doorbell's lock guards it.
type inbox struct {
	limit    int
	arrived  chan struct{}
	segments []*Segment
	err      error // why the first segment that is missing was dropped
}

// NewPostingDoorbell is [NewDoorbell] for peers whose segments come and go. They use [Doorbell.Post]
// in place of offers, which last as long as the doorbell. It keeps at most limit segments that have not
// been collected, and drops any more.
func NewPostingDoorbell(sock *net.UnixConn, ours, theirs []byte, limit int) (*Doorbell, error) {
	return startDoorbell(sock, ours, theirs, &inbox{limit: limit, arrived: make(chan struct{}, 1)})
}

// Post passes a segment to the peer, or if s is nil only asks for its attention. The peer hears of it
// whether or not it is armed. Post never blocks, and fails if the socket is full.
func (d *Doorbell) Post(s *Segment) error {
	var rights []byte
	if s != nil {
		rights = unix.UnixRights(s.Fd())
	}
	return d.send(postByte, rights)
}

// Posts returns a channel that delivers a value after one or more posts have arrived. The doorbell
// must be from [NewPostingDoorbell].
func (d *Doorbell) Posts() <-chan struct{} { return d.inbox.arrived }

// Collect returns the segments that the peer has posted since the last call, in order, for the caller
// to close. The error says why a segment was dropped, if one ever was. The doorbell must be from
// [NewPostingDoorbell].
func (d *Doorbell) Collect() ([]*Segment, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	_ = d.raw.Control(func(fd uintptr) { d.drainLocked(int(fd)) }) // the caller may be ahead of the watcher
	segments := d.inbox.segments
	d.inbox.segments = nil
	return segments, d.inbox.err
}

// accept takes the results of one read of the socket.
func (in *inbox) accept(data []byte, passed []int, err error) {
	if len(passed) > 0 || err != nil {
		if len(in.segments) >= in.limit {
			err = fmt.Errorf("shm: the peer has posted more than %d segments", in.limit)
		}
		segments, err := adopt(passed, 1, err)
		in.segments, in.err = append(in.segments, segments...), cmp.Or(in.err, err)
	}
	if bytes.IndexByte(data, postByte) >= 0 {
		select {
		case in.arrived <- struct{}{}:
		default:
		}
	}
}
