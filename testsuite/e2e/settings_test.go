//go:build linux

package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/testsuite/commtest"
)

// exercise uses each kind of call once.
func (r rank) exercise() {
	peer := 1 - r.Rank()
	for _, size := range []int{8, 5 * kib, 600 * kib} {
		send := r.Isend(r.ctx, peer, 1, pattern(size, r.Rank()))
		r.expect(peer, 1, size, peer)
		r.wait(send)
	}
	if r.Rank() == 0 {
		r.expose(pattern(100*kib, 0), pool.Read, 1)
	} else {
		r.ok(verify(r.fetch(r.keyFrom(0), 100*kib), 0))
	}
	sums := slices.Repeat([]int64{1}, 20*kib)
	r.ok(comm.Allreduce(r.ctx, r.Comm, sums, sums, comm.Sum))
	require.EqualValues(r.t, 2, sums[len(sums)-1])
}

// companions are the settings without which a value at the end of its range contradicts another.
var companions = map[string][]string{
	"transport_sm_eager_limit=4194304":    {"transport_sm_max_send_size", "4m"},
	"transport_vader_eager_limit=4194304": {"transport_vader_max_send_size", "4m"},
	"transport_sm_max_send_size=512":      {"transport_sm_eager_limit", "512"},
	"transport_vader_max_send_size=512":   {"transport_vader_eager_limit", "512"},
}

func TestEachParameterWorksAtBothEndsOfItsRange(t *testing.T) {
	// These say where a job is, or ask for what two ranks cannot have.
	impossible := []string{"rank=", "size=", "init_timeout=1ms", "transport_tcp_port_min=65535", "transport_tcp_port_max=65535", "comm_linger=0s"}
	for _, decl := range params.Declared() {
		d := decl.Describe()
		if d.Min == d.Max || strings.HasSuffix(d.Name, "_priority") {
			continue
		}
		p := pathAuto
		for _, other := range mainPaths {
			if strings.HasPrefix(d.Name, "transport_"+other.transport) {
				p = other
			}
		}
		for _, end := range []int64{d.Min, d.Max} {
			value := strconv.FormatInt(end, 10)
			if d.Type == "duration" {
				value = time.Duration(end).String()
			}
			setting := d.Name + "=" + value
			if !slices.ContainsFunc(impossible, func(prefix string) bool { return strings.HasPrefix(setting, prefix) }) {
				t.Run(setting, func(t *testing.T) { run(t, 2, p.with(append(companions[setting], d.Name, value)...), rank.exercise) })
			}
		}
	}
}

func TestOpenMPIsValuesAreAccepted(t *testing.T) {
	for _, pair := range [][]string{
		{"mpi_leave_pinned", "-1"}, {"mpi_leave_pinned", "auto"}, {"btl_vader_free_list_max", "-1"}, {"btl_sm_free_list_max", "-1"},
		{"btl_vader_log_align", "23"}, {"smsc_xpmem_log_align", "23"}, {"btl_vader_fbox_max", "0"}, {"btl_vader_fbox_threshold", "1k"},
		{"btl_vader_single_copy_mechanism", "3"}, {"btl_tcp_if_exclude", "127.0.0.1/8,sppp"}, {"rcache", "grdma"}, {"mpool", "hugepage"},
	} {
		t.Run(strings.Join(pair, "="), func(t *testing.T) { run(t, 2, pathAuto.with(append(pair, "strict", "y")...), rank.exercise) })
	}
	set, err := params.Load(params.Isolated(), params.With("btl", "self,openib"))
	require.NoError(t, err)
	_, err = comm.Init(t.Context(), comm.WithParams(set))
	require.ErrorContains(t, err, "is named verbs")
}

func TestRanksListenWithinOpenMPIsPortRange(t *testing.T) {
	const first, count = 23170, 8
	opts := pathTCP.with("btl_tcp_port_min_v4", strconv.Itoa(first), "btl_tcp_port_range_v4", strconv.Itoa(count))
	commtest.Run(t, 3, func(ctx context.Context, c *comm.Comm) error {
		table, err := os.ReadFile("/proc/self/net/tcp")
		listening := 0
		for port := first; port < first+count; port++ {
			listening += strings.Count(string(table), fmt.Sprintf(":%04X 00000000:0000 0A", port))
		}
		assert.Equal(t, 3, listening)
		return errors.Join(err, c.Barrier(ctx))
	}, opts...)
}
