package pooltest

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// resident returns how many of a span's pages are mapped and in memory. It is 0 if any is unmapped.
func (s span) resident() (pages int) {
	states := make([]byte, s.pages)
	if _, _, errno := unix.Syscall(unix.SYS_MINCORE, s.start, uintptr(s.pages*page), uintptr(unsafe.Pointer(&states[0]))); errno != 0 {
		return 0
	}
	for _, state := range states {
		pages += int(state & 1)
	}
	return pages
}

// givenUp reports whether any of the pages, which have all been written, has since been
// unmapped, replaced or discarded.
func (s span) givenUp() bool { return s.resident() < s.pages }
