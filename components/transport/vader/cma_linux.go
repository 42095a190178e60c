package vader

import (
	"bytes"
	"net"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

func vector(buf []byte) unix.Iovec {
	v := unix.Iovec{Base: unsafe.SliceData(buf)}
	v.SetLen(len(buf))
	return v
}

// readProcess reads two ranges of another process in one call, first a and then b.
func readProcess(pid int, a []byte, aAt uint64, b []byte, bAt uint64) (int, error) {
	local := [2]unix.Iovec{vector(a), vector(b)}
	remote := [2]unix.RemoteIovec{{Base: uintptr(aAt), Len: len(a)}, {Base: uintptr(bAt), Len: len(b)}}
	return unix.ProcessVMReadv(pid, local[:], remote[:], 0)
}

func writeProcess(pid int, src []byte, at uint64) (int, error) {
	local := [1]unix.Iovec{vector(src)}
	remote := [1]unix.RemoteIovec{{Base: uintptr(at), Len: len(src)}}
	return unix.ProcessVMWritev(pid, local[:], remote[:], 0)
}

// peerPID returns the peer's pid in our namespace, or 0.
func peerPID(sock *net.UnixConn) (pid int) {
	raw, err := sock.SyscallConn()
	if err != nil {
		return 0
	}
	_ = raw.Control(func(fd uintptr) {
		if cred, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
			pid = int(cred.Pid)
		}
	})
	return pid
}

// admitSiblings lets the other ranks of a launcher use cma on us where Yama
// allows it only to ancestors. Init is never named: everything descends from it.
func admitSiblings() {
	scope, err := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope")
	if parent := os.Getppid(); err == nil && parent > 1 && bytes.HasPrefix(scope, []byte("1")) {
		_ = unix.Prctl(unix.PR_SET_PTRACER, uintptr(parent), 0, 0, 0) // if it fails, peers use frames
	}
}
