//go:build !linux

package netsock

import (
	"net"
	"time"
)

// limitSilence leaves unacknowledged data to the system's own limit.
func limitSilence(*net.TCPConn, time.Duration) error { return nil }
