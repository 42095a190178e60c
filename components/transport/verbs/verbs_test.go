//go:build verbs && linux

package verbs_test

import (
	"bytes"
	"context"
	"errors"
	"os"
	"runtime"
	"runtime/debug"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/components/registrar/ibv"
	_ "github.com/gomca/gomca/components/transport/verbs"
	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/testsuite/commtest"
	"github.com/gomca/gomca/testsuite/transporttest"
)

const large = 256 << 10

func needDevice(t *testing.T) {
	if len(ibv.Devices()) == 0 {
		require.Empty(t, os.Getenv("CI_REQUIRE_ALL"), "no RDMA device")
		t.Skip("no RDMA device")
	}
}

func TestConformance(t *testing.T) {
	needDevice(t)
	transporttest.Run(t, "verbs")
}

// A rank is one of two processes that only verbs connects.
type rank struct {
	*comm.Comm
	t   *testing.T
	ctx context.Context
}

// spawn takes parameters as names and values in turn.
func spawn(t *testing.T, body func(rank), settings ...string) {
	needDevice(t)
	opts := []commtest.Option{commtest.WithParam("transport", "self,verbs")}
	for i := 0; i < len(settings); i += 2 {
		opts = append(opts, commtest.WithParam(settings[i], settings[i+1]))
	}
	commtest.Spawn(t, 2, func(ctx context.Context, c *comm.Comm) error {
		body(rank{c, t, ctx})
		return c.Barrier(ctx)
	}, opts...)
}

func pattern(size, seed int) []byte {
	unit := make([]byte, 251)
	for i := range unit {
		unit[i] = byte(i*7 + seed)
	}
	return bytes.Repeat(unit, size/len(unit)+1)[:size]
}

func (r rank) peer() comm.PeerStats { return r.Stats().Peers[1-r.Rank()] }

// pass moves a checked message from rank 0's buf to rank 1's.
func (r rank) pass(buf []byte, seed int) {
	want := pattern(len(buf), seed)
	if r.Rank() == 0 {
		copy(buf, want)
		require.NoError(r.t, r.Send(r.ctx, 1, 0, buf))
	} else {
		_, err := r.Recv(r.ctx, 0, 0, buf)
		require.NoError(r.t, err)
		require.True(r.t, bytes.Equal(want, buf), "wrong bytes in message %d, of %d bytes", seed, len(buf))
	}
	require.Equal(r.t, "verbs", r.peer().Transport)
	require.NoError(r.t, r.Barrier(r.ctx))
}

// byRDMA is pass, and requires that both ends register their buffers.
func (r rank) byRDMA(buf []byte, seed int) {
	before := r.peer().Counters
	r.pass(buf, seed)
	after := r.peer().Counters
	require.Greater(r.t, after["pool_hits"]+after["pool_misses"], before["pool_hits"]+before["pool_misses"], "registrations")
}

func TestMessagesAndLeavePinned(t *testing.T) {
	spawn(t, func(r rank) {
		for _, size := range []int{0, 1, 8 << 10, 8<<10 + 1, 64<<10 - 1, 64 << 10, 1<<20 + 1} {
			r.pass(make([]byte, size), size)
		}
		buf, hits := make([]byte, large), r.peer().Counters["pool_hits"]
		for seed := range 5 {
			r.byRDMA(buf, seed)
		}
		require.GreaterOrEqual(t, r.peer().Counters["pool_hits"], hits+4)
	})
}

func TestWithoutLeavePinned(t *testing.T) {
	spawn(t, func(r rank) {
		buf := make([]byte, large)
		for seed := range 3 {
			r.byRDMA(buf, seed)
		}
		require.Zero(t, r.peer().Counters["pool_hits"])
	}, "leave_pinned", "0")
}

func TestSizeLimitEvictsThenCopies(t *testing.T) {
	spawn(t, func(r rank) {
		var kept [][]byte
		for seed := range 8 {
			kept = append(kept, make([]byte, large))
			r.byRDMA(kept[seed], seed)
			require.LessOrEqual(t, r.peer().Counters["pool_pinned_bytes"], uint64(1<<20))
		}
		require.NotZero(t, r.peer().Counters["pool_evicted"])
		runtime.KeepAlive(kept)
		r.pass(make([]byte, 1<<20+4096), 9) // more than may ever be pinned
	}, "size_limit", "1m", "rcache_name", "flat")
}

func TestReusedAddressGivesNewBytes(t *testing.T) {
	t.Run("mapped", func(t *testing.T) {
		spawn(t, func(r rank) {
			buf, err := unix.Mmap(-1, 0, large, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
			require.NoError(t, err)
			for seed := range 3 {
				r.byRDMA(buf, seed)
				require.NoError(t, unix.Madvise(buf, unix.MADV_DONTNEED))
			}
			for seed := range 4 {
				r.byRDMA(make([]byte, large), seed)
				debug.FreeOSMemory()
			}
		})
	})
	t.Run("alloc", func(t *testing.T) {
		spawn(t, func(r rank) {
			seen := map[*byte]bool{}
			for seed := range 4 {
				buf, err := r.Alloc(4 * large)
				require.NoError(t, err)
				seen[&buf[0]] = true
				r.pass(buf[:large], seed)
				require.NoError(t, r.Free(buf))
			}
			require.Less(t, len(seen), 4, "no address came back")
			require.Zero(t, r.peer().Counters["pool_hits"])
		}, "pool_rdma_foreign", "manual")
	})
}

func TestPutAndGet(t *testing.T) {
	spawn(t, func(r rank) {
		if r.Rank() == 0 {
			mem := make([]byte, large+3)
			w, err := r.Expose(mem, pool.ReadWrite)
			require.NoError(t, err)
			require.NoError(t, r.Send(r.ctx, 1, 0, w.Key()))
			_, err = r.Recv(r.ctx, 1, 0, nil)
			require.NoError(t, errors.Join(err, w.Close()))
			require.True(t, bytes.Equal(pattern(large, 1), mem[3:]))
			return
		}
		key, _, err := r.RecvBytes(r.ctx, 0, 0)
		require.NoError(t, err)
		got := make([]byte, large)
		require.NoError(t, errors.Join(r.Put(r.ctx, key, 3, pattern(large, 1)), r.Get(r.ctx, key, 3, got)))
		require.True(t, bytes.Equal(pattern(large, 1), got))
		require.Equal(t, "rdma", r.peer().CopyPath)
		require.NoError(t, r.Send(r.ctx, 0, 0, nil))
	})
}

func open(t *testing.T, name, value string) (transport.Transport, error) {
	needDevice(t)
	set, err := params.Load(params.Isolated(), params.With(name, value))
	require.NoError(t, err)
	component, err := transport.Lookup(set, "verbs")
	require.NoError(t, err)
	return component.New(transport.Env{Params: set, Secret: []byte("a secret for the test"), Host: "here"})
}

func TestAbsentHardwareIsNamed(t *testing.T) {
	for name, value := range map[string]string{"device": "absent", "port": "200", "gid_index": "250"} {
		_, err := open(t, "transport_verbs_"+name, value)
		require.ErrorContains(t, err, value)
	}
}

func TestReadOfWithdrawnMemoryIsSurvived(t *testing.T) {
	l, err := open(t, "leave_pinned", "0")
	require.NoError(t, err)
	near, err := l.Dial(t.Context(), l.Addr())
	require.NoError(t, err)
	far, err := l.Accept(t.Context())
	require.NoError(t, err)
	defer func() { require.NoError(t, errors.Join(l.Close(), near.Close(), far.Close())) }()

	reader, owner := near.(transport.Direct), far.(transport.Direct)
	for seed := range 2 {
		mem, got := pattern(large, seed), make([]byte, large)
		region, err := owner.Export(mem, pool.Read)
		require.NoError(t, err)
		owner.Unexport(region)
		require.ErrorIs(t, reader.Get(region, 0, got), transport.ErrIndirect)
		require.NoError(t, errors.Join(near.Send(transport.Header{}, nil), near.Flush(t.Context())))
		region, err = owner.Export(mem, pool.Read)
		require.NoError(t, err)
		require.Eventually(t, func() bool { return reader.Get(region, 0, got) == nil }, 20*time.Second, time.Millisecond)
		require.True(t, bytes.Equal(mem, got))
		owner.Unexport(region)
	}
}

func TestPartitionServiceLevelAndTrafficClass(t *testing.T) {
	spawn(t, func(r rank) { r.pass(make([]byte, 1<<20), 1) },
		"transport_verbs_pkey", "0x7fff", "transport_verbs_service_level", "15", "transport_verbs_traffic_class", "255")
	set, err := params.Load(params.Isolated(), params.With("transport_verbs_pkey", "0x8123"))
	require.NoError(t, err)
	_, err = comm.Init(t.Context(), comm.WithParams(set))
	require.ErrorContains(t, err, "not in partition 0x8123")
}
