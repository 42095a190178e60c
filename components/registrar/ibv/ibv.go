//go:build verbs && linux

package ibv

/*
#cgo LDFLAGS: -libverbs
#include <infiniband/verbs.h>

// The address stays an integer on Go's side, and ibv_reg_mr is a macro.
static struct ibv_mr *reg_mr(struct ibv_pd *pd, uintptr_t addr, size_t length, unsigned access) {
	return ibv_reg_mr(pd, (void *)addr, length, access);
}
*/
import "C"

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"syscall"
	"unsafe"

	"github.com/gomca/gomca/framework/pool"
)

// A Region is the handle of a registration.
type Region struct {
	// LKey names the memory in this process's work requests, and RKey in a peer's.
	LKey, RKey uint32

	mr *C.struct_ibv_mr
}

// A Registrar registers memory in one protection domain. It is safe from any
// number of goroutines.
type Registrar struct {
	mu    sync.Mutex
	pd    *C.struct_ibv_pd // nil once closed
	owned bool
	live  map[*Region]struct{}
}

var _ pool.Registrar = (*Registrar)(nil)

// listDevices lends the library's devices, and their names, to use.
func listDevices(use func(devices []*C.struct_ibv_device, names []string)) {
	var n C.int
	list := C.ibv_get_device_list(&n)
	if list == nil {
		use(nil, nil)
		return
	}
	defer C.ibv_free_device_list(list)
	devices := unsafe.Slice(list, n)
	var names []string
	for _, d := range devices {
		names = append(names, C.GoString(C.ibv_get_device_name(d)))
	}
	use(devices, names)
}

// Devices returns the names of this host's RDMA devices, if it has any.
func Devices() (names []string) {
	listDevices(func(_ []*C.struct_ibv_device, all []string) { names = all })
	return names
}

// Open opens one of the [Devices] and makes a protection domain on it.
func Open(device string) (*Registrar, error) {
	var context *C.struct_ibv_context
	var err error
	listDevices(func(devices []*C.struct_ibv_device, names []string) {
		if i := slices.Index(names, device); i >= 0 {
			context, err = C.ibv_open_device(devices[i])
		} else {
			err = fmt.Errorf("%w; this host has %q", syscall.ENODEV, names)
		}
	})
	if context == nil {
		return nil, fmt.Errorf("ibv: opening device %q: %w", device, err)
	}
	pd, err := C.ibv_alloc_pd(context)
	if pd == nil {
		C.ibv_close_device(context)
		return nil, fmt.Errorf("ibv: making a protection domain on %s: %w", device, err)
	}
	r := New(unsafe.Pointer(pd))
	r.owned = true
	return r, nil
}

// New returns a Registrar for pd, a struct ibv_pd pointer that stays the
// caller's and must outlive it.
func New(pd unsafe.Pointer) *Registrar {
	return &Registrar{pd: (*C.struct_ibv_pd)(pd), live: map[*Region]struct{}{}}
}

// Domain returns the struct ibv_pd pointer, for making queue pairs, or nil after
// Close. Its field context is the device.
func (r *Registrar) Domain() unsafe.Pointer {
	r.mu.Lock()
	defer r.mu.Unlock()
	return unsafe.Pointer(r.pd)
}

// Register pins a range and returns its *[Region].
func (r *Registrar) Register(addr, length uintptr, access pool.Access) (handle any, err error) {
	if length == 0 || addr+length < addr {
		return nil, fmt.Errorf("ibv: %d bytes at %#x: the range is empty or passes the end of memory", length, addr)
	}
	if errForkUnsafe != nil {
		return nil, errForkUnsafe
	}
	var flags C.uint
	if access&pool.Read != 0 {
		flags |= C.IBV_ACCESS_REMOTE_READ
	}
	if access&pool.Write != 0 {
		flags |= C.IBV_ACCESS_LOCAL_WRITE | C.IBV_ACCESS_REMOTE_WRITE
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.pd == nil {
		return nil, fmt.Errorf("ibv: the registrar is closed: %w", pool.ErrClosed)
	}
	mr, err := C.reg_mr(r.pd, C.uintptr_t(addr), C.size_t(length), flags)
	if mr == nil {
		// EPERM is the kernel's answer when RLIMIT_MEMLOCK is 0.
		if errors.Is(err, syscall.ENOMEM) || errors.Is(err, syscall.EAGAIN) || errors.Is(err, syscall.EPERM) {
			err = fmt.Errorf("%w: %w (raise RLIMIT_MEMLOCK, ulimit -l)", pool.ErrNoResources, err)
		}
		return nil, fmt.Errorf("ibv: registering %d bytes at %#x for %v: %w", length, addr, access, err)
	}
	region := &Region{LKey: uint32(mr.lkey), RKey: uint32(mr.rkey), mr: mr}
	r.live[region] = struct{}{}
	return region, nil
}

// Deregister unpins a region. A handle that is not a live one of r gets
// [pool.ErrNotRegistered].
func (r *Registrar) Deregister(handle any) error {
	region, _ := handle.(*Region)
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, ok := r.live[region]; !ok {
		return fmt.Errorf("ibv: handle %v: %w", handle, pool.ErrNotRegistered)
	}
	delete(r.live, region)
	return failure("ibv_dereg_mr", C.ibv_dereg_mr(region.mr))
}

// Close unpins what is left. If [Open] made the domain it closes that too, so
// its queue pairs must be gone. A second Close does nothing.
func (r *Registrar) Close() (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for region := range r.live {
		err = errors.Join(err, failure("ibv_dereg_mr", C.ibv_dereg_mr(region.mr)))
	}
	if r.pd != nil && r.owned {
		context := r.pd.context
		err = errors.Join(err, failure("ibv_dealloc_pd", C.ibv_dealloc_pd(r.pd)))
		C.ibv_close_device(context)
	}
	r.pd, r.live = nil, nil
	return err
}

func failure(call string, code C.int) error {
	if code == 0 {
		return nil
	}
	return fmt.Errorf("ibv: %s: %w", call, syscall.Errno(code))
}
