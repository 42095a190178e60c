//go:build verbs && linux

package verbs

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	_ "github.com/gomca/gomca/components/pool/rdma" // registers every buffer
	"github.com/gomca/gomca/components/registrar/ibv"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry"
)

const (
	minSlots, maxSlots = 4, 1024
	maxFrame           = 1 << 20
)

var (
	deviceName = params.String("transport_verbs_device", "",
		"the RDMA device, such as mlx5_0; empty means the first with an active port")
	portNumber = params.Int("transport_verbs_port", 0, 0, 255,
		"the device's port; 0 means the first that is active")
	gidIndex = params.Int("transport_verbs_gid_index", -1, -1, 255,
		"the port's GID to send from; -1 means routing by LID on InfiniBand, and on Ethernet prefers RoCE v2 over IPv4")
	frameSize = params.Size("transport_verbs_max_send_size", 8<<10, transport.MinFrame, maxFrame,
		"longest payload of a frame")
	slotCount = params.Int("transport_verbs_buffers", 16, minSlots, maxSlots,
		"frames under way to each peer; a connection pins about twice this many times max_send_size")
	rdmaMin = params.Size("transport_verbs_rdma_min", 64<<10, 1, 1<<30,
		"length from which a message moves by RDMA")
	ackTimeout = params.Int("transport_verbs_ack_timeout", 18, 1, 31,
		"the device sends again after 4.096 microseconds times 2 to this power, and gives the peer up after 7 times")
	include = params.List("transport_verbs_if_include", nil,
		"interfaces or CIDR prefixes on which to set connections up; empty means all but loopback")
	exclude = params.List("transport_verbs_if_exclude", nil,
		"interfaces or CIDR prefixes on which not to set connections up")
	timeout = params.Duration("transport_verbs_timeout", time.Minute, time.Second, 24*time.Hour,
		"how long an idle peer's host may stay silent before the peer counts as dead")
)

func init() {
	transport.Register(transport.Component{
		Name:      "verbs",
		Priority:  30,
		Help:      "InfiniBand or RoCE through libibverbs, with RDMA on the program's own memory",
		Params:    []params.Decl{deviceName, portNumber, gidIndex, frameSize, slotCount, rdmaMin, ackTimeout, include, exclude, timeout},
		Abilities: []registry.Ability{transport.Processes, transport.PutGet},
		Check: func(*params.Set) error {
			if len(ibv.Devices()) == 0 {
				return errors.New("this host has no RDMA device")
			}
			return nil
		},
		New: open,
	})
}

// An adapter is an open port and the pool that registers memory for it. The
// listener and each connection hold a reference.
type adapter struct {
	env       transport.Env
	registrar *ibv.Registrar
	port      port
	pool      *pool.Pool
	refs      atomic.Int64
}

func (a *adapter) release() error {
	if a.refs.Add(-1) > 0 {
		return nil
	}
	return errors.Join(a.pool.Close(), a.registrar.Close())
}

// openPort finds the port that the parameters ask for. Failing is an error only
// if they ask for something.
func openPort(set *params.Set) (*ibv.Registrar, port, error) {
	names := ibv.Devices()
	if len(names) == 0 {
		return nil, port{}, registry.Unavailable("this host has no RDMA device")
	}
	if name := deviceName.Get(set); name != "" {
		names = []string{name}
	}
	var reasons error
	for _, name := range names {
		r, err := ibv.Open(name)
		if err == nil {
			var p port
			if p, err = findPort(r, portNumber.Get(set), gidIndex.Get(set)); err == nil {
				return r, p, nil
			}
			err = errors.Join(fmt.Errorf("%s: %w", name, err), r.Close())
		}
		reasons = errors.Join(reasons, err)
	}
	if deviceName.Get(set) == "" && portNumber.Get(set) == 0 && gidIndex.Get(set) < 0 {
		return nil, port{}, registry.Unavailable("%v", reasons)
	}
	return nil, port{}, fmt.Errorf("verbs: check %s, %s and %s: %w", deviceName.Name(), portNumber.Name(), gidIndex.Name(), reasons)
}

func open(env transport.Env) (transport.Transport, error) {
	set := env.Params
	a := &adapter{env: env}
	var err error
	if a.registrar, a.port, err = openPort(set); err != nil {
		return nil, err
	}
	if a.pool, err = pool.Open(set, pool.WithComponent("rdma"), pool.WithRegistrar(a.registrar)); err != nil {
		return nil, errors.Join(fmt.Errorf("verbs: %w", err), a.registrar.Close())
	}
	a.refs.Store(1)
	l := &listener{adapter: a, link: 'I'}
	if a.port.ethernet {
		l.link = 'E'
	}
	network := transport.Network{Include: include.Get(set), Exclude: exclude.Get(set), Timeout: timeout.Get(set)}
	if l.Transport, err = transport.ListenNetwork(env, "verbs", network, l.connect); err != nil {
		return nil, errors.Join(err, a.release())
	}
	if len(l.Addr()) > transport.MaxAddr {
		return nil, errors.Join(fmt.Errorf("verbs: too many network addresses to publish; set %s", include.Name()), l.Close())
	}
	return l, nil
}

// A listener's address is a byte for the kind of link, then that of its socket.
type listener struct {
	transport.Transport
	link byte

	mu      sync.Mutex
	adapter *adapter // nil once closed
}

func (l *listener) Addr() []byte { return append([]byte{l.link}, l.Transport.Addr()...) }

func (l *listener) Reaches(addr []byte) bool {
	return len(addr) > 0 && addr[0] == l.link && l.Transport.Reaches(addr[1:])
}

func (l *listener) Dial(ctx context.Context, addr []byte) (transport.Conn, error) {
	if !l.Reaches(addr) {
		return nil, fmt.Errorf("verbs: %q is no address that we can reach", addr)
	}
	return l.Transport.Dial(ctx, addr[1:])
}

func (l *listener) connect(sock *net.TCPConn, dialer bool) (transport.Conn, error) {
	l.mu.Lock()
	a := l.adapter
	if a == nil {
		l.mu.Unlock()
		return nil, transport.ErrClosed
	}
	a.refs.Add(1)
	l.mu.Unlock()
	c := &conn{adapter: a, sock: sock}
	if err := c.establish(dialer); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (l *listener) Close() error {
	err := l.Transport.Close()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.adapter != nil {
		err = errors.Join(err, l.adapter.release())
		l.adapter = nil
	}
	return err
}
