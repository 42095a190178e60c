package transport

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/gomca/gomca/registry"
)

// Network says where [ListenNetwork] listens. The zero value is any interface and
// any port.
type Network struct {
	// Include and Exclude hold interface names and CIDR prefixes. An address is
	// used if it matches Include, or Include is empty, and does not match Exclude.
	Include, Exclude []string
	// PortMin and PortMax bound the port. With both 0 the system picks one.
	PortMin, PortMax int
	// Timeout is how long a peer's host may stay silent before the connection
	// fails. Zero means a minute.
	Timeout time.Duration

	_ struct{}
}

// ListenNetwork is [ListenLocal] over TCP: both ends prove the secret, and then
// call setup. Nothing is encrypted. It listens on loopback alone unless the job
// spans hosts.
func ListenNetwork(env Env, name string, n Network, setup func(sock *net.TCPConn, dialer bool) (Conn, error)) (Transport, error) {
	t := &network{place: env.Host + "/" + networkNamespace(), timeout: n.Timeout}
	if t.timeout <= 0 {
		t.timeout = time.Minute
	}
	var err error
	if t.prefixes, err = n.prefixes(env.MultiHost); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	host := "" // every address; admit turns away those that were not chosen
	if !env.MultiHost {
		t.prefixes = t.prefixes[:1]
		host = t.prefixes[0].Addr().String()
	}
	listener, err := n.listen(host)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	// An address is its fields between zero bytes: a place, which is one host's
	// one network namespace; a token that tells this listener from a later one on
	// its port; the port; and the IP addresses.
	addr := t.place + "\x00" + strconv.FormatUint(rand.Uint64(), 36) + "\x00" + strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
	for _, p := range t.prefixes {
		if next := addr + "\x00" + p.Addr().String(); len(next) <= MaxAddr {
			addr = next
		}
	}
	t.door = door[*net.TCPConn]{name: name, secret: env.Secret, addr: []byte(addr), listener: listener, admit: t.admit, setup: setup}
	if err := t.open(); err != nil {
		return nil, err
	}
	return t, nil
}

func networkNamespace() string {
	link, _ := os.Readlink("/proc/self/ns/net")
	return link
}

// prefixes returns the addresses to publish, IPv4 first. A job on one host gets
// loopback, whatever the lists say of other interfaces.
func (n Network) prefixes(multiHost bool) ([]netip.Prefix, error) {
	for _, entry := range slices.Concat(n.Include, n.Exclude) {
		if _, err := netip.ParsePrefix(entry); err != nil && (strings.Contains(entry, "/") || net.ParseIP(entry) != nil) {
			return nil, fmt.Errorf("%q in if_include or if_exclude is neither an interface's name nor a prefix such as 10.0.0.0/8", entry)
		}
	}
	interfaces, err := net.Interfaces()
	if outOfDescriptors(err) {
		return nil, fmt.Errorf("list the network interfaces: %w", err)
	}
	if err != nil {
		return nil, registry.Unavailable("cannot list the network interfaces: %v", err)
	}
	var chosen, loopback []netip.Prefix
	var seen []string
	for _, ifc := range interfaces {
		addrs, _ := ifc.Addrs()
		for _, a := range addrs {
			p, err := netip.ParsePrefix(a.String())
			if err != nil || ifc.Flags&net.FlagUp == 0 || p.Addr().IsLinkLocalUnicast() {
				continue
			}
			seen = append(seen, ifc.Name+" "+p.String())
			if p.Addr().IsLoopback() {
				loopback = append(loopback, p)
			}
			// Across hosts, loopback is used only if it is asked for.
			wanted := matches(n.Include, ifc.Name, p.Addr()) || len(n.Include) == 0 && p.Addr().IsLoopback() != multiHost
			if wanted && !matches(n.Exclude, ifc.Name, p.Addr()) && (multiHost || p.Addr().IsLoopback()) {
				chosen = append(chosen, p)
			}
		}
	}
	if len(chosen) == 0 && (!multiHost || len(n.Include)+len(n.Exclude) == 0) {
		if chosen = loopback; len(chosen) == 0 {
			return nil, registry.Unavailable("no network interface is up")
		}
	}
	if len(chosen) == 0 {
		return nil, fmt.Errorf("if_include %q and if_exclude %q leave none of the addresses %q", n.Include, n.Exclude, seen)
	}
	slices.SortStableFunc(chosen, func(a, b netip.Prefix) int { return a.Addr().BitLen() - b.Addr().BitLen() })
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

type network struct {
	door[*net.TCPConn]
	place    string
	prefixes []netip.Prefix
	timeout  time.Duration
}

func (t *network) owns(addr netip.Addr) bool {
	return slices.ContainsFunc(t.prefixes, func(p netip.Prefix) bool { return p.Addr() == addr })
}

// admit readies a socket, and refuses one that came in by an address not chosen.
func (t *network) admit(sock *net.TCPConn) error {
	local := sock.LocalAddr().(*net.TCPAddr).AddrPort()
	if local.Port() == t.listener.Addr().(*net.TCPAddr).AddrPort().Port() && !t.owns(local.Addr().Unmap()) {
		return errors.New("the connection came by an address that if_include or if_exclude rules out")
	}
	// Probes start halfway, and the kernel gives up at the time-out.
	interval := max(time.Second, t.timeout/8)
	err := sock.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: max(time.Second, t.timeout/2), Interval: interval, Count: 4})
	return errors.Join(err, limitSilence(sock, t.timeout))
}

// candidates returns where to dial a peer, the likeliest first.
func (t *network) candidates(addr []byte) []netip.AddrPort {
	fields := strings.Split(string(addr), "\x00")
	if len(fields) < 4 || len(addr) > MaxAddr {
		return nil
	}
	port, err := strconv.ParseUint(fields[2], 10, 16)
	if err != nil || port == 0 {
		return nil
	}
	// Hosts that a parameter tells apart may still share a loopback.
	_, namespace, _ := strings.Cut(t.place, "/net:")
	beside := fields[0] == t.place || namespace != "" && strings.HasSuffix(fields[0], "/net:"+namespace) && t.prefixes[0].Addr().IsLoopback()
	var near, far []netip.AddrPort
	for _, field := range fields[3:] {
		ip, err := netip.ParseAddr(field)
		switch {
		case err != nil:
			return nil
		case ip.IsLoopback() && !beside:
		case fields[0] != t.place && t.owns(ip) && len(fields) > 4:
			// Both hosts have it, as with a container bridge; it is the last resort.
			far = append(far, netip.AddrPortFrom(ip, uint16(port)))
		case slices.ContainsFunc(t.prefixes, func(p netip.Prefix) bool { return p.Contains(ip) }):
			near = append(near, netip.AddrPortFrom(ip, uint16(port)))
		default:
			far = slices.Insert(far, 0, netip.AddrPortFrom(ip, uint16(port)))
		}
	}
	return append(near, far...)
}

func (t *network) Reaches(addr []byte) bool { return len(t.candidates(addr)) > 0 }

func (t *network) Dial(ctx context.Context, addr []byte) (Conn, error) {
	candidates := t.candidates(addr)
	if len(candidates) == 0 {
		return nil, fmt.Errorf("%s: %q is no address that we can reach", t.name, addr)
	}
	dialer := net.Dialer{Timeout: t.timeout / time.Duration(len(candidates))}
	var failures error
	for _, to := range candidates {
		conn, err := t.dial(ctx, addr, func() (*net.TCPConn, error) { return dialer.DialTCP(ctx, "tcp", netip.AddrPort{}, to) })
		if err == nil || ctx.Err() != nil {
			return conn, err
		}
		if errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, context.DeadlineExceeded) {
			// It must not pass for the end of the caller's own context.
			err = fmt.Errorf("%s: no answer from %v in %v", t.name, to, dialer.Timeout)
		}
		failures = errors.Join(failures, err)
	}
	return nil, failures
}
