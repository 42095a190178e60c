// Package verbsdecl describes the verbs transport without cgo, so that the
// parameter reference can list it on any machine. It registers nothing.
package verbsdecl

import (
	"time"

	"github.com/gomca/gomca/framework/registrar"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry"
)

// The bounds of a connection's buffers, ours and a peer's alike.
const (
	MinSlots = 4
	MaxSlots = 1024
	MaxFrame = 1 << 20
)

// The component's parameters.
var (
	Device = params.String("transport_verbs_device", "",
		"the RDMA device, such as mlx5_0; empty means the one with the fastest active port")
	Port = params.Int("transport_verbs_port", 0, 0, 255,
		"the device's port; 0 means the fastest that is active")
	GIDIndex = params.Int("transport_verbs_gid_index", -1, -1, 255,
		"the port's GID to send from; -1 means routing by LID on InfiniBand, and on Ethernet prefers RoCE v2 over IPv4")
	PartitionKey = params.Int("transport_verbs_pkey", 0, 0, 0xffff,
		"the InfiniBand partition, such as 0x8001; 0 means the first in the port's table")
	ServiceLevel = params.Int("transport_verbs_service_level", 0, 0, 15,
		"the service level of packets, which on Ethernet is their VLAN priority")
	TrafficClass = params.Int("transport_verbs_traffic_class", 0, 0, 255,
		"the traffic class of packets that carry GIDs; under RoCE v2 its upper six bits are the DSCP")
	FrameSize = params.Size("transport_verbs_max_send_size", 8<<10, transport.MinFrame, MaxFrame,
		"the longest payload of a frame")
	Slots = params.Int("transport_verbs_buffers", 16, MinSlots, MaxSlots,
		"how many frames may be on their way to each peer; a connection pins about twice this many times max_send_size")
	RDMAMin = params.Size("transport_verbs_rdma_min", 64<<10, 1, 1<<30,
		"the length from which a message moves by RDMA")
	AckTimeout = params.Int("transport_verbs_ack_timeout", 18, 1, 31,
		"the device sends again after 4.096 microseconds times 2 to this power, and gives the peer up after 7 times")
	Include = params.List("transport_verbs_if_include", nil,
		"interfaces or CIDR prefixes on which to set connections up; empty means all but loopback")
	Exclude = params.List("transport_verbs_if_exclude", nil,
		"interfaces or CIDR prefixes on which not to set connections up")
	Timeout = params.Duration("transport_verbs_timeout", time.Minute, time.Second, 24*time.Hour,
		"how long an idle peer's host may stay silent before the peer counts as dead")
)

// Component returns the component, given the two parts that need libibverbs.
func Component(check func(*params.Set) error, open transport.Constructor) transport.Component {
	return transport.Component{
		Name:      "verbs",
		Priority:  30,
		Help:      "InfiniBand or RoCE through libibverbs, with RDMA on the program's own memory",
		Params:    []params.Decl{Device, Port, GIDIndex, PartitionKey, ServiceLevel, TrafficClass, FrameSize, Slots, RDMAMin, AckTimeout, Include, Exclude, Timeout},
		Abilities: []registry.Ability{transport.Processes, transport.PutGet},
		Check:     check,
		New:       open,
	}
}

// RegistrarDevice is the parameter of the registrar ibv.
var RegistrarDevice = params.String("registrar_ibv_device", "", "the RDMA device, such as mlx5_0; empty means the first")

// Registrar is [Component] for the registrar ibv.
func Registrar(check func(*params.Set) error, open registrar.Constructor) registrar.Component {
	return registrar.Component{
		Name:     "ibv",
		Priority: 30,
		Help:     "registers memory with an InfiniBand or RoCE device, in a protection domain of its own",
		Params:   []params.Decl{RegistrarDevice},
		Check:    check,
		New:      open,
	}
}

// Speed returns a port's rate in Mbit/s, from the active_speed and active_width of its attributes.
func Speed(speed, width uint8) int {
	lane := map[uint8]int{1: 2500, 2: 5000, 4: 10_000, 8: 10_000, 16: 14_000, 32: 25_000, 64: 50_000, 128: 100_000}
	lanes := map[uint8]int{1: 1, 2: 4, 4: 8, 8: 12, 16: 2}
	return lane[speed] * lanes[width]
}
