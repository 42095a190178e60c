package cma

import (
	"bytes"
	"fmt"
	"os"
	"sync"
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

// yamaScope returns kernel.yama.ptrace_scope, or "" without Yama or a descriptor with which to read it.
func yamaScope() string {
	scope, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope")
	return string(bytes.TrimSpace(scope))
}

// checkSystem reports a scope of Yama under which no peer can admit us. It does not try cma,
// since a filter may kill the process for that.
func checkSystem() error {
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

// tracer counts the open mechanisms that need our one grant to a tracer.
var tracer struct {
	sync.Mutex
	users int
}

// admitTracer lets a process and its descendants use cma on us, where Yama allows it only to our
// ancestors. If it reports true, dismissTracer must follow. If not, peers may have to use frames.
func admitTracer(pid int) bool {
	tracer.Lock()
	defer tracer.Unlock()
	if scope := yamaScope(); scope != "1" && scope != "" {
		return false
	}
	if err := unix.Prctl(unix.PR_SET_PTRACER, uintptr(pid), 0, 0, 0); err != nil { // without Yama it always fails
		return false
	}
	tracer.users++
	return true
}

func dismissTracer() {
	tracer.Lock()
	defer tracer.Unlock()
	tracer.users--
	if tracer.users == 0 {
		_ = unix.Prctl(unix.PR_SET_PTRACER, 0, 0, 0, 0) // clearing cannot fail
	}
}
