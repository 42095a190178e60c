// Package mlock is the default [pool.Registrar]: it keeps pages in RAM with
// mlock(2), and needs no device.
//
// Linux does not count locks: one munlock undoes any number of mlocks of a
// page. So this package counts, in one table for the whole process, and unlocks
// a page only when the last registration of it goes, whichever Registrar or
// pool made it. It cannot see locks that the program takes by other means.
//
// The counts never excuse a call of mlock. An address may have been unmapped
// and mapped again under an old registration, and its new pages are not locked.
//
// Without CAP_IPC_LOCK a process may lock RLIMIT_MEMLOCK bytes. Past that,
// Register fails with [pool.ErrNoResources], so that a pool evicts and retries.
package mlock

import (
	"fmt"
	"os"
	"sync"

	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/registrar"
	"github.com/gomca/gomca/params"
)

func init() {
	registrar.Register(registrar.Component{
		Name:     "mlock",
		Priority: 50,
		Help:     "keeps pages in RAM with mlock, and needs no device",
		New:      func(*params.Set) (pool.Registrar, error) { return New(), nil },
	})
}

// process holds the counts of every Registrar. Its lock is held across the
// system calls, so that an unlock cannot overtake another's lock of a page.
var process struct {
	sync.Mutex
	counts counts
}

// A Registrar locks pages in memory. It is safe from any number of goroutines,
// may serve several pools, and needs no closing.
type Registrar struct {
	live map[*span]struct{} // the handles given out; guarded by process
}

var _ pool.Registrar = (*Registrar)(nil)

// New returns a Registrar.
func New() *Registrar { return &Registrar{} }

// Register locks the pages that [addr, addr+length) touches. Locking is the
// same for every kind of access, so read-only memory is accepted. The handle
// is good only for Deregister. A failure leaves nothing newly locked.
func (r *Registrar) Register(addr, length uintptr, _ pool.Access) (handle any, err error) {
	mask := uintptr(os.Getpagesize() - 1)
	s := span{addr &^ mask, (addr + length + mask) &^ mask}
	if length == 0 || addr+length < addr || s.end <= s.start {
		return nil, fmt.Errorf("mlock: %d bytes at %#x: the range is empty or passes the end of memory", length, addr)
	}

	process.Lock()
	defer process.Unlock()
	if err := lock(s, &process.counts); err != nil {
		return nil, fmt.Errorf("mlock: locking %d bytes at %#x: %w", s.size(), s.start, err)
	}
	process.counts.add(s)
	if r.live == nil {
		r.live = make(map[*span]struct{})
	}
	r.live[&s] = struct{}{}
	return &s, nil
}

// Deregister unlocks those pages of a registration that no other one covers.
// Some or all of them may have been unmapped since. A handle that is not a live
// one of r gets [pool.ErrNotRegistered].
func (r *Registrar) Deregister(handle any) error {
	s, _ := handle.(*span)

	process.Lock()
	defer process.Unlock()
	if _, ok := r.live[s]; !ok {
		return fmt.Errorf("mlock: handle %v: %w", handle, pool.ErrNotRegistered)
	}
	delete(r.live, s)
	process.counts.remove(*s)
	if err := unlock(*s, &process.counts); err != nil {
		return fmt.Errorf("mlock: unlocking %d bytes at %#x: %w", s.size(), s.start, err)
	}
	return nil
}
