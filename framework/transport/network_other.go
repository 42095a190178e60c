//go:build !linux

package transport

import (
	"net"
	"time"
)

// limitSilence leaves unacknowledged data to the system's own limit.
func limitSilence(*net.TCPConn, time.Duration) error { return nil }
