package boot

import (
	"errors"
	"net"
	"slices"
	"time"
)

// loopbackGrace is how long whoever has made our network namespace may take to bring loopback up.
const loopbackGrace = 2 * time.Second

var errLoopbackDown = errors.New(`it is on this host, which cannot reach its own addresses while the loopback interface is down; bring that up, as with "ip link set lo up"`)

// needsLoopback reports whether a dial has failed on its way to an address of this host, while the
// loopback interface is down. A new network namespace starts so.
func needsLoopback(failure error) bool {
	op, ok := errors.AsType[*net.OpError](failure)
	if !ok {
		return false
	}
	to, ok := op.Addr.(*net.TCPAddr)
	interfaces, _ := net.Interfaces() // without them, we go on waiting
	down := slices.ContainsFunc(interfaces, func(i net.Interface) bool { return i.Flags&(net.FlagLoopback|net.FlagUp) == net.FlagLoopback })
	if !ok || !down {
		return false
	}
	own, _ := net.InterfaceAddrs()
	return to.IP.IsLoopback() || slices.ContainsFunc(own, func(a net.Addr) bool {
		prefix, ok := a.(*net.IPNet)
		return ok && prefix.IP.Equal(to.IP)
	})
}
