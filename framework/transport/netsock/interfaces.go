package netsock

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/gomca/gomca/framework/internal/rlimit"
	"github.com/gomca/gomca/registry"
)

// An address is one of ours, with its subnet.
type address struct {
	netip.Prefix
	zone string // the interface
}

// ownAddresses lists those of the interfaces that are up. A want of descriptors is an error, since it
// says nothing of what there is.
func ownAddresses() (own []address, err error) {
	interfaces, err := net.Interfaces()
	if rlimit.OutOfDescriptors(err) {
		return nil, fmt.Errorf("list the network interfaces: %w", err)
	}
	if err != nil {
		return nil, registry.Unavailable("cannot list the network interfaces: %v", err)
	}
	for _, ifc := range interfaces {
		addrs, err := ifc.Addrs()
		if rlimit.OutOfDescriptors(err) {
			return nil, fmt.Errorf("list the addresses of %s: %w", ifc.Name, err)
		}
		for _, a := range addrs {
			if p, err := netip.ParsePrefix(a.String()); err == nil && ifc.Flags&net.FlagUp != 0 {
				own = append(own, address{p, ifc.Name})
			}
		}
	}
	return own, nil
}

// prefixes returns the addresses to publish, IPv4 first. A job on one host gets
// loopback, whatever the lists say of other interfaces.
func (n Network) prefixes(multiHost bool) ([]address, error) {
	for _, entry := range slices.Concat(n.Include, n.Exclude) {
		if _, err := netip.ParsePrefix(entry); err != nil && (strings.Contains(entry, "/") || net.ParseIP(entry) != nil) {
			return nil, fmt.Errorf("%q in if_include or if_exclude is neither an interface's name nor a prefix such as 10.0.0.0/8", entry)
		}
	}
	own, err := ownAddresses()
	if err != nil {
		return nil, err
	}
	var chosen, loopback []address
	var seen []string
	for _, a := range own {
		ip := a.Addr()
		seen = append(seen, a.zone+" "+a.String())
		if ip.IsLoopback() {
			loopback = append(loopback, a)
		}
		// Across hosts, loopback and link-local addresses are used only if they are asked for.
		wanted := matches(n.Include, a.zone, ip) || len(n.Include) == 0 && ip.IsLoopback() != multiHost && !ip.IsLinkLocalUnicast()
		if wanted && !matches(n.Exclude, a.zone, ip) && (multiHost || ip.IsLoopback()) {
			chosen = append(chosen, a)
		}
	}
	if len(chosen) == 0 && (!multiHost || len(n.Include)+len(n.Exclude) == 0) {
		chosen = loopback
		if len(chosen) == 0 {
			return nil, registry.Unavailable("no network interface is up")
		}
	}
	if len(chosen) == 0 {
		return nil, fmt.Errorf("if_include %q and if_exclude %q leave none of the addresses %q", n.Include, n.Exclude, seen)
	}
	slices.SortStableFunc(chosen, func(a, b address) int { return a.Addr().BitLen() - b.Addr().BitLen() })
	return chosen, nil
}

func matches(list []string, name string, addr netip.Addr) bool {
	return slices.ContainsFunc(list, func(entry string) bool {
		p, err := netip.ParsePrefix(entry)
		return entry == name || err == nil && p.Contains(addr)
	})
}

// listen takes a free port of the range, starting anywhere so that ranks which
// start together seldom collide.
func (n Network) listen(host string) (net.Listener, error) {
	first, last := n.PortMin, n.PortMax
	switch {
	case first == 0 && last != 0:
		first = min(1024, last)
	case first != 0 && last == 0:
		last = 65535
	}
	if first < 0 || first > last || last > 65535 {
		return nil, fmt.Errorf("port_min %d and port_max %d are no range of ports", n.PortMin, n.PortMax)
	}
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	count := last - first + 1
	start := rand.IntN(count)
	for i := range count {
		port := first + (start+i)%count
		listener, err := config.Listen(context.Background(), "tcp", net.JoinHostPort(host, strconv.Itoa(port)))
		if !errors.Is(err, syscall.EADDRINUSE) {
			return listener, err
		}
	}
	return nil, fmt.Errorf("every port from %d to %d is in use: each rank on a host needs one, so widen port_min and port_max", first, last)
}
