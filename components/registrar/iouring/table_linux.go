package iouring

import (
	"errors"
	"fmt"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/pool"
)

// Operations and flags of io_uring_register(2).
const (
	opUnregisterBuffers = 1
	opRegisterBuffers2  = 15
	opBuffersUpdate     = 16

	flagSparse = 1
)

// rsrcRegister is the kernel's struct io_uring_rsrc_register.
type rsrcRegister struct {
	count, flags uint32
	_            [3]uint64
}

// rsrcUpdate is the kernel's struct io_uring_rsrc_update2.
type rsrcUpdate struct {
	offset, _ uint32
	iovecs, _ uint64
	count, _  uint32
}

// iovec is struct iovec with an integer for its base, which the collector must
// not follow.
type iovec struct{ base, length uintptr }

// A table is a ring's array of fixed buffers, as the kernel holds it.
type table struct{ fd int }

func newTable(ringFD, slots int) (*table, error) {
	fd, err := unix.FcntlInt(uintptr(ringFD), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("duplicating it: %w", err)
	}
	t := &table{fd}
	arg := rsrcRegister{count: uint32(slots), flags: flagSparse}
	if err = t.call(opRegisterBuffers2, unsafe.Pointer(&arg), unsafe.Sizeof(arg)); err == nil {
		return t, nil
	}
	_ = unix.Close(fd)
	switch {
	case errors.Is(err, unix.EOPNOTSUPP):
		return nil, fmt.Errorf("it is not an io_uring (%w)", err)
	case errors.Is(err, unix.EBUSY):
		return nil, fmt.Errorf("the ring has fixed buffers already; unregister them first (%w)", err)
	case errors.Is(err, unix.EINVAL):
		return nil, fmt.Errorf("%w: sparse tables need Linux 5.19 (%w)", errors.ErrUnsupported, err)
	}
	return nil, err
}

// set replaces what a slot holds. Zeros empty it.
func (t *table) set(index int, addr, length uintptr) error {
	// The kernel gets the iovec's address as an integer, so it must not move.
	vec := &iovec{addr, length}
	var pinner runtime.Pinner
	pinner.Pin(vec)
	defer pinner.Unpin()

	arg := rsrcUpdate{offset: uint32(index), iovecs: uint64(uintptr(unsafe.Pointer(vec))), count: 1}
	err := t.call(opBuffersUpdate, unsafe.Pointer(&arg), unsafe.Sizeof(arg))
	switch {
	case errors.Is(err, unix.ENOMEM):
		return limitError(err)
	case errors.Is(err, unix.EFAULT), errors.Is(err, unix.EOPNOTSUPP):
		return fmt.Errorf("the memory is read-only, unmapped or backed by a file on disk; "+
			"copy the data to a buffer from the pool's Alloc (%w)", err)
	}
	return err
}

func limitError(cause error) error {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) != nil || limit.Cur == unix.RLIM_INFINITY {
		return fmt.Errorf("%w: the system is short of memory (%w)", pool.ErrNoResources, cause)
	}
	return fmt.Errorf("%w: RLIMIT_MEMLOCK is %d bytes, for all of this user's rings; "+
		"raise it with ulimit -l, or grant CAP_IPC_LOCK (%w)", pool.ErrNoResources, limit.Cur, cause)
}

func (t *table) close() error {
	return errors.Join(t.call(opUnregisterBuffers, nil, 0), unix.Close(t.fd))
}

func (t *table) call(op uintptr, arg unsafe.Pointer, size uintptr) error {
	for {
		_, _, errno := unix.Syscall6(unix.SYS_IO_URING_REGISTER, uintptr(t.fd), op, uintptr(arg), size, 0, 0)
		switch errno {
		case 0:
			return nil
		case unix.EINTR:
		case unix.EEXIST:
			return fmt.Errorf("the ring was made with IORING_SETUP_SINGLE_ISSUER, and this is not its thread (%w)", errno)
		default:
			return errno
		}
	}
}
