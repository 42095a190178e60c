package main

import (
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// confine restarts the program on the first core that it may use, so that the runtime and every
// thread know no other. It returns nil if there is only one already.
func confine() error {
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
