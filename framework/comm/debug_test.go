package comm_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/params"
)

func TestPoolDebugReportsLeaksAndKeepsThemMapped(t *testing.T) {
	set, err := params.Load(params.Isolated(), params.With("pool_debug", "on"))
	require.NoError(t, err)
	c, err := comm.Init(t.Context(), comm.WithParams(set))
	require.NoError(t, err)
	freed, err := c.Alloc(100)
	require.NoError(t, err)
	require.NoError(t, c.Free(freed))
	kept, err := c.Alloc(5)
	require.NoError(t, err)
	copy(kept, "hello")

	err = c.Close()
	require.ErrorIs(t, err, pool.ErrLeaked)
	require.ErrorContains(t, err, "allocations: 1,")
	require.ErrorContains(t, err, "allocation of 5 bytes")
	require.ErrorContains(t, err, t.Name())
	require.Equal(t, "hello", string(kept))
	require.NoError(t, c.Free(kept))
}
