package progress

import (
	"os"

	"golang.org/x/sys/unix"
)

// openCounter returns an eventfd, or nil if there is no descriptor to be had.
func openCounter() *os.File {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil
	}
	return os.NewFile(uintptr(fd), "gomca-progress")
}

var one = []byte{1, 0, 0, 0, 0, 0, 0, 0}

// increment raises an event on an eventfd, whether or not it has been read.
func increment(fd uintptr) { _, _ = unix.Write(int(fd), one) }

// Resumed must follow a sleep that may have left the process idle. Go's monitor
// thread, which preempts goroutines, sleeps with an idle process until a system call
// passes through the scheduler. A wake-up by shared memory makes none, so this does.
func Resumed() { _, _, _ = unix.Syscall(unix.SYS_GETPID, 0, 0, 0) }
