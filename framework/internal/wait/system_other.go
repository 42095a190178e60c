//go:build !linux

package wait

func yieldThread() {}

// Woken must follow every sleep. It has nothing to do on this system.
func Woken() {}
