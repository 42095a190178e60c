package host

import (
	"time"

	"golang.org/x/sys/unix"
)

// ProcessCPU returns the user and system time of this process so far.
func ProcessCPU() (time.Duration, error) {
	var used unix.Timespec
	err := unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &used)
	return time.Duration(used.Nano()), err
}
