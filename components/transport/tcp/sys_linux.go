package tcp

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// transferTwo is readv or writev. The socket never blocks, so the call need not
// involve the scheduler.
func transferTwo(trap uintptr, fd int, a, b []byte) (int, error) {
	vectors := [2]unix.Iovec{{Base: unsafe.SliceData(a)}, {Base: unsafe.SliceData(b)}}
	vectors[0].SetLen(len(a))
	vectors[1].SetLen(len(b))
	n, _, errno := unix.RawSyscall(trap, uintptr(fd), uintptr(unsafe.Pointer(&vectors)), 2)
	return outcome(n, errno)
}

// transferOne is recvfrom or sendto, which skip the file layer.
func transferOne(trap uintptr, fd int, b []byte) (int, error) {
	n, _, errno := unix.RawSyscall6(trap, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(b))), uintptr(len(b)), 0, 0, 0)
	return outcome(n, errno)
}

func outcome(n uintptr, errno unix.Errno) (int, error) {
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

func readTwo(fd int, a, b []byte) (int, error) {
	if len(a) == 0 {
		return transferOne(unix.SYS_RECVFROM, fd, b)
	}
	return transferTwo(unix.SYS_READV, fd, a, b)
}

func writeTwo(fd int, a, b []byte) (int, error) {
	if len(b) == 0 {
		return transferOne(unix.SYS_SENDTO, fd, a)
	}
	return transferTwo(unix.SYS_WRITEV, fd, a, b)
}

// unacknowledged returns the bytes that the peer's host may not have yet.
func unacknowledged(fd int) int {
	n, _ := unix.IoctlGetUint32(fd, unix.SIOCOUTQ)
	return int(n)
}
