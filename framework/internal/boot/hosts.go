package boot

import (
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/gomca/gomca/framework/internal/unixsock"
)

// unknownNetwork is in the place of a rank that cannot tell its network namespace.
var unknownNetwork = sha256.Sum256(nil)

// findHosts sorts the ranks into hosts, within which they connect by Unix sockets. All ranks
// come to the same result.
//
// An abstract socket cannot be reached from another network namespace, and the refusal looks
// like a death. Ranks that met at a path share its folder, so they use socket files there instead.
// Other ranks are not known to share anything, so each namespace becomes a host of its own, and
// the network joins them. Where some rank cannot tell its namespace, its host stays whole.
func (j *Job) findHosts(places []place, rendezvous string) {
	type digest = [sha256.Size]byte
	networks, unsure := map[digest]digest{}, map[digest]bool{} // by host
	several := map[digest]bool{}
	for _, p := range places {
		if network, seen := networks[p.host]; seen && network != p.network {
			several[p.host] = true
		}
		networks[p.host] = p.network
		unsure[p.host] = unsure[p.host] || p.network == unknownNetwork
	}
	shareFolder := isPath(rendezvous)
	divided := func(host digest) bool { return several[host] && !unsure[host] && !shareFolder }

	j.Hosts = make([]int, len(places))
	firstOn := map[place]int{}
	for rank, p := range places {
		host := place{host: p.host}
		if divided(p.host) {
			host.network = p.network
		}
		if _, seen := firstOn[host]; !seen {
			firstOn[host] = rank
		}
		j.Hosts[rank] = firstOn[host]
		if me := places[j.Rank]; divided(p.host) && p.host == me.host && p.network != me.network {
			j.Isolated = append(j.Isolated, rank)
		}
	}
	j.MultiHost = slices.Max(j.Hosts) > 0

	switch me := places[j.Rank]; {
	case divided(me.host):
		j.Host += fmt.Sprintf("+%x", me.network[:8])
	case shareFolder && (several[me.host] || unsure[me.host]):
		j.SocketPrefix = unixsock.Absolute(rendezvous)
	}
}
