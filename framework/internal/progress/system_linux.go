package progress

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// openCounter returns an eventfd, or nil if there is no descriptor to be had. It also returns
// the epoll descriptor with which Go watches that, or -1 if it is not among the first few.
func openCounter() (counter *os.File, epoll int) {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, -1
	}
	counter = os.NewFile(uintptr(fd), "gomca-progress")
	watched := fmt.Appendf(nil, "\ntfd: %8d ", fd)
	for epoll := range min(fd+2, 64) {
		if info, _ := os.ReadFile("/proc/self/fdinfo/" + strconv.Itoa(epoll)); bytes.Contains(info, watched) {
			return counter, epoll
		}
	}
	return counter, -1
}

// readable reports whether a descriptor is, without telling the scheduler of the system call.
func readable(fd int) bool {
	var noWait unix.Timespec
	poll := unix.PollFd{Fd: int32(fd), Events: unix.POLLIN}
	n, _, _ := unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&poll)), 1, uintptr(unsafe.Pointer(&noWait)), 0, 0, 0)
	return n != 0
}

var one = []byte{1, 0, 0, 0, 0, 0, 0, 0}

// increment raises an event on an eventfd, whether or not it has been read.
func increment(fd uintptr) { _, _ = unix.Write(int(fd), one) }

// Resumed must follow a sleep that may have left the process idle. Go's monitor
// thread, which preempts goroutines, sleeps with an idle process until a system call
// passes through the scheduler. A wake-up by shared memory makes none, so this does.
func Resumed() { _, _, _ = unix.Syscall(unix.SYS_GETPID, 0, 0, 0) }

// schedYield lets the kernel run another thread on this core.
func schedYield() { _, _, _ = syscall.RawSyscall6(unix.SYS_SCHED_YIELD, 0, 0, 0, 0, 0, 0) }

// nap gives up the core for a moment, or until a signal comes. Like schedYield it does not tell Go's
// scheduler, which would wake another thread to take over.
func nap(d time.Duration) {
	_, _, _ = syscall.RawSyscall(unix.SYS_NANOSLEEP, uintptr(unsafe.Pointer(new(unix.NsecToTimespec(int64(d))))), 0, 0)
}
