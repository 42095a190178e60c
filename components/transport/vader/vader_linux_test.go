package vader

import (
	"fmt"
	"log"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/params"
)

// start opens a transport with parameters given as names and values.
func start(t *testing.T, settings ...string) transport.Transport {
	tr, _ := startWithMemory(t, settings...)
	return tr
}

func startWithMemory(t *testing.T, settings ...string) (transport.Transport, *pool.Pool) {
	opts := []params.Option{params.Isolated()}
	for ; len(settings) > 0; settings = settings[2:] {
		opts = append(opts, params.With("transport_vader_"+settings[0], settings[1]))
	}
	set, err := params.Load(opts...)
	require.NoError(t, err)
	memory, err := pool.Open(set, pool.WithComponent("shared"), pool.WithRegistrar(noPins{}))
	require.NoError(t, err)
	tr, err := open(transport.Env{Params: set, Memory: memory})
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = tr.Close(), memory.Close() })
	return tr, memory
}

type noPins struct{}

func (noPins) Register(addr, _ uintptr, _ pool.Access) (any, error) { return addr, nil }
func (noPins) Deregister(any) error                                 { return nil }

func link(t *testing.T, from, to transport.Transport) (near, far *conn) {
	a, err := from.Dial(t.Context(), to.Addr())
	require.NoError(t, err)
	b, err := to.Accept(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = a.Close(), b.Close() })
	return a.(*conn), b.(*conn)
}

func pass(t *testing.T, from, to *conn, frames int) {
	for i := range frames {
		require.NoError(t, from.Send(transport.Header{}, []byte{byte(i)}))
	}
	for i := range frames {
		require.True(t, to.Arm(transport.Readable, func() {}))
		_, p, ok, err := to.Poll()
		require.True(t, ok, err)
		require.Equal(t, []byte{byte(i)}, p)
		to.Release()
	}
}

func counter(c *conn, name string) (value uint64) {
	c.Count(func(n string, v uint64) {
		if n == name {
			value = v
		}
	})
	return value
}

// The clock stands still, since a box that carries so little is taken back after a second.
func TestFastBoxFollowsTheParameters(t *testing.T) { synctest.Test(t, fastBoxFollowsTheParameters) }

func fastBoxFollowsTheParameters(t *testing.T) {
	near, far := link(t, start(t), start(t))
	pass(t, near, far, 50)
	require.EqualValues(t, 256<<10, counter(near, "fast_box_bytes"))
	require.Zero(t, counter(far, "fast_box_bytes"), "the quiet direction")

	from, to := start(t, "fbox_threshold", "0", "fbox_size", "4k", "fbox_budget", "11k"), start(t)
	for _, want := range []uint64{4096, 4096, 0} {
		near, far = link(t, from, to)
		pass(t, near, far, 10)
		require.Equal(t, want, counter(near, "fast_box_bytes"))
	}
}

func TestFramesAllocateNothing(t *testing.T) {
	for _, budget := range []string{"0", "1m"} {
		near, far := link(t, start(t, "fbox_budget", budget), start(t))
		payload := make([]byte, 1000)
		require.Zero(t, testing.AllocsPerRun(1000, func() {
			err := near.Send(transport.Header{}, payload)
			if _, _, ok, _ := far.Poll(); !ok {
				t.Fatal("no frame:", err)
			}
			far.Release()
		}))
	}
}

func TestMechanismFollowsSettingAndMemory(t *testing.T) {
	for _, c := range []struct {
		setting   string
		alloc     bool
		want      transport.Mechanism
		preferred bool
	}{
		{"auto", true, transport.Mapped, true}, {"auto", false, transport.Kernel, false},
		{"attach", true, transport.Mapped, true}, {"attach", false, 0, false},
		{"cma", true, transport.Kernel, true}, {"cma", false, transport.Kernel, true},
		{"none", true, 0, false}, {"emulated", false, 0, false},
	} {
		t.Run(fmt.Sprintf("%s/alloc=%t", c.setting, c.alloc), func(t *testing.T) {
			if c.want == transport.Kernel {
				needCMA(t)
			}
			tr, memory := startWithMemory(t, "single_copy_mechanism", c.setting)
			owner, reader := link(t, tr, tr)
			buf, _, err := memory.Alloc(5, 0, pool.ReadWrite, 0)
			require.NoError(t, err)
			if !c.alloc {
				buf = make([]byte, 5)
			}
			copy(buf, "hello")
			r, err := transport.Direct(owner).Export(buf, pool.ReadWrite)
			if c.want == 0 {
				require.ErrorIs(t, err, transport.ErrIndirect)
				return
			}
			require.NoError(t, err)
			require.Equal(t, c.want, r.Mechanism)
			require.Equal(t, c.preferred, r.Preferred)
			got := make([]byte, 4)
			require.NoError(t, reader.Get(r, 1, got))
			require.NoError(t, reader.Get(r, 1, got))
			require.Equal(t, "ello", string(got))
			require.Equal(t, c.want == transport.Mapped, counter(reader, "attach_hits") == 1)
			require.NoError(t, reader.Put(r, 0, []byte("j")))
			require.Equal(t, []byte("jello"), buf)
		})
	}
}

// The import registers vader, and its parameters with it.
func Example() {
	set, err := params.Load(params.Isolated(), params.With("single_copy_mechanism", "attach"))
	if err != nil {
		log.Fatal(err)
	}
	vader, err := transport.Lookup(set, "vader")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(vader.Abilities)
	// Output: [processes shared-memory put-get attach latches upgrade]
}
