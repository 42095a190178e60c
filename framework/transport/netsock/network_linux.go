package netsock

import (
	"errors"
	"net"
	"time"

	"golang.org/x/sys/unix"
)

// limitSilence bounds how long sent data may go unacknowledged, which keep-alives
// do not.
func limitSilence(sock *net.TCPConn, timeout time.Duration) error {
	raw, err := sock.SyscallConn()
	if err != nil {
		return err
	}
	controlErr := raw.Control(func(fd uintptr) {
		err = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(timeout.Milliseconds()))
	})
	if errors.Is(err, unix.ENOPROTOOPT) { // an emulator may lack it
		err = nil
	}
	return errors.Join(controlErr, err)
}
