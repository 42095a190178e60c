package pooltest

import (
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// givenUp reports whether any of buf's pages, which are whole and have all been
// written, has since been unmapped, replaced or discarded.
func givenUp(buf []byte) bool {
	resident := make([]byte, len(buf)/page)
	_, _, errno := unix.Syscall(unix.SYS_MINCORE, address(buf), uintptr(len(buf)), uintptr(unsafe.Pointer(&resident[0])))
	return errno == unix.ENOMEM || errno == 0 && slices.ContainsFunc(resident, func(b byte) bool { return b&1 == 0 })
}
