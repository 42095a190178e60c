package pooltest

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/testsuite/internal/suite"
)

// A device is a registrar that pins nothing but keeps the books. It fails the
// case when a pool breaks the contract of [pool.Registrar].
type device struct {
	t      suite.T
	inside atomic.Int32 // calls under way
	calls  atomic.Int64 // calls begun

	mu       sync.Mutex // guards the rest
	count    int
	bytes    uint64
	capacity int    // registrations that fit, or 0 for any number
	failure  error  // what Register returns, if not nil
	hook     func() // runs inside the next call
}

// A pin is a device's handle.
type pin struct {
	addr, length uintptr
	access       pool.Access
	undone       atomic.Bool
}

func (d *device) Register(addr, length uintptr, access pool.Access) (any, error) {
	defer d.inside.Add(-1)
	d.enter()
	if length == 0 || (addr|length)%uintptr(page) != 0 {
		d.t.Errorf("the registrar was given %d bytes at %#x, which are not whole pages", length, addr)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.failure != nil {
		return nil, d.failure
	}
	if d.capacity != 0 && d.count >= d.capacity {
		return nil, fmt.Errorf("the device's table is full: %w", pool.ErrNoResources)
	}
	d.count++
	d.bytes += uint64(length)
	return &pin{addr: addr, length: length, access: access}, nil
}

func (d *device) Deregister(handle any) error {
	defer d.inside.Add(-1)
	d.enter()
	p, ok := handle.(*pin)
	held := ok && !p.undone.Swap(true)
	if !held {
		d.t.Errorf("the registrar was asked to undo a registration that it does not hold")
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.count--
	d.bytes -= uint64(p.length)
	return nil
}

func (d *device) enter() {
	if inside := d.inside.Add(1); inside > 1 {
		d.t.Errorf("the registrar was called while another call was under way")
	}
	d.calls.Add(1)
	var hook func()
	d.set(func() { hook, d.hook = d.hook, nil })
	if hook != nil {
		hook()
	}
}

// set runs change, which may touch the guarded fields.
func (d *device) set(change func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	change()
}

func (d *device) pinned() (count int, bytes uint64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.count, d.bytes
}

// serves returns an error unless a device could use r to reach buf right now.
func serves(r pool.Registration, buf []byte, access pool.Access) error {
	p, ok := r.Handle().(*pin)
	switch {
	case !ok:
		return fmt.Errorf("the handle is a %T, not what the registrar returned", r.Handle())
	case p.undone.Load():
		return fmt.Errorf("the registration of %#x was unpinned while in use", address(buf))
	case address(buf) < p.addr || address(buf)+uintptr(len(buf)) > p.addr+p.length:
		return fmt.Errorf("%d pinned bytes at %#x do not cover %d at %#x", p.length, p.addr, len(buf), address(buf))
	case p.access&access != access:
		return fmt.Errorf("a registration for %v was returned for %v", p.access, access)
	}
	return nil
}
