//go:build !race

package raceedge

// Release does nothing without the race detector.
func Release() {}

// Acquire does nothing without the race detector.
func Acquire() {}

// Fence does nothing without the race detector.
func Fence() {}
