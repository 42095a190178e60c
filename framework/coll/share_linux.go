package coll

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/shm"
)

// createSegment returns nil if there is no segment to be had.
func createSegment(size int) (*shm.Segment, handle) {
	segment, err := shm.NewSegment("gomca-coll", size)
	if err != nil {
		return nil, handle{}
	}
	var stat unix.Stat_t
	_ = unix.Fstat(segment.Fd(), &stat) // after a failure, nobody would find the file to be the one
	return segment, handle{uint64(os.Getpid()), uint64(segment.Fd()), stat.Dev, stat.Ino}
}

// openSegment opens another process's segment through /proc, or returns nil. In another PID namespace the
// path may lead to anything, so it is first opened in a way that has no effect, and identified.
func openSegment(h handle) *shm.Segment {
	path, err := unix.Open(fmt.Sprintf("/proc/%d/fd/%d", h.pid, h.fd), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer func() { _ = unix.Close(path) }()
	var stat unix.Stat_t
	if err := unix.Fstat(path, &stat); err != nil || stat.Dev != h.device || stat.Ino != h.inode {
		return nil
	}
	fd, err := unix.Open(fmt.Sprintf("/proc/self/fd/%d", path), unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	segment, _ := shm.OpenSegment(fd) // nil after an error
	return segment
}

// hasDescriptors reports whether the process may open n more.
func hasDescriptors(n int) bool {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		return false
	}
	open, err := os.ReadDir("/proc/self/fd")
	return err == nil && uint64(len(open)+n) <= limit.Cur
}
