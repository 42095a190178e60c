package smcore

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/shm"
)

// The numbers are written out: changing one needs a new helloVersion.
func TestPairLayout(t *testing.T) {
	g := geometry{reserve: 512, extra: 64}
	mem := make([]byte, g.size())
	require.Len(t, mem, 12288+2*512+2*64)
	span := func(part []byte) [2]int { return [2]int{cap(mem) - cap(part), len(part)} }
	for n, at := range []int{0, 5504} {
		s := g.side(mem, n)
		require.Same(t, &shm.Words(mem)[at/8], s.wishes)
		require.Equal(t,
			[][2]int{{at + 128, 1024}, {at + 1152, 2176}, {at + 3328, 2176}, {12288 + n*512, 512}, {13312 + n*64, 64}},
			[][2]int{span(s.latches), span(s.queue), span(s.acks), span(s.reserve), span(s.extra)})
	}
}

func TestEntryLayout(t *testing.T) {
	e, want := entry{offset: 1, length: 2, kind: mark}, []byte{0: 1, 8: 2, 12: 3, 15: 0}
	require.Equal(t, want, e.encode(new([entrySize]byte)))
	require.Equal(t, e, decodeEntry(want))
	require.Zero(t, decodeEntry(want[1:]))
	require.Equal(t, []entryKind{1, 2, 3, 4, 5, 6}, []entryKind{inFragment, inReserve, mark, ackTaken, ackRefused, inQueue})
}

func FuzzEntry(f *testing.F) {
	for _, kind := range []byte{byte(inFragment), byte(inQueue)} {
		for _, length := range []byte{0, 1, maxInQueue, maxInQueue + 1} {
			f.Add(append([]byte{8: length, 12: kind, 15: 0}, make([]byte, length)...))
			f.Add(append([]byte{8: length, 12: kind, 15: 0}, 0))
		}
	}
	f.Fuzz(func(t *testing.T, record []byte) {
		switch e := decodeEntry(record); e.kind {
		case 0:
		case inQueue:
			require.LessOrEqual(t, int(e.length), maxInQueue)
			require.Len(t, record, entrySize+int(e.length))
		default:
			require.Equal(t, record, e.encode(new([entrySize]byte)))
		}
	})
}

func TestHelloLayout(t *testing.T) {
	h := hello{geometry{2, 3}, [2]uint64{4, 5}, "no"}
	want := []byte{'G', 'M', 'C', 'S', 1, 0, 1, 0, 2, 12: 3, 16: 4, 24: 5, 32: 'n', 33: 'o', 255: 0}
	require.Equal(t, want, h.encode())
	want[6] = 9
	_, err := decodeHello(want)
	require.ErrorContains(t, err, "version 1.9")
}

func FuzzHello(f *testing.F) {
	f.Add(hello{geometry: geometry{512, 64}}.encode(), uint16(20000))
	f.Add(hello{geometry: geometry{512, 1 << 31}, refusal: "no"}.encode(), uint16(1))
	f.Fuzz(func(t *testing.T, data []byte, size uint16) {
		h, err := decodeHello(data)
		if err != nil {
			return
		}
		require.Equal(t, data, h.encode())
		if h.check(int(size)) == nil {
			require.Len(t, h.side(make([]byte, size), 1).extra, h.extra, "an accepted layout fits its segment")
		}
	})
}

func TestFreeListGrowsToItsBoundAndReusesTheLastFreed(t *testing.T) {
	l := newFreeList(1024, 100, 5, 1, 3)
	for i, left := range []int{0, 2, 1, 0, 0} {
		offset, ok := l.take()
		require.True(t, ok)
		require.Equal(t, 1024+128*i, offset)
		require.Len(t, l.free, left)
	}
	_, ok := l.take()
	require.False(t, ok)
	l.free = append(l.free, 1024, 1280)
	offset, _ := l.take()
	require.Equal(t, 1280, offset)
}
