package xpmem

import (
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/cache"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/params"
)

var (
	zeroedGlobal      [1 << 16]byte
	initializedGlobal = [64]byte{1}
)

func TestOwnMemoryIsExported(t *testing.T) {
	d := newStandIn(t)
	c := d.connect(t)
	for name, buf := range map[string][]byte{
		"tiny": make([]byte, 1), "heap": make([]byte, mib)[5:], "Alloc": d.memory[5:],
		"zeroed global": zeroedGlobal[5000:], "initialized global": initializedGlobal[:],
	} {
		var err error
		allocations := testing.AllocsPerRun(10, func() { _, err = c.Export(buf, pool.ReadWrite) })
		require.NoError(t, err, name)
		require.Zero(t, allocations, name)
	}
}

// Each case first shows what the device would do with the memory, through a region made by hand.
func TestMemoryThatTheDeviceMishandlesIsLeftToOthers(t *testing.T) {
	d := newStandIn(t)
	c := d.connect(t)
	mem, err := unix.Mmap(-1, 0, mib, unix.PROT_NONE, unix.MAP_ANON|unix.MAP_PRIVATE)
	require.NoError(t, err)
	defer func() { require.NoError(t, unix.Munmap(mem)) }()
	region := transport.Region{Size: len(mem), Ref: [3]uint64{address(mem)}}

	d.replacePages(t, mem, unix.PROT_READ)
	require.NoError(t, c.Put(region, 0, []byte{1}))
	require.EqualValues(t, 1, mem[0], "the device writes through a read-only mapping")
	_, err = c.Export(mem, pool.ReadWrite)
	require.ErrorIs(t, err, transport.ErrIndirect)

	d.replacePages(t, mem, unix.PROT_READ|unix.PROT_WRITE)
	mem[0] = 2
	got := make([]byte, 1)
	require.NoError(t, c.Get(region, 0, got))
	require.EqualValues(t, 1, got[0], "the device keeps the old page")
	_, err = c.Export(mem, pool.Read)
	require.ErrorIs(t, err, transport.ErrIndirect)

	const constant = "read-only data"
	_, err = c.Export(unsafe.Slice(unsafe.StringData(constant), len(constant)), pool.ReadWrite)
	require.ErrorIs(t, err, transport.ErrIndirect)
	_, err = c.Export(newStandIn(t).memory, pool.Read)
	require.ErrorIs(t, err, transport.ErrIndirect, "another rank's Alloc memory")
}

func TestRoundingStopsAtTheEndOfUserSpace(t *testing.T) {
	for _, align := range []string{"21", "30"} {
		d := newStandIn(t)
		last := cache.Range{Start: endOfUserSpace - mib, End: endOfUserSpace}
		_, err := d.addFile(t, last).WriteAt([]byte("end"), mib-3)
		require.NoError(t, err)
		c, got := d.connect(t, params.With("log_attach_align", align)), make([]byte, 3)
		require.NoError(t, c.Get(transport.Region{Size: mib, Ref: [3]uint64{last.Start}}, mib-3, got))
		require.Equal(t, "end", string(got))
	}
}
