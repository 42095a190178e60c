//go:build !linux

package pooltest

// Only Linux is asked what has become of pages.

func (span) resident() int { return 0 }
func (span) givenUp() bool { return false }
