package vader

import (
	"bytes"
	"fmt"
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
	return call(unix.SYS_PROCESS_VM_READV, pid, local[:], remote[:])
}

func writeProcess(pid int, src []byte, at uint64) (int, error) {
	local := [1]unix.Iovec{vector(src)}
	remote := [1]unix.RemoteIovec{{Base: uintptr(at), Len: len(src)}}
	return call(unix.SYS_PROCESS_VM_WRITEV, pid, local[:], remote[:])
}

// call does not tell the scheduler, as no other copy of a bounded piece does. Otherwise the
// runtime would take our processor away in the middle, and wake a thread for it.
func call(number uintptr, pid int, local []unix.Iovec, remote []unix.RemoteIovec) (int, error) {
	n, _, errno := unix.RawSyscall6(number, uintptr(pid), uintptr(unsafe.Pointer(&local[0])), uintptr(len(local)),
		uintptr(unsafe.Pointer(&remote[0])), uintptr(len(remote)), 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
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

// yamaScope returns kernel.yama.ptrace_scope, or "" without Yama.
func yamaScope() string {
	scope, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope")
	return string(bytes.TrimSpace(scope))
}

// checkYama reports a scope under which no peer can admit us.
func checkYama() error {
	if scope := yamaScope(); scope == "3" || scope == "2" && !hasPtraceCapability() {
		return fmt.Errorf("kernel.yama.ptrace_scope is %s", scope)
	}
	return nil
}

func hasPtraceCapability() bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err == nil && sets[0].Effective&(1<<unix.CAP_SYS_PTRACE) != 0
}

// admitSiblings lets the other ranks of a launcher use cma on us where Yama
// allows it only to ancestors. Init is never named: everything descends from it.
func admitSiblings() {
	if parent := os.Getppid(); parent > 1 && yamaScope() == "1" {
		_ = unix.Prctl(unix.PR_SET_PTRACER, uintptr(parent), 0, 0, 0) // if it fails, peers use frames
	}
}
