package wait

import "golang.org/x/sys/unix"

func yieldThread() { _, _ = unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }

// Woken must follow every sleep. Go's monitor thread, which preempts goroutines,
// sleeps with an idle process until a system call passes through the scheduler.
// A wake-up by shared memory makes none, so this makes one.
func Woken() { _, _, _ = unix.Syscall(unix.SYS_GETPID, 0, 0, 0) }
