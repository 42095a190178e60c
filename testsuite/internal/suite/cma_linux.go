package suite

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

var cmaByte byte

// TryCMA returns the reason, if any, why this process cannot call process_vm_readv even on itself.
func TryCMA() error {
	local := []unix.Iovec{{Base: new(byte), Len: 1}}
	remote := []unix.RemoteIovec{{Base: uintptr(unsafe.Pointer(&cmaByte)), Len: 1}} //nolint:gosec // the kernel takes an address
	_, err := unix.ProcessVMReadv(os.Getpid(), local, remote, 0)
	return err
}
