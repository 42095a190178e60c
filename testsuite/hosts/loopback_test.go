//go:build linux

package hosts

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestALoopbackThatIsDownIsNamedWhereItMatters(t *testing.T) {
	t.Parallel()
	hosts := twoHosts(t)
	address(hosts, front.v4)
	for _, h := range hosts {
		h.must("ip link set dev lo down")
	}
	rendezvous := hosts[0].in(front.v4)
	elsewhere := hosts[1].start(2, rendezvous, "init_timeout", "1s")
	beside := []*process{hosts[0].start(1, rendezvous), hosts[0].start(1, netip.MustParseAddr("127.0.0.1"))}
	for _, p := range beside {
		require.Contains(t, p.report().Error, "the loopback interface is down")
	}
	require.Contains(t, elsewhere.report().Error, "rank 0 did not arrive")
}
