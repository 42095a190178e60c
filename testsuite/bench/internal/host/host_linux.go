package host

import (
	"errors"
	"fmt"
	"net"
	"os"
	"regexp"
	"runtime"
	"strconv"

	"golang.org/x/sys/unix"
)

// Confine restarts the program on the first core that it may use, so that the runtime and every
// thread know no other. It returns nil if there is only one already.
func Confine() error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var cores unix.CPUSet
	if err := unix.SchedGetaffinity(0, &cores); err != nil || cores.Count() == 1 {
		return err
	}
	first := 0
	for !cores.IsSet(first) {
		first++
	}
	cores.Zero()
	cores.Set(first)
	if err := unix.SchedSetaffinity(0, &cores); err != nil {
		return err
	}
	return unix.Exec("/proc/self/exe", os.Args, os.Environ())
}

var sharedPattern = regexp.MustCompile(`(?m)^Pss_Shmem:\s+(\d+) kB$`)

// SharedMemory returns the resident shared memory of the process at the other end of a socket.
// A page counts in equal parts for the processes that map it.
func SharedMemory(peer *net.UnixConn) (bytes int, err error) {
	raw, err := peer.SyscallConn()
	if err != nil {
		return 0, err
	}
	var cred *unix.Ucred
	var credErr error
	err = raw.Control(func(fd uintptr) { cred, credErr = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	if err = errors.Join(err, credErr); err != nil {
		return 0, err
	}
	path := fmt.Sprintf("/proc/%d/smaps_rollup", cred.Pid)
	rollup, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	match := sharedPattern.FindSubmatch(rollup)
	if match == nil {
		return 0, fmt.Errorf("%s has no Pss_Shmem: it needs Linux 5.3", path)
	}
	kib, err := strconv.Atoi(string(match[1]))
	return kib << 10, err
}
