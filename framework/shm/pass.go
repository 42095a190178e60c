package shm

import (
	"errors"
	"fmt"
	"io"
	"net"

	"golang.org/x/sys/unix"
)

// maxPassed is the number of segments that one message may carry.
const maxPassed = 4

// errDropped is how the kernel says that we had no descriptor to spare.
var errDropped = fmt.Errorf("shm: receive a segment: %w", explain(unix.EMFILE))

// SendSegments writes msg, which is not empty, with up to four segments attached.
func SendSegments(sock *net.UnixConn, msg []byte, segments ...*Segment) error {
	var rights []byte
	if len(segments) > 0 {
		fds := make([]int, len(segments))
		for i, s := range segments {
			fds[i] = s.Fd()
		}
		rights = unix.UnixRights(fds...)
	}
	n, _, err := sock.WriteMsgUnix(msg, rights, nil)
	if err == nil && n < len(msg) {
		_, err = sock.Write(msg[n:])
	}
	if err != nil {
		return fmt.Errorf("shm: pass segments: %w", explain(err))
	}
	return nil
}

// ReceiveSegments fills msg and returns the n segments attached to it. If only
// the segments are at fault, msg is whole and refusal says what is wrong with
// them; err is a failure of the socket.
func ReceiveSegments(sock *net.UnixConn, msg []byte, n int) (segments []*Segment, refusal, err error) {
	control := make([]byte, unix.CmsgSpace(4*maxPassed))
	got, controlLen, flags, _, err := sock.ReadMsgUnix(msg, control)
	if err != nil {
		return nil, nil, err
	}
	passed, refusal := parseRights(control[:controlLen], flags)
	if _, err := io.ReadFull(sock, msg[got:]); err != nil {
		closeAll(passed)
		return nil, nil, err
	}
	segments, refusal = adopt(passed, n, refusal)
	return segments, refusal, nil
}

// parseRights returns the descriptors in a control message. They are open even
// if there is an error.
func parseRights(control []byte, flags int) (fds []int, err error) {
	messages, err := unix.ParseSocketControlMessage(control)
	for i := range messages {
		if rights, err := unix.ParseUnixRights(&messages[i]); err == nil {
			fds = append(fds, rights...)
		}
	}
	if flags&unix.MSG_CTRUNC != 0 {
		err = errDropped
	}
	return fds, err
}

// adopt turns exactly n descriptors into segments, or closes them all.
func adopt(fds []int, n int, err error) ([]*Segment, error) {
	if err == nil && len(fds) != n {
		err = fmt.Errorf("shm: the peer sent %d segments, not %d", len(fds), n)
	}
	if err != nil {
		closeAll(fds)
		return nil, err
	}
	segments := make([]*Segment, 0, n)
	for _, fd := range fds {
		s, openErr := OpenSegment(fd)
		if err = errors.Join(err, openErr); openErr == nil {
			segments = append(segments, s)
		}
	}
	if err != nil {
		for _, s := range segments {
			_ = s.Close()
		}
		return nil, err
	}
	return segments, nil
}

func closeAll(fds []int) {
	for _, fd := range fds {
		_ = unix.Close(fd)
	}
}
