//go:build linux

package pinning

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	_ "github.com/gomca/gomca/components/all"
	"github.com/gomca/gomca/components/registrar/iouring"
	"github.com/gomca/gomca/components/registrar/iouring/miniring"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/testsuite/internal/suite"
)

const readWrite = unix.PROT_READ | unix.PROT_WRITE

var page = os.Getpagesize()

// needToLock makes sure that the process may lock size bytes.
func needToLock(t *testing.T, size int) {
	t.Helper()
	mem := mapMemory(t, size, readWrite)
	suite.Need(t, fmt.Sprintf("to lock %d bytes", size), unix.Mlock(mem))
	require.NoError(t, unix.Munlock(mem))
}

// locked returns VmLck, the bytes held by mlock.
func locked(t *testing.T) int {
	t.Helper()
	text, err := os.ReadFile("/proc/self/status")
	require.NoError(t, err)
	_, rest, _ := strings.Cut(string(text), "\nVmLck:")
	var kib int
	_, err = fmt.Sscan(rest, &kib)
	require.NoError(t, err)
	return kib << 10
}

// pinned returns the bytes held by mlock and in the rings' buffer tables.
func pinned(t *testing.T) int {
	t.Helper()
	return locked(t) + suite.RingBuffers()
}

func address(buf []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(buf))) }

// mapMemory returns memory that is neither Go's nor a pool's, until the test
// ends. It has no huge pages, which io_uring would count whole.
func mapMemory(t *testing.T, size, prot int) []byte {
	t.Helper()
	mem, err := unix.Mmap(-1, 0, size, prot, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, unix.Munmap(mem)) })
	_ = unix.Madvise(mem, unix.MADV_NOHUGEPAGE) // fails only if the kernel has none
	return mem
}

// remap puts fresh pages at the address of mem. MAP_FIXED unmaps the old ones in
// the same step, so that no other thread can take the address in between.
func remap(t *testing.T, mem []byte) {
	t.Helper()
	_, err := unix.MmapPtr(-1, 0, unsafe.Pointer(&mem[0]), uintptr(len(mem)), readWrite,
		unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_FIXED)
	require.NoError(t, err)
}

// openPool opens an rdma pool with the given name, value pairs, until the test
// ends. A nil registrar means the default.
func openPool(t *testing.T, r pool.Registrar, pairs ...string) *pool.Pool {
	t.Helper()
	values := []params.Option{params.Isolated()}
	for pair := range slices.Chunk(pairs, 2) {
		values = append(values, params.With(pair[0], pair[1]))
	}
	set, err := params.Load(values...)
	require.NoError(t, err)
	opts := []pool.Option{pool.WithComponent("rdma")}
	if r != nil {
		opts = append(opts, pool.WithRegistrar(r))
	}
	p, err := pool.Open(set, opts...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, p.Close()) })
	return p
}

// use registers buf and gives the reference back.
func use(t *testing.T, p *pool.Pool, buf []byte) {
	t.Helper()
	reg, err := p.Register(buf, pool.ReadWrite, 0)
	require.NoError(t, err)
	require.NoError(t, p.Deregister(reg))
}

// A device is a ring with a table of fixed buffers.
type device struct {
	ring *miniring.Ring
	*iouring.Registrar
}

func openDevice(t *testing.T, slots int) device {
	t.Helper()
	ring, err := miniring.New()
	suite.Need(t, "io_uring", err)
	t.Cleanup(func() { require.NoError(t, ring.Close()) })
	r, err := iouring.New(ring.Fd(), slots)
	if errors.Is(err, errors.ErrUnsupported) {
		suite.Need(t, "sparse buffer tables", err)
	}
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, r.Close()) })
	return device{ring, r}
}

// deliver has the kernel write data to the start of buf, by way of a handle.
func (d device) deliver(t *testing.T, handle any, buf []byte, data string) {
	t.Helper()
	f := scratchFile(t)
	defer f.Close()
	_, err := f.WriteString(data)
	require.NoError(t, err)
	n, err := d.ring.ReadFixed(int(f.Fd()), buf[:len(data)], 0, handle.(int))
	require.NoError(t, err)
	require.Equal(t, len(data), n)
}

// fetch returns what the kernel sees at the address of buf, by way of a handle.
func (d device) fetch(t *testing.T, handle any, buf []byte) string {
	t.Helper()
	f := scratchFile(t)
	defer f.Close()
	_, err := d.ring.WriteFixed(int(f.Fd()), buf, 0, handle.(int))
	require.NoError(t, err)
	data := make([]byte, len(buf))
	_, err = f.ReadAt(data, 0)
	require.NoError(t, err)
	return string(data)
}

func scratchFile(t *testing.T) *os.File {
	t.Helper()
	fd, err := unix.MemfdCreate("scratch", unix.MFD_CLOEXEC)
	require.NoError(t, err)
	return os.NewFile(uintptr(fd), "scratch")
}

// withEachRegistrar runs a subtest with the default registrar, as nil, and
// another with io_uring. Each must close its pools with nothing left pinned.
func withEachRegistrar(t *testing.T, test func(t *testing.T, r pool.Registrar)) {
	for _, name := range []string{"mlock", "iouring"} {
		t.Run(name, func(t *testing.T) {
			needToLock(t, 32*page)
			var r pool.Registrar
			if name == "iouring" {
				r = openDevice(t, 64).Registrar
			}
			// This runs after the pools close, and before the registrar does.
			t.Cleanup(func() { require.Zero(t, pinned(t), "left pinned") })
			test(t, r)
		})
	}
}
