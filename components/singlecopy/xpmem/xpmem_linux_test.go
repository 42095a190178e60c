package xpmem

import (
	"errors"
	"net"
	"os"
	"sync/atomic"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/cache"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/shm"
	"github.com/gomca/gomca/framework/singlecopy"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/testsuite/singlecopytest"
)

// No package has the module, so this test skips even where every other must run.
func TestConformance(t *testing.T) {
	if err := checkDevice(); err != nil {
		t.Skip(err)
	}
	singlecopytest.Run(t, "xpmem")
}

const mib = 1 << 20

// A standIn is the device for an owner whose memory is a few mapped files. It has the module's
// limits: an attachment is writable whatever the owner's protection, keeps its pages when another
// process replaces them, and cannot pass the end of user space. Cutting a file off has the effect
// of the owner's death: attachments fault.
type standIn struct {
	files          map[cache.Range]*os.File // by the owner's addresses
	pool           *pool.Pool
	memory         []byte // the owner's Alloc memory, at an aligned address
	opens, permits int
	attached       []cache.Range // relative to memory
	live           int
	dead           bool
}

var endOfUserSpace = uint64(1<<47 - os.Getpagesize())

func rangeOf(mem []byte) cache.Range {
	return cache.Range{Start: address(mem), End: address(mem) + uint64(len(mem))}
}

func newStandIn(t *testing.T) *standIn {
	set, err := params.Load(params.Isolated())
	require.NoError(t, err)
	d := &standIn{files: map[cache.Range]*os.File{}}
	d.pool, err = pool.Open(set, pool.WithComponent("shared"))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, d.pool.Close()) })
	d.memory, _, err = d.pool.Alloc(32*mib, 2*mib, pool.ReadWrite, 0)
	require.NoError(t, err)
	d.replacePages(t, d.memory, unix.PROT_READ|unix.PROT_WRITE)
	return d
}

// addFile gives the owner pages of zeros at some addresses.
func (d *standIn) addFile(t *testing.T, at cache.Range) *os.File {
	file, err := os.CreateTemp(t.TempDir(), "")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, file.Close()) })
	require.NoError(t, file.Truncate(int64(at.Size())))
	d.files[at] = file
	return file
}

// replacePages puts new pages under mem as another process would: attachments are not told.
func (d *standIn) replacePages(t *testing.T, mem []byte, protection int) {
	file := d.addFile(t, rangeOf(mem))
	_, err := unix.MmapPtr(int(file.Fd()), 0, unsafe.Pointer(&mem[0]), uintptr(len(mem)), protection, unix.MAP_SHARED|unix.MAP_FIXED)
	require.NoError(t, err)
}

func (d *standIn) open() (device, error)  { d.opens++; return d, nil }
func (d *standIn) close() error           { d.opens--; return nil }
func (d *standIn) export() (int64, error) { return 7, nil }
func (d *standIn) release(int64)          { d.permits-- }

func (d *standIn) get(segment int64) (int64, error) {
	if d.dead || segment != 7 {
		return 0, unix.ENOENT
	}
	d.permits++
	return 1, nil
}

func (d *standIn) attach(_ int64, r cache.Range) ([]byte, error) {
	if d.dead {
		return nil, unix.ENOENT
	}
	if r.End > endOfUserSpace {
		return nil, unix.EINVAL
	}
	mem, err := unix.Mmap(-1, 0, int(r.Size()), unix.PROT_NONE, unix.MAP_ANON|unix.MAP_PRIVATE)
	for at, file := range d.files {
		if from, to := max(at.Start, r.Start), min(at.End, r.End); from < to && err == nil {
			_, err = unix.MmapPtr(int(file.Fd()), int64(from-at.Start), unsafe.Pointer(&mem[from-r.Start]), uintptr(to-from),
				unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_FIXED)
		}
	}
	r.Start, r.End = r.Start-address(d.memory), r.End-address(d.memory)
	d.attached, d.live = append(d.attached, r), d.live+1
	return mem, err
}

func (d *standIn) detach(mem []byte) { d.live--; _ = unix.Munmap(mem) }

// connect returns a connection to the stand-in's owner, and checks that closing it frees everything.
func (d *standIn) connect(t *testing.T, opts ...params.Option) *singlecopy.Conn {
	set, err := params.Load(append(opts, params.Isolated())...)
	require.NoError(t, err)
	m := new(sharedDevice)
	component := singlecopy.Component{Name: "xpmem", New: func(env singlecopy.Env) (singlecopy.Mechanism, error) { return m.use(env, d.open) }}
	ours, err := singlecopy.OpenOnly(transport.Env{Params: set, Memory: d.pool}, component)
	require.NoError(t, err)
	theirs, err := singlecopy.OpenOnly(transport.Env{Params: set}, component)
	require.NoError(t, err)
	require.Equal(t, 1, d.opens, "a process opens the device once")

	listener, err := net.ListenUnix("unix", &net.UnixAddr{})
	require.NoError(t, err)
	sock, err := net.DialUnix("unix", nil, listener.Addr().(*net.UnixAddr))
	require.NoError(t, err)
	bell, err := shm.NewDoorbell(sock, make([]byte, shm.BellSize), make([]byte, shm.BellSize))
	require.NoError(t, err)
	c, err := ours.Connect(sock, bell, theirs.Greeting())
	require.NoError(t, err)
	t.Cleanup(func() {
		require.NoError(t, errors.Join(ours.Close(), theirs.Close(), c.Close(), bell.Close(), listener.Close()))
		require.Equal(t, []int{0, 0, 0}, []int{d.opens, d.permits, d.live})
	})
	return c
}

// touch writes and reads back the ends of a range of the owner's memory.
func (d *standIn) touch(t *testing.T, c *singlecopy.Conn, from, to int) transport.Region {
	r, err := c.Export(d.memory[from:to], pool.ReadWrite)
	require.NoError(t, err)
	require.NoError(t, c.Put(r, r.Size-2, []byte{1, byte(len(d.attached))}))
	got := make([]byte, 2)
	require.NoError(t, c.Get(r, r.Size-2, got))
	require.Equal(t, d.memory[to-2:to], got)
	require.EqualValues(t, 1, got[0])
	return r
}

func TestAttachmentsAreRoundedReusedAndMerged(t *testing.T) {
	d := newStandIn(t)
	c := d.connect(t)
	d.touch(t, c, 100, 200)
	d.touch(t, c, mib, mib+5000)
	d.touch(t, c, 4*mib+1, 5*mib)
	d.touch(t, c, 10*mib, 11*mib)
	d.touch(t, c, mib, 4*mib+8)
	require.Equal(t, []cache.Range{{Start: 0, End: 2 * mib}, {Start: 4 * mib, End: 6 * mib}, {Start: 10 * mib, End: 12 * mib}, {Start: 0, End: 6 * mib}}, d.attached)
	require.Equal(t, 2, d.live)
}

func TestLimitsEvictTheLeastRecentlyUsed(t *testing.T) {
	d := newStandIn(t)
	c := d.connect(t, params.With("size_limit", "4m"))
	for _, at := range []int{0, 4, 0, 8, 0} {
		d.touch(t, c, at*mib, at*mib+8)
	}
	require.Len(t, d.attached, 3)
	d.touch(t, c, 16*mib, 32*mib)
	require.Equal(t, 2, d.live, "what can never fit displaces nothing, and does not stay")
}

func TestNothingStaysWithoutLeavePinned(t *testing.T) {
	for _, setting := range []params.Option{params.With("leave_pinned", "0"), params.With("pool_debug", "1")} {
		d := newStandIn(t)
		d.touch(t, d.connect(t, setting), 0, 8)
		require.Len(t, d.attached, 2)
		require.Zero(t, d.live)
	}
}

func TestWordsAreTheOwners(t *testing.T) {
	d := newStandIn(t)
	c := d.connect(t)
	r := d.touch(t, c, 4, 100)
	require.NoError(t, c.UseWord(r, 4, func(word *atomic.Int64) { word.Add(5) }))
	require.EqualValues(t, 5, *(*int64)(unsafe.Pointer(&d.memory[8])))
	require.ErrorIs(t, c.UseWord(r, 8, nil), transport.ErrIndirect)
	_, _, err := c.Attach(r, false)
	require.ErrorIs(t, err, transport.ErrIndirect, "a view would not outlive its owner")
}

func TestAFaultIsAnError(t *testing.T) {
	d := newStandIn(t)
	c := d.connect(t)
	r := d.touch(t, c, 0, mib)
	require.NoError(t, d.files[rangeOf(d.memory)].Truncate(mib/2))
	buf := make([]byte, mib)
	require.ErrorContains(t, c.Get(r, 0, buf), "no such memory")

	d.dead = true
	require.ErrorIs(t, c.Get(r, 0, buf), transport.ErrGone)
	require.ErrorIs(t, c.Put(r, 0, buf), transport.ErrGone)
	require.ErrorIs(t, c.UseWord(r, mib-8, func(word *atomic.Int64) { word.Add(1) }), transport.ErrGone)
	r.Ref[0] += 8 * mib
	require.ErrorIs(t, c.Get(r, 0, buf), transport.ErrGone, "where nothing was attached yet")
}
