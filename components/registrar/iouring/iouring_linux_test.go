package iouring_test

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/components/registrar/iouring"
	"github.com/gomca/gomca/components/registrar/iouring/miniring"
	"github.com/gomca/gomca/framework/pool"
)

var page = os.Getpagesize()

func open(t *testing.T, slots int) (*miniring.Ring, *iouring.Registrar) {
	t.Helper()
	var r *iouring.Registrar
	ring, err := miniring.New()
	if err == nil {
		t.Cleanup(func() { require.NoError(t, ring.Close()) })
		r, err = iouring.New(ring.Fd(), slots)
		if !errors.Is(err, errors.ErrUnsupported) {
			require.NoError(t, err)
		}
	}
	if err != nil {
		require.Empty(t, os.Getenv("CI_REQUIRE_ALL"), "%v", err)
		t.Skip(err)
	}
	t.Cleanup(func() { require.NoError(t, r.Close()) })
	return ring, r
}

func mapPage(t *testing.T, prot int) []byte {
	t.Helper()
	mem, err := unix.Mmap(-1, 0, page, prot, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, unix.Munmap(mem)) })
	return mem
}

func register(r *iouring.Registrar, mem []byte) (any, error) {
	return r.Register(uintptr(unsafe.Pointer(&mem[0])), uintptr(len(mem)), pool.Read)
}

// clearThrough has the kernel clear mem through a fixed buffer.
func clearThrough(t *testing.T, ring *miniring.Ring, mem []byte, handle any) error {
	t.Helper()
	zero, err := os.Open("/dev/zero")
	require.NoError(t, err)
	defer zero.Close()
	copy(mem, bytes.Repeat([]byte{1}, len(mem)))
	if _, err = ring.ReadFixed(int(zero.Fd()), mem, 0, handle.(int)); err == nil {
		require.Equal(t, make([]byte, len(mem)), mem)
	}
	return err
}

func TestHandleIsTheBufferIndex(t *testing.T) {
	ring, r := open(t, 16384)
	a, b := mapPage(t, unix.PROT_READ|unix.PROT_WRITE), mapPage(t, unix.PROT_READ|unix.PROT_WRITE)
	ha, err := register(r, a)
	require.NoError(t, err)
	hb, err := register(r, b)
	require.NoError(t, err)

	require.NoError(t, clearThrough(t, ring, a[100:200], ha))
	require.ErrorIs(t, clearThrough(t, ring, a, hb), unix.EFAULT)
	require.NoError(t, r.Deregister(ha))
	require.ErrorIs(t, clearThrough(t, ring, a, ha), unix.EFAULT)
	require.NoError(t, clearThrough(t, ring, b, hb))

	for _, bad := range []any{ha, nil, -1, 2, 16384, "1"} {
		require.ErrorIs(t, r.Deregister(bad), pool.ErrNotRegistered, "%v", bad)
	}
}

func TestFullTableAsksForEviction(t *testing.T) {
	ring, r := open(t, 1)
	mem := mapPage(t, unix.PROT_READ|unix.PROT_WRITE)
	for range 3 {
		h, err := register(r, mem)
		require.NoError(t, err)
		_, err = register(r, mem)
		require.ErrorIs(t, err, pool.ErrNoResources)
		require.ErrorContains(t, err, "slots")
		require.NoError(t, clearThrough(t, ring, mem, h))
		require.NoError(t, r.Deregister(h))
	}
}

func TestRefusalsSayWhyAndTakeNoSlot(t *testing.T) {
	_, r := open(t, 1)
	readOnly := uintptr(unsafe.Pointer(&mapPage(t, unix.PROT_READ)[0]))
	for _, c := range []struct {
		addr, length uintptr
		want         string
	}{
		{readOnly, uintptr(page), "read-only"},
		{readOnly, 1<<30 + 1, "1 GiB"},
		{readOnly, 0, "empty"},
		{0, 0, "empty"},
	} {
		_, err := r.Register(c.addr, c.length, pool.Read)
		require.ErrorContains(t, err, c.want)
		require.NotErrorIs(t, err, pool.ErrNoResources, "evicting would not help")
	}
	_, err := register(r, mapPage(t, unix.PROT_READ|unix.PROT_WRITE))
	require.NoError(t, err)
}

func TestNewRefusals(t *testing.T) {
	ring, _ := open(t, 1)
	null, err := os.Open(os.DevNull)
	require.NoError(t, err)
	defer null.Close()
	for _, c := range []struct {
		fd, slots int
		want      string
	}{
		{ring.Fd(), 0, "want 1 to 16384"},
		{ring.Fd(), 16385, "want 1 to 16384"},
		{ring.Fd(), 1, "fixed buffers already"},
		{int(null.Fd()), 1, "not an io_uring"},
		{-1, 1, "bad file descriptor"},
	} {
		_, err := iouring.New(c.fd, c.slots)
		require.ErrorContains(t, err, c.want)
	}
}

func TestCloseLeavesTheRingToItsOwner(t *testing.T) {
	ring, r := open(t, 4)
	mem := mapPage(t, unix.PROT_READ|unix.PROT_WRITE)
	h, err := register(r, mem)
	require.NoError(t, err)
	require.NoError(t, r.Close())
	require.ErrorIs(t, clearThrough(t, ring, mem, h), unix.EFAULT)
	_, err = register(r, mem)
	require.ErrorIs(t, err, fs.ErrClosed)

	next, err := iouring.New(ring.Fd(), 4)
	require.NoError(t, err)
	fresh, err := register(next, mem)
	require.NoError(t, err)
	require.NoError(t, r.Deregister(h))
	require.NoError(t, clearThrough(t, ring, mem, fresh), "the old registrar must not touch the new table")

	require.NoError(t, ring.Close())
	require.NoError(t, next.Close(), "the order of closing is free")
}
