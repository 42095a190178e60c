package shm

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/internal/unixsock"
)

// A receiver reads a non-blocking socket without allocating.
type receiver struct {
	header  unix.Msghdr
	vector  unix.Iovec
	control [48]byte
	data    [64]byte
}

// receive returns some bytes and the descriptors that came with the last one.
func (r *receiver) receive(fd int) (data []byte, passed []int, err error) {
	r.vector.Base = &r.data[0]
	r.vector.SetLen(len(r.data))
	r.header = unix.Msghdr{Iov: &r.vector, Iovlen: 1, Control: &r.control[0]}
	r.header.SetControllen(len(r.control))
	n, _, errno := unix.RawSyscall(unix.SYS_RECVMSG, uintptr(fd), uintptr(unsafe.Pointer(&r.header)), unix.MSG_CMSG_CLOEXEC|unix.MSG_DONTWAIT)
	if errno != 0 {
		return nil, nil, errno
	}
	passed, err = unixsock.ParseDescriptors(r.control[:r.header.Controllen], int(r.header.Flags))
	return r.data[:n], passed, err
}

// writeRing does not tell Go's scheduler of the system call, which would wake its monitor thread.
func writeRing(fd uintptr) {
	for errno := unix.EINTR; errno == unix.EINTR; {
		_, _, errno = unix.RawSyscall(unix.SYS_WRITE, fd, uintptr(unsafe.Pointer(&ringByte)), 1)
	}
}
