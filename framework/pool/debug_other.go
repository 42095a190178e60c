//go:build !linux

package pool

import "golang.org/x/sys/unix"

// discard offers pages to the system and keeps their addresses. If it declines,
// they go back when they leave the quarantine.
func discard(pages []byte) { _ = unix.Madvise(pages, unix.MADV_FREE) }
