//go:build !linux

package shared

import (
	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/shm"
)

// machineMemory returns the most bytes that this process could ever touch. No kernel here is strict.
func machineMemory() (size int, strict bool, err error) {
	bytes, err := unix.SysctlUint64("hw.memsize")
	return int(bytes), false, err
}

func allocatePages(*shm.Segment, int, int) error { return nil }
