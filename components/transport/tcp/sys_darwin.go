package tcp

import (
	"net"

	"golang.org/x/sys/unix"
)

func readTwo(fd int, a, b []byte) (int, error) { return unix.Readv(fd, [][]byte{a, b}) }

func writeAll(fd int, a, b, c []byte) (int, error) { return unix.Writev(fd, [][]byte{a, b, c}) }

func tune(_, _ int) {}

// unacknowledged returns the bytes that the peer's host may not have yet.
func unacknowledged(fd int) int {
	n, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_NWRITE)
	return n
}

// peek takes the bytes here, so discard has nothing to do.
func peek(fd int, b []byte) (int, error) { return readTwo(fd, nil, b) }

func discard(_, _ int) {}

// leaveNetworkPoller leaves the socket where it is.
func leaveNetworkPoller(sock *net.TCPConn) (*net.TCPConn, bool) { return sock, false }
