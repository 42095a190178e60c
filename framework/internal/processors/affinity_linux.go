package processors

import (
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

func affinity() []byte {
	var set unix.CPUSet
	if err := unix.SchedGetaffinity(os.Getpid(), &set); err != nil { // the host has more processors than a set holds
		return maskOf(runtime.NumCPU(), func(int) bool { return true })
	}
	return maskOf(8*int(unsafe.Sizeof(set)), set.IsSet)
}
