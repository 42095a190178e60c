package mlock

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/pool"
)

const (
	// mlockOnFault makes mlock2 mark a range without bringing its pages in.
	mlockOnFault = 1
	// fewPages is how many munlock calls cost about as much as reading the
	// process's list of mappings.
	fewPages = 256
)

// call makes a system call on a range. Addresses stay integers throughout,
// because the memory may be gone.
func call(trap uintptr, s span, flags uintptr) error {
	if _, _, errno := unix.Syscall(trap, s.start, s.size(), flags); errno != 0 {
		return errno
	}
	return nil
}

// lock locks all of s, or nothing beyond what held covers.
func lock(s span, held *counts) error {
	err := call(unix.SYS_MLOCK, s, 0)
	if err == nil {
		return nil
	}
	err = explain(s, err)
	// A failed mlock may have marked everything up to the first hole, which is
	// also where munlock stops.
	for _, gap := range held.gaps(s) {
		_ = call(unix.SYS_MUNLOCK, gap, 0)
	}
	return err
}

// explain tells apart the causes of a failure, most of which share ENOMEM, so
// that a pool evicts only when that can help. It may leave s marked as locked.
func explain(s span, err error) error {
	switch {
	case errors.Is(err, unix.EAGAIN):
		return fmt.Errorf("%w: the system is short of memory (%w)", pool.ErrNoResources, err)
	case errors.Is(err, unix.EPERM):
		return limitError(err)
	case !errors.Is(err, unix.ENOMEM):
		return err
	case errors.Is(call(unix.SYS_MSYNC, s, unix.MS_ASYNC), unix.ENOMEM):
		return fmt.Errorf("part of the range is not mapped (%w)", err)
	case call(unix.SYS_MLOCK2, s, mlockOnFault) == nil:
		// The limits allow the lock, so it was the pages that could not be had.
		return fmt.Errorf("part of the range is inaccessible, or past the end of its file (%w)", err)
	}
	return limitError(err)
}

func limitError(cause error) error {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) != nil || limit.Cur == unix.RLIM_INFINITY {
		return fmt.Errorf("%w: too many mappings; raise vm.max_map_count (%w)", pool.ErrNoResources, cause)
	}
	return fmt.Errorf("%w: RLIMIT_MEMLOCK is %d bytes; raise it with ulimit -l, or grant CAP_IPC_LOCK (%w)",
		pool.ErrNoResources, limit.Cur, cause)
}

// unlock unlocks the parts of s that held does not cover.
func unlock(s span, held *counts) error {
	var errs []error
	for _, gap := range held.gaps(s) {
		err := call(unix.SYS_MUNLOCK, gap, 0)
		if errors.Is(err, unix.ENOMEM) {
			err = unlockAroundHoles(gap)
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// unlockAroundHoles unlocks what is still mapped of s. One munlock will not
// do, since it gives up at the first hole.
func unlockAroundHoles(s span) error {
	page := uintptr(os.Getpagesize())
	if s.size() > fewPages*page {
		if parts, err := mappedParts(s); err == nil {
			for _, part := range parts {
				err = errors.Join(err, unlockMapped(part))
			}
			return err
		}
	}
	for addr := s.start; addr < s.end; addr += page {
		if err := unlockMapped(span{addr, addr + page}); err != nil {
			return err
		}
	}
	return nil
}

// unlockMapped unlocks s, and takes its being unmapped for success.
func unlockMapped(s span) error {
	err := call(unix.SYS_MUNLOCK, s, 0)
	if err != nil && call(unix.SYS_MSYNC, s, unix.MS_ASYNC) != nil {
		return nil
	}
	return err
}

// mappedParts returns the intersections of s with the process's mappings.
func mappedParts(s span) ([]span, error) {
	maps, err := os.ReadFile("/proc/self/maps")
	if err != nil {
		return nil, err
	}
	var parts []span
	for line := range strings.Lines(string(maps)) {
		var m span
		if _, err := fmt.Sscanf(line, "%x-%x", &m.start, &m.end); err != nil {
			return nil, err
		}
		if part := (span{max(m.start, s.start), min(m.end, s.end)}); part.start < part.end {
			parts = append(parts, part)
		}
	}
	return parts, nil
}
