//go:build linux

package hosts

import "testing"

// Containers on one machine have one host_id, but cannot reach each other's abstract sockets.
func TestNetworkNamespacesWithOneHostIDAreJoinedByTCP(t *testing.T) {
	hosts := twoHosts(t)
	address(hosts, front.v4)
	j := startJob(hosts, front.v4, "host_id", "one")
	j.exchange()
	j.finish()
}
