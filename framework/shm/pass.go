package shm

import (
	"errors"
	"fmt"
	"net"

	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/internal/rlimit"
	"github.com/gomca/gomca/framework/internal/unixsock"
)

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
		return fmt.Errorf("shm: pass segments: %w", rlimit.Explain(err))
	}
	return nil
}

// ReceiveSegments fills msg and returns the n segments attached to it. If only
// the segments are at fault, msg is whole and refusal says what is wrong with
// them; err is a failure of the socket.
func ReceiveSegments(sock *net.UnixConn, msg []byte, n int) (segments []*Segment, refusal, err error) {
	passed, refusal, err := unixsock.ReadWithDescriptors(sock, msg)
	if err != nil {
		return nil, nil, err
	}
	segments, refusal = adopt(passed, n, refusal)
	return segments, refusal, nil
}

// adopt turns exactly n descriptors into segments, or closes them all.
func adopt(fds []int, n int, err error) ([]*Segment, error) {
	if err == nil && len(fds) != n {
		err = fmt.Errorf("shm: the peer sent %d segments, not %d", len(fds), n)
	}
	if err != nil {
		unixsock.CloseAll(fds)
		return nil, err
	}
	segments := make([]*Segment, 0, n)
	for _, fd := range fds {
		s, openErr := OpenSegment(fd)
		err = errors.Join(err, openErr)
		if openErr == nil {
			segments = append(segments, s)
		}
	}
	if err != nil {
		closeSegments(segments)
		return nil, err
	}
	return segments, nil
}

func closeSegments(segments []*Segment) {
	for _, s := range segments {
		_ = s.Close()
	}
}
