package vader

import (
	"runtime/debug"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/params"
)

var loaded byte

// faults reports whether reading *b raises a memory fault.
func faults(b *byte) (faulted bool) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() { _, faulted = recover().(interface{ Addr() uintptr }) }()
	loaded = *b
	return false
}

func TestPoolDebugUnmapsAtRelease(t *testing.T) {
	for _, checking := range []bool{false, true} {
		t.Run(strconv.FormatBool(checking), func(t *testing.T) {
			set, err := params.Load(params.Isolated(), params.With("pool_debug", strconv.FormatBool(checking)))
			require.NoError(t, err)
			memory, err := pool.Open(set, pool.WithComponent("shared"))
			require.NoError(t, err)
			tr, err := open(transport.Env{Params: set, Memory: memory})
			require.NoError(t, err)
			t.Cleanup(func() { _, _ = tr.Close(), memory.Close() })
			owner, reader := link(t, tr, tr)
			buf, _, err := memory.Alloc(5, 0, pool.ReadWrite, 0)
			require.NoError(t, err)
			copy(buf, "hello")
			r, err := owner.Export(buf, pool.Read)
			require.NoError(t, err)

			mapping, view, err := reader.acquire(r, false)
			require.NoError(t, err)
			require.Equal(t, "hello", string(view))
			mapping.Release()
			require.Equal(t, checking, faults(&view[0]))
		})
	}
}
