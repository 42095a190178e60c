package shm

import (
	"bytes"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/internal/childtest"
)

func segment(t *testing.T, size int) *Segment {
	s, err := NewSegment("test", size)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

func mapped(t *testing.T, s *Segment) []byte {
	mem, err := s.Map(0, s.Size(), true)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, Unmap(mem)) })
	return mem
}

func TestSegmentIsSealedAndBounded(t *testing.T) {
	page := os.Getpagesize()
	s := segment(t, 2*page)
	require.ErrorIs(t, unix.Ftruncate(s.Fd(), 1), unix.EPERM)
	require.ErrorIs(t, unix.Ftruncate(s.Fd(), 1<<20), unix.EPERM)
	for _, r := range [][2]int{{0, 2*page + 1}, {page, page + 1}, {-page, page}, {0, 0}, {3 * page, 1}} {
		_, err := s.Map(r[0], r[1], false)
		require.ErrorContains(t, err, "outside a segment", r)
	}
	for _, size := range []int{-1, 0, MaxSegmentSize + 1} {
		_, err := NewSegment("test", size)
		require.ErrorContains(t, err, "outside 1 to")
	}
}

func TestMappingsShareOutliveAndPunch(t *testing.T) {
	page := os.Getpagesize()
	s := segment(t, 3*page)
	a, b := mapped(t, s), mapped(t, s)
	require.NoError(t, s.Close())
	want := bytes.Repeat([]byte{1}, len(a))
	copy(a, want)
	require.NoError(t, Punch(a[1:page+1]))
	require.Equal(t, want, b, "no whole page")
	require.NoError(t, Punch(a[1:len(a)-1]))
	clear(want[page : 2*page])
	require.Equal(t, want, b)
}

func TestOpenSegmentRefusesAndClosesWhatCouldFault(t *testing.T) {
	memfd := func(size int64, seals int) int {
		fd, err := unix.MemfdCreate("test", unix.MFD_ALLOW_SEALING)
		require.NoError(t, err)
		require.NoError(t, unix.Ftruncate(fd, size))
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, seals)
		require.NoError(t, err)
		return fd
	}
	device, err := unix.Open(os.DevNull, unix.O_RDWR, 0)
	require.NoError(t, err)
	for want, fd := range map[string]int{
		"not sealed against shrinking": memfd(4096, unix.F_SEAL_GROW), "size 0": memfd(0, unix.F_SEAL_SHRINK), "not a sealed memfd": device,
	} {
		_, err := OpenSegment(fd)
		require.ErrorContains(t, err, want)
		_, err = unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
		require.ErrorIs(t, err, unix.EBADF, want)
	}
}

func descriptors(t *testing.T) int {
	entries, err := os.ReadDir("/proc/self/fd")
	require.NoError(t, err)
	return len(entries)
}

func TestSegmentsPassOverASocket(t *testing.T) {
	a, b := sockets(t)
	s, msg := segment(t, 100), make([]byte, 2)
	mapped(t, s)[99] = 7
	require.NoError(t, SendSegments(a, []byte("hi"), s))
	got, refusal, err := ReceiveSegments(b, msg, 1)
	require.NoError(t, err)
	require.NoError(t, refusal)
	require.EqualValues(t, 7, mapped(t, got[0])[99])
	require.NoError(t, got[0].Close())

	before := descriptors(t)
	require.NoError(t, SendSegments(a, []byte("yo"), s, s))
	_, refusal, err = ReceiveSegments(b, msg, 1)
	require.NoError(t, err)
	require.ErrorContains(t, refusal, "2 segments, not 1")
	require.Equal(t, "yo", string(msg))

	require.NoError(t, SendSegments(a, []byte("x"), s))
	require.NoError(t, a.CloseWrite())
	_, _, err = ReceiveSegments(b, msg, 1)
	require.Error(t, err, "half a message")
	require.Equal(t, before, descriptors(t))
}

func TestDroppedDescriptorNamesTheLimit(t *testing.T) {
	a, b := sockets(t)
	require.NoError(t, SendSegments(a, []byte("x"), segment(t, 1)))
	allow := childtest.DenyDescriptors(t)
	_, refusal, err := ReceiveSegments(b, make([]byte, 1), 1)
	_, newErr := NewSegment("test", 1)
	allow()
	require.NoError(t, err)
	require.ErrorContains(t, refusal, "RLIMIT_NOFILE")
	require.ErrorContains(t, newErr, "RLIMIT_NOFILE")
}
