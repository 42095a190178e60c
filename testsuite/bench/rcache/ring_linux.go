package main

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// newRing returns the descriptor of an io_uring that serves only to hold fixed buffers.
func newRing() (int, error) {
	var params [15]uint64 // struct io_uring_params, with every default
	fd, _, errno := unix.Syscall(unix.SYS_IO_URING_SETUP, 1, uintptr(unsafe.Pointer(&params)), 0)
	if errno != 0 {
		return -1, errno
	}
	return int(fd), nil
}
