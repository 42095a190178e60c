package shm

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

func create(name string, size int) (int, error) {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return -1, fmt.Errorf("memfd_create: %w", err)
	}
	if err := unix.Ftruncate(fd, int64(size)); err != nil {
		_ = unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

func addSeals(fd int, readOnly bool) error {
	seals := unix.F_SEAL_SHRINK | unix.F_SEAL_GROW | unix.F_SEAL_SEAL
	if readOnly {
		seals |= unix.F_SEAL_FUTURE_WRITE
	}
	_, err := unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, seals)
	if readOnly && errors.Is(err, unix.EINVAL) {
		return fmt.Errorf("a seal against writing needs Linux 5.1: %w", errors.ErrUnsupported)
	}
	return err
}

// sealedSize returns the size of a memfd that no access within that size can
// fault on. The seal is read first: only then is the size final.
func sealedSize(fd int) (int, error) {
	seals, err := unix.FcntlInt(uintptr(fd), unix.F_GET_SEALS, 0)
	if err != nil {
		return 0, fmt.Errorf("it is not a sealed memfd: %w", err)
	}
	if seals&unix.F_SEAL_SHRINK == 0 {
		return 0, errors.New("it is not sealed against shrinking")
	}
	var fs unix.Statfs_t
	if err := unix.Fstatfs(fd, &fs); err != nil {
		return 0, err
	}
	if fs.Type != unix.TMPFS_MAGIC {
		// A hole in a hugetlb memfd raises SIGBUS when no huge page is free.
		return 0, errors.New("it is not ordinary shared memory")
	}
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return 0, err
	}
	return int(st.Size), nil
}

// punchWorks is set once a hole has been seen to read as zeros. An emulator may
// report success and do nothing, as qemu-user does.
var punchWorks atomic.Bool

var errPunchIgnored = fmt.Errorf("this system ignores MADV_REMOVE: %w", errors.ErrUnsupported)

func punch(pages []byte) error {
	if !punchWorks.Load() {
		if err := tryPunch(); err != nil {
			return err
		}
		punchWorks.Store(true)
	}
	return unix.Madvise(pages, unix.MADV_REMOVE)
}

func tryPunch() error {
	page, err := unix.Mmap(-1, 0, os.Getpagesize(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_SHARED)
	if err != nil {
		return err
	}
	page[0] = 1
	err = unix.Madvise(page, unix.MADV_REMOVE)
	if err == nil && page[0] != 0 {
		err = errPunchIgnored
	}
	return errors.Join(err, unix.Munmap(page))
}
