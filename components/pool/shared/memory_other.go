//go:build !linux

package shared

import (
	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/shm"
)

// machineMemory returns the most bytes that this process could ever touch.
func machineMemory() (int, error) {
	size, err := unix.SysctlUint64("hw.memsize")
	return int(size), err
}

func strictOvercommit() bool { return false }

func allocatePages(*shm.Segment, int, int) error { return nil }
