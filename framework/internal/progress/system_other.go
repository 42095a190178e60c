//go:build !linux

package progress

import (
	"os"
	"time"
)

func openCounter() (counter *os.File, epoll int) { return nil, -1 }

func readable(int) bool { return true }

func increment(uintptr) {}

// Resumed does nothing here, where every wake-up comes by a system call.
func Resumed() {}

func schedYield() {}

func nap(d time.Duration) { time.Sleep(d) }
