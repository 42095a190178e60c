package rdma_test

import (
	"testing"

	_ "github.com/gomca/gomca/components/cache/flat"
	_ "github.com/gomca/gomca/components/cache/vb"
	_ "github.com/gomca/gomca/components/pool/rdma"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/testsuite/pooltest"
)

func TestConformance(t *testing.T) {
	for name, setting := range map[string]params.Option{
		"vb":            params.With("pool_rdma_rcache_name", "vb"),
		"flat":          params.With("pool_rdma_rcache_name", "flat"),
		"NotLeftPinned": params.With("pool_rdma_leave_pinned", "off"),
		"ManualForeign": params.With("pool_rdma_foreign", "manual"),
	} {
		t.Run(name, func(t *testing.T) {
			// The default limit follows RLIMIT_MEMLOCK, which the cases may exceed.
			pooltest.Run(t, "rdma", setting, params.With("pool_rdma_size_limit", "0"))
		})
	}
}
