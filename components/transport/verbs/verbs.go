//go:build verbs && linux

package verbs

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"

	"github.com/gomca/gomca/components/internal/verbsdecl"
	_ "github.com/gomca/gomca/components/pool/rdma" // registers every buffer
	"github.com/gomca/gomca/components/registrar/ibv"
	"github.com/gomca/gomca/framework/cache"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/framework/transport/netsock"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry"
)

func init() { transport.Register(verbsdecl.Component(check, open)) }

func check(*params.Set) error {
	if len(ibv.Devices()) == 0 {
		return errors.New("this host has no RDMA device")
	}
	return nil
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
	left := a.refs.Add(-1)
	if left > 0 {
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
	if name := verbsdecl.Device.Get(set); name != "" {
		names = []string{name}
	}
	var reasons error
	var owner *ibv.Registrar
	var best port
	for _, name := range names {
		r, err := ibv.Open(name)
		if err != nil {
			reasons = errors.Join(reasons, err)
			continue
		}
		if p, err := findPort(r, set); err != nil {
			reasons = errors.Join(reasons, fmt.Errorf("%s: %w", name, err))
		} else if owner == nil || p.speed > best.speed {
			r, owner, best = owner, r, p
		}
		if r != nil {
			_ = r.Close() // nothing is registered with it
		}
	}
	if owner != nil {
		return owner, best, nil
	}
	if verbsdecl.Device.Get(set) == "" && verbsdecl.Port.Get(set) == 0 && verbsdecl.GIDIndex.Get(set) < 0 && verbsdecl.PartitionKey.Get(set) == 0 {
		return nil, port{}, registry.Unavailable("%v", reasons)
	}
	return nil, port{}, fmt.Errorf("verbs: check %s, %s, %s and %s: %w",
		verbsdecl.Device.Name(), verbsdecl.Port.Name(), verbsdecl.GIDIndex.Name(), verbsdecl.PartitionKey.Name(), reasons)
}

func open(env transport.Env) (transport.Transport, error) {
	set := env.Params
	a := &adapter{env: env}
	var err error
	if a.registrar, a.port, err = openPort(set); err != nil {
		return nil, err
	}
	if a.pool, err = pool.Open(set, pool.WithComponent("rdma"), pool.WithRegistrar(a.registrar), pool.WithWatched(env.Memory)); err != nil {
		return nil, errors.Join(fmt.Errorf("verbs: %w", err), a.registrar.Close())
	}
	a.refs.Store(1)
	l := &listener{adapter: a, pool: a.pool, link: 'I'}
	if a.port.ethernet {
		l.link = 'E'
	}
	network := netsock.Network{Include: verbsdecl.Include.Get(set), Exclude: verbsdecl.Exclude.Get(set), Timeout: verbsdecl.Timeout.Get(set)}
	if l.Transport, err = netsock.ListenNetwork(env, "verbs", network, l.connect); err != nil {
		return nil, errors.Join(err, a.release())
	}
	if len(l.Addr()) > transport.MaxAddr {
		return nil, errors.Join(fmt.Errorf("verbs: too many network addresses to publish; set %s", verbsdecl.Include.Name()), l.Close())
	}
	return l, nil
}

// A listener's address is a byte for the kind of link, then that of its socket.
type listener struct {
	transport.Transport
	link byte
	pool *pool.Pool

	mu      sync.Mutex
	adapter *adapter // nil once closed
}

func (l *listener) Addr() []byte { return append([]byte{l.link}, l.Transport.Addr()...) }

// Caches implements [transport.CacheOwner].
func (l *listener) Caches() []cache.Stats {
	stats, _ := l.pool.Cache() // an rdma pool has one
	stats.Name = "transport verbs"
	return []cache.Stats{stats}
}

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
