//go:build !linux

package host

import (
	"errors"
	"net"
)

// Confine fails on this system.
func Confine() error { return errors.New("keeping to one core needs Linux") }

// SharedMemory fails on this system.
func SharedMemory(*net.UnixConn) (int, error) {
	return 0, errors.New("measuring shared memory needs Linux")
}
