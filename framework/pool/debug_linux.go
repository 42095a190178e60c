package pool

import "golang.org/x/sys/unix"

// discard returns pages to the system and keeps their addresses. Each advice
// fits one kind of memory: shared, private, and locked. Pages that take none go
// back when they leave the quarantine.
func discard(pages []byte) {
	for _, advice := range []int{unix.MADV_REMOVE, unix.MADV_DONTNEED, unix.MADV_DONTNEED_LOCKED} {
		if unix.Madvise(pages, advice) == nil {
			return
		}
	}
}
