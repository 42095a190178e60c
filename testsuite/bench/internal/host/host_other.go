//go:build !linux

package host

import (
	"errors"
	"net"
	"time"
)

// Confine fails on this system.
func Confine() error { return errors.New("keeping to one core needs Linux") }

// LineTime fails on this system.
func LineTime() (time.Duration, error) { return 0, errors.New("timing a cache line needs Linux") }

// SharedMemory fails on this system.
func SharedMemory(*net.UnixConn) (int, error) {
	return 0, errors.New("measuring shared memory needs Linux")
}
