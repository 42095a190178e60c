package miniring

import (
	"io/fs"
	"os"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestLayoutsAreTheKernels(t *testing.T) {
	var (
		p setupParams
		s submission
		c completion
	)
	require.Equal(t, []uintptr{120, 20, 40, 24, 80, 20}, []uintptr{
		unsafe.Sizeof(p), unsafe.Offsetof(p.features),
		unsafe.Offsetof(p.sq), unsafe.Offsetof(p.sq.array), unsafe.Offsetof(p.cq), unsafe.Offsetof(p.cq.entries),
	})
	require.Equal(t, []uintptr{64, 4, 8, 16, 24, 40}, []uintptr{
		unsafe.Sizeof(s), unsafe.Offsetof(s.fd), unsafe.Offsetof(s.offset),
		unsafe.Offsetof(s.addr), unsafe.Offsetof(s.length), unsafe.Offsetof(s.bufIndex),
	})
	require.Equal(t, []uintptr{16, 8}, []uintptr{unsafe.Sizeof(c), unsafe.Offsetof(c.result)})
}

func TestBadRequestsFailAndLeaveTheRingUsable(t *testing.T) {
	ring, err := New()
	if err != nil {
		require.Empty(t, os.Getenv("CI_REQUIRE_ALL"), "%v", err)
		t.Skip(err)
	}
	defer ring.Close()
	zero, err := os.Open("/dev/zero")
	require.NoError(t, err)
	defer zero.Close()
	fd, buf := int(zero.Fd()), make([]byte, 8)

	for range 5 { // more than once round the completion queue
		_, err = ring.ReadFixed(fd, buf, 0, 0)
		require.ErrorIs(t, err, unix.EFAULT, "no buffer is registered")
	}
	_, err = ring.ReadFixed(fd, buf, 0, 1<<16)
	require.ErrorIs(t, err, fs.ErrInvalid)
	_, err = ring.WriteFixed(fd, buf, -1, 0)
	require.ErrorIs(t, err, fs.ErrInvalid)

	require.NoError(t, ring.Close())
	require.NoError(t, ring.Close())
	_, err = ring.ReadFixed(fd, buf, 0, 0)
	require.ErrorIs(t, err, fs.ErrClosed)
}
