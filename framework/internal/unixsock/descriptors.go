package unixsock

import (
	"fmt"
	"io"
	"net"

	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/internal/rlimit"
)

// maxDescriptors is the most that one message may carry.
const maxDescriptors = 4

// errDropped is how the kernel says that we had no descriptor to spare.
var errDropped = fmt.Errorf("receive a descriptor: %w", rlimit.Explain(unix.EMFILE))

// ReadWithDescriptors fills msg, and returns the descriptors that came with its first
// byte. If some could not be received, dropped says so and msg is still whole.
func ReadWithDescriptors(sock *net.UnixConn, msg []byte) (fds []int, dropped, err error) {
	control := make([]byte, unix.CmsgSpace(4*maxDescriptors))
	n, controlLen, flags, _, err := sock.ReadMsgUnix(msg, control)
	if err != nil {
		return nil, nil, err
	}
	fds, dropped = ParseDescriptors(control[:controlLen], flags)
	if _, err := io.ReadFull(sock, msg[n:]); err != nil {
		CloseAll(fds)
		return nil, nil, err
	}
	return fds, dropped, nil
}

// ParseDescriptors returns the descriptors in a control message. They are open even
// if there is an error.
func ParseDescriptors(control []byte, flags int) (fds []int, err error) {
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

// CloseAll closes descriptors.
func CloseAll(fds []int) {
	for _, fd := range fds {
		_ = unix.Close(fd)
	}
}
