//go:build linux

package hosts

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/testsuite/internal/suite"
)

// patience bounds every wait. It is far below transport_tcp_timeout's default.
const patience = 20 * time.Second

// A link is a veth pair, with one name on both hosts.
type link struct {
	name   string
	v4, v6 netip.Prefix
}

var (
	front = link{"front", netip.MustParsePrefix("192.0.2.0/24"), netip.MustParsePrefix("2001:db8:1::/64")}
	back  = link{"back", netip.MustParsePrefix("198.51.100.0/24"), netip.MustParsePrefix("2001:db8:2::/64")}
)

// A host is a thread in a network namespace of its own. The sockets and
// processes that the thread makes are in that namespace too.
type host struct {
	t     *testing.T
	index int
	tid   int
	calls chan func()
}

// The main thread cannot end, so it must never become a host.
func init() { runtime.LockOSThread() }

// twoHosts returns hosts that are joined by the links front and back, and have no addresses yet.
func twoHosts(t *testing.T) [2]*host {
	t.Helper()
	hosts := [2]*host{newHost(t, 0), newHost(t, 1)}
	for i, l := range []link{front, back} {
		// Ends with the same index would take up to a second to come up.
		_, err := hosts[0].run(fmt.Sprintf("ip link add name %s index %d type veth peer name %[1]s index %[3]d netns %d",
			l.name, 100+i, 200+i, hosts[1].tid))
		suite.Need(t, "veth devices", err)
		for _, h := range hosts {
			h.must("ip link set dev %s up", l.name)
		}
	}
	for _, h := range hosts {
		h.must("ip link set dev lo up")
	}
	return hosts
}

// bridgedHosts returns hosts that have addresses in front.v4, on a bridge that the first one holds.
func bridgedHosts(t *testing.T, count int) []*host {
	t.Helper()
	hosts := []*host{newHost(t, 0)}
	_, err := hosts[0].run("ip link add name front type bridge")
	suite.Need(t, "bridge devices", err)
	for i := 1; i < count; i++ {
		hosts = append(hosts, newHost(t, i))
		_, err := hosts[0].run(fmt.Sprintf("ip link add name port%d index %d up master front type veth peer name front index 200 netns %d",
			i, 100+i, hosts[i].tid))
		suite.Need(t, "veth devices", err)
	}
	for _, h := range hosts {
		h.must("ip address add %s/%d dev front", h.in(front.v4), front.v4.Bits())
		h.must("ip link set dev front up")
		h.must("ip link set dev lo up")
	}
	hosts[0].awaitLinks(count)
	for _, h := range hosts[1:] {
		h.awaitLinks(1)
	}
	return hosts
}

func newHost(t *testing.T, index int) *host {
	t.Helper()
	for _, program := range []string{"ip", "ss"} {
		_, err := exec.LookPath(program)
		suite.Need(t, "iproute2", err)
	}
	h := &host{t: t, index: index, calls: make(chan func())}
	made := make(chan error)
	go func() {
		runtime.LockOSThread() // for good: the thread ends with this goroutine
		h.tid = unix.Gettid()
		made <- unix.Unshare(unix.CLONE_NEWNET)
		for call := range h.calls {
			call()
		}
	}()
	t.Cleanup(func() { close(h.calls) })
	suite.Need(t, "root, to make a network namespace", <-made)
	return h
}

// do runs f on the host.
func (h *host) do(f func() error) error {
	done := make(chan error)
	h.calls <- func() { done <- f() }
	return <-done
}

func (h *host) run(command string) (string, error) {
	argv := strings.Fields(command)
	var out []byte
	err := h.do(func() (err error) {
		out, err = exec.Command(argv[0], argv[1:]...).CombinedOutput()
		return err
	})
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", command, err, out)
	}
	return string(out), nil
}

func (h *host) must(format string, args ...any) string {
	h.t.Helper()
	out, err := h.run(fmt.Sprintf(format, args...))
	require.NoError(h.t, err)
	return out
}

// in returns the host's address in a network.
func (h *host) in(network netip.Prefix) netip.Addr {
	addr := network.Addr()
	for range h.index + 1 {
		addr = addr.Next()
	}
	return addr
}

// address puts both hosts in some of the links' networks.
func address(hosts [2]*host, networks ...netip.Prefix) {
	for _, network := range networks {
		device, flags := front.name, ""
		if network == back.v4 || network == back.v6 {
			device = back.name
		}
		if network.Addr().Is6() {
			_, err := os.Stat("/proc/sys/net/ipv6")
			suite.Need(hosts[0].t, "IPv6", err)
			flags = "nodad"
		}
		for _, h := range hosts {
			h.must("ip address add %s/%d dev %s %s", h.in(network), network.Bits(), device, flags)
		}
	}
	for _, h := range hosts {
		h.awaitLinks(2)
	}
}

// awaitLinks waits until so many links are in service, which the kernel does a moment after they are set up.
func (h *host) awaitLinks(count int) {
	for deadline := time.Now().Add(patience); strings.Count(h.must("ip -oneline link show"), "state UP") < count; {
		require.True(h.t, time.Now().Before(deadline), "the links stay down")
		time.Sleep(10 * time.Millisecond)
	}
}

// sockets returns the local ends of the host's TCP sockets in a state, as ss names it.
func (h *host) sockets(state string) (ends []netip.AddrPort) {
	h.t.Helper()
	for line := range strings.Lines(h.must("ss --no-header --numeric --tcp state %s", state)) {
		fields := strings.Fields(line)
		require.Len(h.t, fields, 4, line)
		end, err := netip.ParseAddrPort(strings.Replace(fields[2], "*", "[::]", 1))
		require.NoError(h.t, err, line)
		ends = append(ends, netip.AddrPortFrom(end.Addr().Unmap(), end.Port()))
	}
	return ends
}

// dial connects from the host.
func (h *host) dial(to netip.AddrPort) *net.TCPConn {
	h.t.Helper()
	var conn *net.TCPConn
	require.NoError(h.t, h.do(func() (err error) {
		conn, err = (&net.Dialer{Timeout: patience}).DialTCP(h.t.Context(), "tcp", netip.AddrPort{}, to)
		return err
	}))
	h.t.Cleanup(func() {
		if err := conn.Close(); !errors.Is(err, net.ErrClosed) {
			require.NoError(h.t, err)
		}
	})
	require.NoError(h.t, conn.SetDeadline(time.Now().Add(patience)))
	return conn
}
