package smcore

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/handshake"
	"github.com/gomca/gomca/framework/shm"
)

// The numbers are written out: changing one needs a new version.
func TestPairLayout(t *testing.T) {
	g := geometry{reserve: 512, box: 4096}
	mem := make([]byte, g.size())
	reserves := shm.RoundUp(73728, pageSize)
	boxes, box := reserves+2*pageSize, shm.RoundUp(4224, pageSize)
	require.Len(t, mem, boxes+2*box)
	for n := range 2 {
		s := g.side(mem, n)
		require.Same(t, &shm.Words(mem)[n*512+2], s.boxesReturned)
		for _, part := range []struct {
			bytes    []byte
			at, size int
		}{
			{s.bell, n * 4096, 16}, {s.queue, n*4096 + 128, 3968}, {s.words, 8192 + n*32768, 32768},
			{s.reserve, reserves + n*pageSize, 512}, {s.box, boxes + n*box, 4224},
		} {
			require.Same(t, &mem[part.at], &part.bytes[0])
			require.Len(t, part.bytes, part.size)
		}
	}
}

func TestNoteLayout(t *testing.T) {
	n, want := note{offset: 1, length: 2, kind: toBox}, []byte{0: 1, 8: 2, 12: 3, 15: 0}
	require.Equal(t, want, n.encode(new([noteSize]byte)))
	require.Equal(t, n, decodeNote(want))
	require.Zero(t, decodeNote(want[1:]))
	require.Equal(t, []noteKind{1, 2, 3, 4}, []noteKind{inFragment, inReserve, toBox, toQueue})
}

func FuzzNote(f *testing.F) {
	f.Add(note{1, 2, inFragment}.encode(new([noteSize]byte)))
	f.Fuzz(func(t *testing.T, record []byte) {
		if n := decodeNote(record); n.kind != 0 {
			require.Equal(t, record, n.encode(new([noteSize]byte)))
		}
	})
}

func TestHelloLayout(t *testing.T) {
	want := []byte{'G', 'M', 'C', 'S', 2, 0, 1, 0, 10, 12: 2, 16: 3, 20: 'h', 21: 'i'}
	require.Equal(t, want, hello{geometry{2, 3}, []byte("hi")}.encode())
}

func FuzzHello(f *testing.F) {
	f.Add(hello{geometry: geometry{512, 4096}}.encode()[handshake.HeadSize:], uint8(200))
	f.Add(hello{geometry: geometry{512, 1 << 31}}.encode()[handshake.HeadSize:], uint8(1))
	f.Fuzz(func(t *testing.T, body []byte, pages uint8) {
		h, err := decodeHello(kindHello, body)
		if err != nil {
			return
		}
		require.Equal(t, body, h.encode()[handshake.HeadSize:])
		if size := int(pages) << 12; h.check(size) == nil {
			require.Len(t, h.side(make([]byte, size), 1).reserve, h.reserve, "an accepted layout fits its segment")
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
