package xpmem

import (
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/cache"
)

const devicePath = "/dev/xpmem"

// The module's requests, and the constants in them.
const (
	requestMake    = 'x'<<8 | 1
	requestGet     = 'x'<<8 | 3
	requestRelease = 'x'<<8 | 4
	requestAttach  = 'x'<<8 | 5
	requestDetach  = 'x'<<8 | 6

	permitByMode = 1
	ownerOnly    = 0o600
	readWrite    = 2
)

// checkDevice does not open the device, since closing it again would end our segment.
func checkDevice() error {
	if err := unix.Access(devicePath, unix.R_OK|unix.W_OK); err != nil {
		return fmt.Errorf("%s: %w; it needs the xpmem kernel module, and a device that this user may open", devicePath, err)
	}
	return nil
}

// A kernel is an open descriptor of the real device.
type kernel int

func openDevice() (device, error) {
	fd, err := unix.Open(devicePath, unix.O_RDWR|unix.O_CLOEXEC, 0)
	// The module reports a signal that interrupts its set-up as EFAULT.
	for tries := 0; errors.Is(err, unix.EFAULT) && tries < 1000; tries++ {
		fd, err = unix.Open(devicePath, unix.O_RDWR|unix.O_CLOEXEC, 0)
	}
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", devicePath, err)
	}
	return kernel(fd), nil
}

func ioctl[T any](k kernel, request uintptr, arg *T) error {
	for {
		switch _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(k), request, uintptr(unsafe.Pointer(arg))); errno { //nolint:staticcheck // only Linux has the device
		case 0:
			return nil
		case unix.EINTR:
		default:
			return errno
		}
	}
}

func (k kernel) export() (int64, error) {
	arg := struct {
		start, size uint64
		permitType  int32
		permitValue uint64
		segment     int64
	}{size: ^uint64(0), permitType: permitByMode, permitValue: ownerOnly}
	err := ioctl(k, requestMake, &arg)
	return arg.segment, err
}

func (k kernel) get(segment int64) (int64, error) {
	arg := struct {
		segment           int64
		flags, permitType int32
		permitValue       uint64
		permit            int64
	}{segment: segment, flags: readWrite, permitType: permitByMode}
	err := ioctl(k, requestGet, &arg)
	return arg.permit, err
}

// release fails only for a permit that the owner's death has already ended.
func (k kernel) release(permit int64) { _ = ioctl(k, requestRelease, &permit) }

func (k kernel) attach(permit int64, r cache.Range) ([]byte, error) {
	arg := struct {
		permit       int64
		offset, size uint64
		at           *byte
		fd, flags    int32
	}{permit: permit, offset: r.Start, size: r.Size(), fd: int32(k)}
	if err := ioctl(k, requestAttach, &arg); err != nil {
		return nil, fmt.Errorf("attach %d bytes: %w", r.Size(), err)
	}
	return unsafe.Slice(arg.at, r.Size()), nil
}

// detach fails only for an attachment that the module has already removed.
func (k kernel) detach(mem []byte) {
	at := address(mem)
	_ = ioctl(k, requestDetach, &at)
}

func (k kernel) close() error { return unix.Close(int(k)) }
