package registrartest

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/registrar"
	"github.com/gomca/gomca/testsuite/internal/suite"
)

var behaviours = []struct {
	name  string
	check func(*fixture)
}{
	{"EveryAccessLeavesTheBytesAlone", everyAccess},
	{"DeregisterUnpins", deregisterUnpins},
	{"OverlappingRegistrationsAreIndependent", func(f *fixture) { r := f.registrar(); f.overlap(r, r) }},
	{"RegistrarsAreIndependent", func(f *fixture) { f.overlap(f.registrar(), f.registrar()) }},
	{"DeregisterMakesRoomAgain", roomAgain},
	{"RunningOutIsErrNoResources", runningOut},
	{"CloseReleasesEverything", closeReleases},
}

var page = os.Getpagesize()

type fixture struct {
	suite.T
	open func() (pool.Registrar, error)
}

// registrar returns one that is closed after the case.
func (f *fixture) registrar() pool.Registrar {
	r, err := f.open()
	suite.Must(f, "open the registrar", err)
	f.Cleanup(func() { suite.Must(f, "Close", registrar.Close(r)) })
	return r
}

// pages returns painted memory that is unmapped after the case.
func (f *fixture) pages(n int) []byte {
	mem, err := unix.Mmap(-1, 0, n*page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	suite.Must(f, "mmap", err)
	f.Cleanup(func() { _ = unix.Munmap(mem) })
	return suite.Paint(mem, 1)
}

func address(mem []byte) uintptr { return uintptr(unsafe.Pointer(&mem[0])) }

func (f *fixture) register(r pool.Registrar, mem []byte, access pool.Access) (deregister func()) {
	f.Helper()
	handle, err := r.Register(address(mem), uintptr(len(mem)), access)
	suite.Must(f, fmt.Sprintf("Register of %d pages for %v", len(mem)/page, access), err)
	return func() { suite.Must(f, "Deregister", r.Deregister(handle)) }
}

// pinnedPages is the kernel's count for this process, or 0 if it keeps none.
func pinnedPages() int {
	status, _ := os.ReadFile("/proc/self/status")
	bytes := map[string]int{}
	for line := range strings.Lines(string(status)) {
		var name string
		var kib int
		_, _ = fmt.Sscan(line, &name, &kib)
		bytes[name] = kib << 10
	}
	return (bytes["VmLck:"] + max(bytes["VmPin:"], suite.RingBuffers())) / page
}

// needCount skips a case that has registered memory, if the kernel's count has not risen by that.
func (f *fixture) needCount(before int, deregister ...func()) {
	if pinnedPages() > before {
		return
	}
	for _, undo := range deregister {
		undo()
	}
	f.Skipf("the kernel counts no page as locked or pinned after Register, so the registrar may pin nothing")
}

func everyAccess(f *fixture) {
	r, mem := f.registrar(), f.pages(3)
	for _, access := range []pool.Access{pool.Read, pool.Write, pool.ReadWrite} {
		deregister := f.register(r, mem, access)
		suite.Must(f, "registered memory", suite.Painted(suite.Paint(mem, 1), 1))
		deregister()
		suite.Must(f, "memory after Deregister", suite.Painted(mem, 1))
	}
}

func deregisterUnpins(f *fixture) {
	r, before := f.registrar(), pinnedPages()
	deregister := f.register(r, f.pages(8), pool.ReadWrite)
	f.needCount(before, deregister)
	if n := pinnedPages() - before; n < 8 {
		f.Fatalf("Register of 8 pages pinned only %d", n)
	}
	deregister()
	if n := pinnedPages() - before; n > 0 {
		f.Fatalf("%d pages are still pinned after Deregister", n)
	}
}

func (f *fixture) overlap(a, b pool.Registrar) {
	mem, before := f.pages(6), pinnedPages()
	first, second := f.register(a, mem[:4*page], pool.ReadWrite), f.register(b, mem[2*page:], pool.ReadWrite)
	f.needCount(before, first, second)
	first()
	if n := pinnedPages() - before; n < 4 {
		f.Fatalf("a registration of 4 pages has only %d pinned, after one that overlapped it was undone", n)
	}
	second()
}

func roomAgain(f *fixture) {
	r, mem := f.registrar(), f.pages(1)
	suite.NoLeak(f, "Register and Deregister", 20_000, 256, func() { f.register(r, mem, pool.ReadWrite)() })
}

func runningOut(f *fixture) {
	r, mem := f.registrar(), f.pages(1)
	var handles []any // as the contract has them
	for len(handles) < 20_000 {
		handle, err := r.Register(address(mem), uintptr(page), pool.ReadWrite)
		if errors.Is(err, pool.ErrNoResources) && len(handles) > 0 {
			break
		}
		suite.Must(f, fmt.Sprintf("registration %d failed, but not with ErrNoResources", len(handles)+1), err)
		handles = append(handles, handle)
	}
	for _, handle := range handles {
		suite.Must(f, "Deregister", r.Deregister(handle))
	}
	f.register(r, mem, pool.ReadWrite)()
}

func closeReleases(f *fixture) {
	mem := f.pages(1)
	suite.NoLeak(f, "opening and closing a registrar", 30, 1<<10, func() {
		r, err := f.open()
		suite.Must(f, "open the registrar", err)
		f.register(r, mem, pool.ReadWrite)()
		suite.Must(f, "Close", registrar.Close(r))
	})
}
