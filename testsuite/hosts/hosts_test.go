//go:build linux

package hosts

import (
	"bytes"
	"io"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/params"
)

// ports has room for exactly the two ranks of a host.
var (
	ports     = []uint16{7100, 7101}
	portRange = []string{"transport_tcp_port_min", strconv.Itoa(int(ports[0])), "transport_tcp_port_max", strconv.Itoa(int(ports[1]))}
)

func TestVaderWithinAHostAndTCPBetween(t *testing.T) {
	all := []netip.Prefix{front.v4, front.v6, back.v4, back.v6}
	for _, c := range []struct {
		name     string
		networks []netip.Prefix // the rendezvous is in the first
		pairs    []string
		want     netip.Prefix
	}{
		{"IPv4", all[:1], nil, front.v4},
		{"IPv6", all[1:2], nil, front.v6},
		{"include a name", all, []string{"transport_tcp_if_include", back.name}, back.v4},
		{"include a prefix", all, []string{"transport_tcp_if_include", back.v6.String()}, back.v6},
		{"exclude a name", all, []string{"transport_tcp_if_exclude", front.name}, back.v4},
		{"exclude a name and a prefix", all, []string{"transport_tcp_if_exclude", back.name + "," + front.v4.String()}, front.v6},
	} {
		t.Run(c.name, func(t *testing.T) {
			hosts := twoHosts(t)
			address(hosts, c.networks...)
			j := startJob(hosts, c.networks[0], slices.Concat(portRange, c.pairs)...)
			j.exchange()
			accepted := 0
			for _, h := range hosts {
				var listening []uint16
				for _, end := range h.sockets("listening") {
					if end.Port() != rendezvousPort {
						listening = append(listening, end.Port())
					}
				}
				require.ElementsMatch(t, ports, listening)
				for _, end := range h.sockets("established") {
					if slices.Contains(ports, end.Port()) {
						require.Equal(t, h.in(c.want), end.Addr())
						accepted++
					}
				}
			}
			require.GreaterOrEqual(t, accepted, 4, "four pairs span the hosts")
			j.finish()
		})
	}
}

func TestCutLinkFailsIdleReceiversAndSenders(t *testing.T) {
	t.Parallel()
	const (
		timeout = 2 * time.Second
		slack   = 8 * time.Second // for a busy machine; the default time-out is a minute
	)
	// With the rendezvous on the other link, only tcp itself can notice.
	for name, rendezvous := range map[string]netip.Prefix{"with the rendezvous": back.v4, "without the rendezvous": front.v4} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			hosts := twoHosts(t)
			address(hosts, front.v4, back.v4)
			j := startJob(hosts, rendezvous, "transport_tcp_if_include", back.name, "transport_tcp_timeout", timeout.String())
			j.exchange()
			j[0].order(listen, 2)
			j[2].order(listen, 0)
			j[1].order(flood, 3)
			j[3].order(drain, 1)
			j[3].succeeds()

			hosts[1].must("ip link set dev %s down", back.name)
			cut := time.Now()
			for rank, p := range j {
				r := p.report()
				require.Equal(t, []int{rank ^ 2}, r.Gone, "rank %d: %s", rank, r.Error)
				t.Logf("rank %d, by %v: %s", rank, time.Since(cut).Round(time.Millisecond), r.Error)
			}
			require.Less(t, time.Since(cut), timeout+slack)

			for rank, p := range j { // each host's own pair goes on
				p.order(exchange, rank^1)
			}
			for _, p := range j {
				p.succeeds()
			}
		})
	}
}

func TestStrangersGetNowhere(t *testing.T) {
	hosts := twoHosts(t)
	address(hosts, front.v4)
	j := startJob(hosts, front.v4, portRange...)
	// Before the ranks have connected to each other, and after.
	for range 2 {
		for _, port := range ports {
			to := netip.AddrPortFrom(hosts[0].in(front.v4), port)
			hosts[1].dial(to) // stays open and silent
			require.NoError(t, hosts[1].dial(to).Close())
			for _, garbage := range [][]byte{
				bytes.Repeat([]byte("GET / HTTP/1.1\r\n\r\n"), 100), make([]byte, 4<<10), bytes.Repeat([]byte{0xff}, 4<<10), noise(1<<20, 1),
			} {
				conn := hosts[1].dial(to)
				_, _ = conn.Write(garbage) // the rank may hang up first
				answer, err := io.ReadAll(conn)
				require.NotErrorIs(t, err, os.ErrDeadlineExceeded, "the rank must hang up")
				require.Less(t, len(answer), 1<<10, "more than a challenge")
				require.NotContains(t, string(answer), secret)
			}
		}
		j.exchange()
	}
	j.finish()
}

// The client speaks the protocol and knows the rank's address. The same client
// with the secret shows that nothing else keeps it out.
func TestClientWithoutTheSecretIsRefused(t *testing.T) {
	hosts := twoHosts(t)
	address(hosts, front.v4)
	j := startJob(hosts, front.v4, "transport", "self,vader,tapped", "transport_tapped_use", "true")
	j[0].order(exchange)
	target := j[0].succeeds().Tap
	set, err := params.Load(params.Isolated())
	require.NoError(t, err)
	dial := func(secret []byte) error {
		return hosts[1].do(func() error {
			client, err := openTCP(transport.Env{Params: set, Secret: secret, Host: "stranger", MultiHost: true})
			if err != nil {
				return err
			}
			defer client.Close()
			// The target has one address, which Dial tries on this thread, and so in its namespace.
			conn, err := client.Dial(t.Context(), target.Addr)
			if err != nil {
				return err
			}
			return conn.Close()
		})
	}
	require.ErrorContains(t, dial([]byte("a guess")), "secret")
	require.NoError(t, dial(target.Secret))
	for _, p := range j {
		p.order(exchange, 0, 1, 2, 3)
	}
	for _, p := range j {
		require.Contains(t, p.succeeds().Transports, "tapped")
	}
	j.finish()
}

func TestRankWithAnotherSecretIsRefusedAndTheJobStarts(t *testing.T) {
	hosts := twoHosts(t)
	address(hosts, front.v4)
	var j job
	at := hosts[0].in(front.v4)
	for rank := range ranks - 1 {
		j[rank] = hosts[rank/2].start(rank, at)
	}
	require.Contains(t, hosts[1].start(3, at, "secret", "the secret of another job").report().Error, "secret")
	j[3] = hosts[1].start(3, at)
	for _, p := range j {
		p.succeeds()
	}
	j.exchange()
	j.finish()
}

// Each host also has idle bridges, before and after its real address, and a route that swallows
// whatever is sent to the other's.
func TestAddressesThatLeadNowhereDelayNobody(t *testing.T) {
	hosts := twoHosts(t)
	address(hosts, front.v4)
	for i, h := range hosts {
		h.must("ip address add 172.%d.0.1/16 dev %s", 17+i, back.name)
		h.must("ip address add 203.0.113.%d/24 dev %s", 1+i, back.name)
		h.must("ip neighbour add 203.0.113.%d lladdr 02:00:00:00:00:99 dev %s", 2-i, back.name)
		h.must("ip route add default via 203.0.113.%d", 2-i)
	}
	// The real addresses are on routed subnets, so they are not the likeliest.
	for i, h := range hosts {
		h.must("ip address del %s/24 dev %s", h.in(front.v4), front.name)
		h.must("ip address add %s/32 dev %s", h.in(front.v4), front.name)
		h.must("ip route add %s dev %s", hosts[1-i].in(front.v4), front.name)
	}
	startJob(hosts, front.v4, "transport_tcp_timeout", "1h").exchange()
}

func TestANamedInterfaceIsUsedWithOnlyLinkLocalAddresses(t *testing.T) {
	for _, format := range []string{"169.254.7.%d/16 dev back", "fe80::7:%d/64 dev back nodad"} {
		hosts := twoHosts(t)
		address(hosts, front.v4)
		for i, h := range hosts {
			h.must("ip address flush dev back")
			h.must("ip address add "+format, 1+i)
		}
		startJob(hosts, front.v4, "transport_tcp_if_include", back.name).exchange()
	}
}
