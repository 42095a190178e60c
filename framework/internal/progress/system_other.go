//go:build !linux

package progress

import "os"

func openCounter() *os.File { return nil }

func increment(uintptr) {}

// Resumed does nothing here, where every wake-up comes by a system call.
func Resumed() {}
