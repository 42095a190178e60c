// Package iouring is a [pool.Registrar] that pins memory as the fixed buffers
// of an io_uring, for READ_FIXED, WRITE_FIXED and the like.
//
// The ring is the caller's, from any library that reveals its descriptor. [New]
// gives it an empty table of buffers, and each registration fills one slot. The
// handle is that slot's index, an int, to be put in a request's buf_index. The
// request's address may be anywhere in the registered slice. Hold the
// [pool.Registration] until the request completes.
//
// Importing the package also registers the component "iouring", which takes the ring's
// descriptor from the parameter registrar_iouring_fd.
//
// The kernel (Linux 5.19 or later) sets these limits:
//
//   - A table has at most 16,384 slots, and a buffer at most 1 GiB.
//   - Memory must be writable, whatever access is asked for, and anonymous or
//     shared memory rather than a shared mapping of a file on disk.
//   - Without CAP_IPC_LOCK, buffers count against RLIMIT_MEMLOCK, summed over
//     all of the user's processes, and overlapping ones count twice.
//   - A ring made with IORING_SETUP_SINGLE_ISSUER takes registrations only from
//     its own thread.
//
// A full table and RLIMIT_MEMLOCK both give [pool.ErrNoResources], so that a
// pool evicts and retries.
package iouring

import (
	"errors"
	"fmt"
	"io/fs"
	"sync"

	"github.com/gomca/gomca/framework/pool"
)

const (
	maxSlots  = 1 << 14
	maxLength = 1 << 30
)

// A Registrar owns the table of fixed buffers of one ring. It is safe from any
// number of goroutines.
type Registrar struct {
	mu    sync.Mutex
	table *table // nil once closed
	used  []bool // by index
	// free lists the empty slots, longest empty first, so that a request with
	// an outdated index is likelier to fail than to meet another buffer.
	free []int
}

var _ pool.Registrar = (*Registrar)(nil)

// New registers an empty table of 1 to 16,384 slots on a ring that has none.
// The descriptor stays the caller's. The Registrar keeps a duplicate, so the
// ring lasts at least until [Registrar.Close]. On a system other than Linux the
// error matches [errors.ErrUnsupported].
func New(ringFD, slots int) (*Registrar, error) {
	if slots < 1 || slots > maxSlots {
		return nil, fmt.Errorf("iouring: a table of %d slots: want 1 to %d", slots, maxSlots)
	}
	t, err := newTable(ringFD, slots)
	if err != nil {
		return nil, fmt.Errorf("iouring: making a table of %d slots on descriptor %d: %w", slots, ringFD, err)
	}
	r := &Registrar{table: t, used: make([]bool, slots), free: make([]int, slots)}
	for i := range r.free {
		r.free[i] = i
	}
	return r, nil
}

// Register pins a range in an empty slot, and returns the slot's index as an
// int. A failure pins nothing. After Close the error matches [fs.ErrClosed].
func (r *Registrar) Register(addr, length uintptr, _ pool.Access) (handle any, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	index, err := r.fill(addr, length)
	if err != nil {
		return nil, fmt.Errorf("iouring: registering %d bytes at %#x: %w", length, addr, err)
	}
	return index, nil
}

func (r *Registrar) fill(addr, length uintptr) (int, error) {
	switch {
	case r.table == nil:
		return 0, fmt.Errorf("the registrar is closed (%w)", fs.ErrClosed)
	case addr == 0 || length == 0:
		// The kernel would take a null range as an order to empty the slot.
		return 0, errors.New("the range is empty or null")
	case length > maxLength:
		return 0, errors.New("a fixed buffer holds at most 1 GiB; register it in parts")
	case len(r.free) == 0:
		return 0, fmt.Errorf("%w: all %d slots of the buffer table are in use; give iouring.New more",
			pool.ErrNoResources, len(r.used))
	}
	index := r.free[0]
	if err := r.table.set(index, addr, length); err != nil {
		return 0, err
	}
	r.free, r.used[index] = r.free[1:], true
	return index, nil
}

// Deregister empties a slot. Requests that are already running keep its pages
// pinned until they complete. A handle that is not the index of a filled slot
// gets [pool.ErrNotRegistered].
func (r *Registrar) Deregister(handle any) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	index, ok := handle.(int)
	if !ok || index < 0 || index >= len(r.used) || !r.used[index] {
		return fmt.Errorf("iouring: handle %v: %w", handle, pool.ErrNotRegistered)
	}
	// The slot is free even if emptying it fails: filling it replaces what it holds.
	r.free, r.used[index] = append(r.free, index), false
	if r.table == nil {
		return nil
	}
	if err := r.table.set(index, 0, 0); err != nil {
		return fmt.Errorf("iouring: emptying slot %d: %w", index, err)
	}
	return nil
}

// Close unpins every buffer and removes the table; the ring stays usable, and
// can be given another. Close the pool first, since the indexes that it has
// cached now mean nothing. They can still be deregistered. A second Close does
// nothing.
func (r *Registrar) Close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	t := r.table
	if t == nil {
		return nil
	}
	r.table = nil
	if err := t.close(); err != nil {
		return fmt.Errorf("iouring: removing the buffer table: %w", err)
	}
	return nil
}
