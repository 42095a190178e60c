//go:build linux

package hosts

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// Containers on one machine have one host_id, but cannot reach each other's abstract sockets.
func TestNetworkNamespacesWithOneHostIDAreJoinedByTCP(t *testing.T) {
	hosts := twoHosts(t)
	address(hosts, front.v4)
	j := startJob(hosts, front.v4, "host_id", "one")
	j.exchange()
	j.finish()
}

func TestNetworkNamespaceIsNamedIfNothingLeadsOutOfIt(t *testing.T) {
	hosts := twoHosts(t)
	address(hosts, front.v4)
	var j job
	for rank := range j {
		j[rank] = hosts[rank/2].start(rank, hosts[0].in(front.v4), "host_id", "one", "transport", "self,vader")
	}
	for _, p := range j {
		require.Contains(t, p.report().Error, "in another network namespace")
	}
}
