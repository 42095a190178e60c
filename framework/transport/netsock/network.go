package netsock

import (
	"cmp"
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
	"sync"
	"time"

	"github.com/gomca/gomca/framework/internal/secret"
	"github.com/gomca/gomca/framework/internal/spare"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/framework/transport/internal/listener"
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

// ListenNetwork is [transport.ListenLocal] over TCP: both ends prove the secret, and then
// call setup. Nothing is encrypted. It listens on loopback alone unless the job
// spans hosts.
func ListenNetwork(env transport.Env, name string, n Network, setup func(sock *net.TCPConn, dialer bool) (transport.Conn, error)) (transport.Transport, error) {
	t := &network{place: env.Host + "/" + networkNamespace(), timeout: n.Timeout, worked: map[netip.Addr]bool{}}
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
		if next := addr + "\x00" + p.Addr().String(); len(next) <= transport.MaxAddr {
			addr = next
		}
	}
	t.Listener = listener.Listener[*net.TCPConn, transport.Conn]{
		Name: name, Secret: env.Secret, Address: []byte(addr), Admit: t.admit, Setup: setup,
		ErrGone: transport.ErrGone, ErrClosed: transport.ErrClosed,
	}
	if err := t.Open(socket); err != nil {
		return nil, err
	}
	return t, nil
}

func networkNamespace() string {
	link, _ := os.Readlink("/proc/self/ns/net")
	return link
}

type network struct {
	listener.Listener[*net.TCPConn, transport.Conn]
	place    string
	port     uint16
	prefixes []address
	timeout  time.Duration

	mu     sync.Mutex
	worked map[netip.Addr]bool // the addresses at which a peer has answered
}

func (t *network) owns(addr netip.Addr) bool {
	return slices.ContainsFunc(t.prefixes, func(p address) bool { return p.Addr() == addr })
}

// maxKeepAlive is the longest time that Linux takes for a keep-alive.
const maxKeepAlive = 32767 * time.Second

// admit readies a socket, and refuses one that came in by an address not chosen.
func (t *network) admit(sock *net.TCPConn) error {
	local := sock.LocalAddr().(*net.TCPAddr).AddrPort()
	if local.Port() == t.port && !t.owns(local.Addr().Unmap().WithZone("")) {
		return errors.New("the connection came by an address that if_include or if_exclude rules out")
	}
	// Probes start halfway, and the kernel gives up at the time-out.
	clamp := func(d time.Duration) time.Duration { return min(max(time.Second, d), maxKeepAlive) }
	err := sock.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: clamp(t.timeout / 2), Interval: clamp(t.timeout / 8), Count: 4})
	return errors.Join(err, limitSilence(sock, t.timeout))
}

// candidates returns where to dial a peer, the likeliest first.
func (t *network) candidates(addr []byte) []netip.AddrPort {
	fields := strings.Split(string(addr), "\x00")
	if len(fields) < 4 || len(addr) > transport.MaxAddr {
		return nil
	}
	port, err := strconv.ParseUint(fields[2], 10, 16)
	if err != nil || port == 0 {
		return nil
	}
	// Hosts that a parameter tells apart may still share a loopback.
	_, namespace, _ := strings.Cut(t.place, "/net:")
	_, theirs, _ := strings.Cut(fields[0], "/net:")
	beside := fields[0] == t.place || namespace != "" && theirs == namespace && t.prefixes[0].Addr().IsLoopback()
	apart := namespace != "" && theirs != "" && theirs != namespace
	var near, far []netip.AddrPort
	for _, field := range fields[3:] {
		ip, err := netip.ParseAddr(field)
		switch {
		case err != nil:
			return nil
		case ip.IsLoopback() && !beside:
		case ip.Is6() && ip.IsLinkLocalUnicast(): // it may be on any link of ours that has such an address
			for _, p := range t.prefixes {
				if p.Contains(ip) {
					far = append(far, netip.AddrPortFrom(ip.WithZone(p.zone), uint16(port)))
				}
			}
		case apart && t.owns(ip): // it leads back to our own namespace, whose refusal would pass for the peer's
		case fields[0] != t.place && t.owns(ip) && len(fields) > 4:
			// Both hosts have it, as with a container bridge; it is the last resort.
			far = append(far, netip.AddrPortFrom(ip, uint16(port)))
		case slices.ContainsFunc(t.prefixes, func(p address) bool { return p.Contains(ip) }):
			near = append(near, netip.AddrPortFrom(ip, uint16(port)))
		default:
			far = slices.Insert(far, 0, netip.AddrPortFrom(ip, uint16(port)))
		}
	}
	return append(near, far...)
}

func (t *network) Reaches(addr []byte) bool { return len(t.candidates(addr)) > 0 }

// stagger is the head start that each of a peer's addresses has over the next.
const stagger = 150 * time.Millisecond

// Dial races the peer's addresses, since some may lead nowhere.
func (t *network) Dial(ctx context.Context, addr []byte) (transport.Conn, error) {
	candidates := t.candidates(addr)
	if len(candidates) == 0 {
		return nil, fmt.Errorf("%s: %q is no address that we can reach", t.Name, addr)
	}
	if len(candidates) == 1 {
		conn, err := t.dialOne(ctx, addr, candidates[0])
		if err != nil {
			err = cmp.Or(ctx.Err(), err)
		}
		return conn, err
	}
	t.mu.Lock()
	known := slices.IndexFunc(candidates, func(to netip.AddrPort) bool { return t.worked[to.Addr()] })
	t.mu.Unlock()
	if known > 0 {
		candidates[0], candidates[known] = candidates[known], candidates[0]
	}
	race, end := context.WithCancel(ctx)
	defer end()
	type outcome struct {
		to   netip.AddrPort
		conn transport.Conn
		err  error
	}
	outcomes := make(chan outcome)
	var winner transport.Conn
	var failures []error
	for started, running := 0, 0; running > 0 || started < len(candidates) && race.Err() == nil; {
		var next <-chan time.Time
		if started < len(candidates) && race.Err() == nil {
			go func(to netip.AddrPort) {
				conn, err := t.dialOne(race, addr, to)
				outcomes <- outcome{to, conn, err}
			}(candidates[started])
			started, running, next = started+1, running+1, time.After(stagger)
		}
		select {
		case <-next:
		case o := <-outcomes:
			running--
			switch {
			case o.err != nil:
				failures = append(failures, o.err)
			case winner != nil:
				_ = o.conn.Close()
			default:
				winner = o.conn
				end()
				t.noteWorked(o.to.Addr())
			}
		}
	}
	if winner != nil {
		return winner, nil
	}
	return nil, cmp.Or(ctx.Err(), dialError(failures))
}

// dialError sums up the failures at all of a peer's addresses. One refusal proves little, since
// that address may lead to another host or meet a firewall. So the result matches [transport.ErrGone] only
// if every address has shown that the peer is not there: it refused, or another process answered.
// Otherwise the result holds just the failures that leave the question open.
func dialError(failures []error) error {
	inconclusive := slices.DeleteFunc(slices.Clone(failures), func(err error) bool {
		return errors.Is(err, transport.ErrGone) || errors.Is(err, secret.ErrWrong)
	})
	return cmp.Or(errors.Join(inconclusive...), errors.Join(failures...))
}

// noteWorked leaves out an address of our own, which another host may have too.
func (t *network) noteWorked(addr netip.Addr) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.worked[addr] = !t.owns(addr)
}

func (t *network) dialOne(ctx context.Context, addr []byte, to netip.AddrPort) (transport.Conn, error) {
	dial := func(d *net.Dialer) (*net.TCPConn, error) { return d.DialTCP(ctx, "tcp", netip.AddrPort{}, to) }
	conn, err := t.Connect(ctx, addr, func() (*net.TCPConn, error) { return spare.Dial(net.Dialer{Timeout: t.timeout}, dial) })
	if err != nil && (ctx.Err() != nil || errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, context.DeadlineExceeded)) {
		// It must not pass for the end of the caller's own context.
		err = fmt.Errorf("%s: no answer from %v", t.Name, to)
	}
	return conn, err
}
