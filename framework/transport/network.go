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
	"time"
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
	socket, err := n.listen(host)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	t.port = socket.Addr().(*net.TCPAddr).AddrPort().Port()
	// An address is its fields between zero bytes: a place, which is one host's
	// one network namespace; a token that tells this listener from a later one on
	// its port; the port; and the IP addresses.
	addr := t.place + "\x00" + strconv.FormatUint(rand.Uint64(), 36) + "\x00" + strconv.Itoa(int(t.port))
	for _, p := range t.prefixes {
		if next := addr + "\x00" + p.Addr().String(); len(next) <= MaxAddr {
			addr = next
		}
	}
	t.listener = listener[*net.TCPConn]{name: name, secret: env.Secret, addr: []byte(addr), admit: t.admit, setup: setup}
	if err := t.open(socket); err != nil {
		return nil, err
	}
	return t, nil
}

func networkNamespace() string {
	link, _ := os.Readlink("/proc/self/ns/net")
	return link
}

type network struct {
	listener[*net.TCPConn]
	place    string
	port     uint16
	prefixes []netip.Prefix
	timeout  time.Duration
}

func (t *network) owns(addr netip.Addr) bool {
	return slices.ContainsFunc(t.prefixes, func(p netip.Prefix) bool { return p.Addr() == addr })
}

// admit readies a socket, and refuses one that came in by an address not chosen.
func (t *network) admit(sock *net.TCPConn) error {
	local := sock.LocalAddr().(*net.TCPAddr).AddrPort()
	if local.Port() == t.port && !t.owns(local.Addr().Unmap()) {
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
		conn, err := t.dial(ctx, addr, func() (*net.TCPConn, error) { return dialBesideSpares(ctx, dialer, to) })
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
