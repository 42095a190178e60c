//go:build !linux

package shared

import "golang.org/x/sys/unix"

// machineMemory returns the most bytes that this process could ever touch.
func machineMemory() (int, error) {
	size, err := unix.SysctlUint64("hw.memsize")
	return int(size), err
}
