package transport

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/gomca/gomca/framework/cache"
)

// Wrap returns a component that works as the named one does, with each connection passed through
// wrap. That one's package must have been imported. Give the result a Name, and register it.
//
// A wrapper embeds the inner [Conn] and overrides what it likes. It calls the inner one only within
// the framework's calls. The inner connection's direct copies and counters stay in use, unless the
// wrapper has its own. [Filler], [Extractor] and [Reserver] do not, since they would bypass it.
func Wrap(inner string, wrap func(env Env, inner Conn) Conn) Component {
	base, ok := framework.Registered(inner)
	if !ok {
		panic(fmt.Sprintf("transport: cannot wrap %s: import its package", inner))
	}
	return Component{Abilities: base.Abilities, Check: base.Check, Notes: base.Notes, New: func(env Env) (Transport, error) {
		t, err := base.New(env)
		if err != nil {
			return nil, err
		}
		return wrapper{t, func(c Conn, err error) (Conn, error) {
			if err != nil {
				return nil, err
			}
			return &wrapped{wrap(env, c), c}, nil
		}}, nil
	}}
}

type wrapper struct {
	Transport
	wrap func(Conn, error) (Conn, error)
}

func (w wrapper) Dial(ctx context.Context, addr []byte) (Conn, error) {
	return w.wrap(w.Transport.Dial(ctx, addr))
}

func (w wrapper) Accept(ctx context.Context) (Conn, error) { return w.wrap(w.Transport.Accept(ctx)) }

func (w wrapper) Upgrade(sock *net.UnixConn, dialer bool) (Conn, error) {
	if u, ok := w.Transport.(Upgrader); ok {
		return w.wrap(u.Upgrade(sock, dialer))
	}
	return nil, errors.New("the wrapped transport is no Upgrader")
}

func (w wrapper) Caches() []cache.Stats {
	if owner, ok := w.Transport.(CacheOwner); ok {
		return owner.Caches()
	}
	return nil
}

type wrapped struct {
	Conn
	inner Conn
}

// As returns a connection as one of the optional interfaces. Unlike a type assertion, it sees
// through [Wrap].
func As[I any](c Conn) (offer I, ok bool) {
	w, isWrapped := c.(*wrapped)
	if !isWrapped {
		offer, ok = c.(I)
		return offer, ok
	}
	offer, ok = As[I](w.Conn)
	if ok {
		return offer, true
	}
	switch any(&offer).(type) {
	case *Filler, *Extractor, *Reserver:
		return offer, false
	}
	return As[I](w.inner)
}
