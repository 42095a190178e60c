//go:build !linux

package shm

import "golang.org/x/sys/unix"

// A receiver reads a non-blocking socket. No segment is ever passed here.
type receiver struct{ data [64]byte }

func (r *receiver) receive(fd int) (data []byte, passed []int, err error) {
	n, err := unix.Read(fd, r.data[:])
	return r.data[:max(n, 0)], nil, err
}

func writeRing(fd uintptr) { _, _ = unix.Write(int(fd), ringByte[:]) }
