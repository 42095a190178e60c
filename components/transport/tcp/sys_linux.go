package tcp

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// transferAll is readv or writev. The socket never blocks, so the call need not
// involve the scheduler.
func transferAll(trap uintptr, fd int, parts [3][]byte) (int, error) {
	var vectors [3]unix.Iovec
	for i, part := range parts {
		vectors[i].Base = unsafe.SliceData(part)
		vectors[i].SetLen(len(part))
	}
	n, _, errno := unix.RawSyscall(trap, uintptr(fd), uintptr(unsafe.Pointer(&vectors)), uintptr(len(vectors)))
	return outcome(n, errno)
}

// transferOne is recvfrom or sendto, which skip the file layer.
func transferOne(trap uintptr, fd int, b []byte, flags uintptr) (int, error) {
	n, _, errno := unix.RawSyscall6(trap, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(b))), uintptr(len(b)), flags, 0, 0)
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
		return transferOne(unix.SYS_RECVFROM, fd, b, 0)
	}
	return transferAll(unix.SYS_READV, fd, [3][]byte{a, b})
}

func peek(fd int, b []byte) (int, error) { return transferOne(unix.SYS_RECVFROM, fd, b, unix.MSG_PEEK) }

// discard drops bytes that are known to be there.
func discard(fd, n int) {
	_, _, _ = unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(fd), 0, uintptr(n), unix.MSG_TRUNC, 0, 0)
}

func writeAll(fd int, a, b, c []byte) (int, error) {
	if len(b) == 0 {
		return transferOne(unix.SYS_SENDTO, fd, a, 0)
	}
	return transferAll(unix.SYS_WRITEV, fd, [3][]byte{a, b, c})
}

// unacknowledged returns the bytes that the peer's host may not have yet.
func unacknowledged(fd int) int {
	n, _ := unix.IoctlGetUint32(fd, unix.SIOCOUTQ)
	return int(n)
}

// tune lets the sending socket wait for a stopped peer for ever, and has the receiving
// one delay its acknowledgements, as it would if answers could carry them.
func tune(in, out int) {
	_ = unix.SetsockoptInt(out, unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, 0) // an emulator may lack both
	_ = unix.SetsockoptInt(in, unix.IPPROTO_TCP, unix.TCP_QUICKACK, 0)
}
