// Package tcp is the transport between hosts, and the only one between processes
// on systems other than Linux. Both ends of a connection prove the job's secret;
// what follows is not encrypted. Import it for its side effect, or through
// components/all.
//
// Each rank listens on one port, on loopback unless the job spans hosts.
// The parameters transport_tcp_if_include and transport_tcp_if_exclude choose the
// interfaces, and transport_tcp_port_min and transport_tcp_port_max the ports. A
// peer whose host is silent for transport_tcp_timeout counts as dead.
//
// A frame is a short head and its payload, written straight to a non-blocking socket.
// Long messages are read straight into the receiver's buffer. A message that has been
// sent is in the kernel, so it arrives even if its sender exits at once.
package tcp

import (
	"cmp"
	"time"

	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/framework/transport/netsock"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry"
)

var (
	include = params.List("transport_tcp_if_include", nil,
		"interfaces or CIDR prefixes to use between hosts; empty means all but loopback")
	exclude = params.List("transport_tcp_if_exclude", nil,
		"interfaces or CIDR prefixes not to use")
	portMin = params.Int("transport_tcp_port_min", 0, 0, 65535,
		"the lowest port to listen on; with port_max 0 too, the system picks", params.Synonyms("btl_tcp_port_min_v4"))
	portMax = params.Int("transport_tcp_port_max", 0, 0, 65535,
		"the highest port to listen on")
	portRange = params.Int("transport_tcp_port_range", 0, 0, 65535,
		"how many ports, from port_min or else from 1024, may be listened on; 0 leaves that to port_max", params.Synonyms("btl_tcp_port_range_v4"))
	timeout = params.Duration("transport_tcp_timeout", time.Minute, time.Second, 24*time.Hour,
		"how long a peer's host may stay silent before the peer counts as dead")
)

func init() {
	transport.Register(transport.Component{
		Name:      "tcp",
		Priority:  10,
		Help:      "TCP over IPv4 or IPv6, authenticated but not encrypted",
		Params:    []params.Decl{include, exclude, portMin, portMax, portRange, timeout},
		Abilities: []registry.Ability{transport.Processes},
		New: func(env transport.Env) (transport.Transport, error) {
			set := env.Params
			first, last := portMin.Get(set), portMax.Get(set)
			if count := portRange.Get(set); count > 0 {
				first = cmp.Or(first, 1024)
				last = min(cmp.Or(last, 65535), first+count-1)
			}
			return listen(env, netsock.Network{
				Include: include.Get(set), Exclude: exclude.Get(set),
				PortMin: first, PortMax: last, Timeout: timeout.Get(set),
			})
		},
	})
}
