package transport

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/gomca/gomca/framework/internal/unixsock"
	"github.com/gomca/gomca/framework/transport/internal/listener"
)

// ListenLocal returns a [Transport] that connects processes of one host by Unix
// sockets, named after the component. It checks uid and secret at both ends,
// and then calls setup at each to make the connection.
//
// Setup may block on the socket, which is closed if the dial is cancelled or the transport
// closes. It runs concurrently for different sockets. On success the connection owns the socket.
func ListenLocal(env Env, name string, setup func(sock *net.UnixConn, dialer bool) (Conn, error)) (Transport, error) {
	if env.Guests {
		return upgrader(setup), nil
	}
	path := "@gomca-" + name + "-" + rand.Text()
	switch {
	case env.SocketPrefix != "":
		path = env.SocketPrefix + "." + name
	case runtime.GOOS != "linux": // no abstract names
		path = filepath.Join(os.TempDir(), path[1:])
	}
	socket, err := unixsock.Listen(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	l := &local{host: env.Host, folder: filepath.Dir(path)}
	l.Listener = listener.Listener[*net.UnixConn, Conn]{
		Name: name, Secret: env.Secret, Admit: unixsock.RequireSameUser, Setup: setup, ErrGone: ErrGone, ErrClosed: ErrClosed,
		// Only the last element travels: a peer may see the folder elsewhere.
		Address: []byte(env.Host + "\x00" + filepath.Base(path)),
	}
	if err := l.Open(socket); err != nil {
		return nil, err
	}
	return l, nil
}

type local struct {
	listener.Listener[*net.UnixConn, Conn]
	host   string
	folder string // "." for abstract names
}

// path returns the socket behind a peer's address.
func (l *local) path(addr []byte) (string, bool) {
	host, name, _ := strings.Cut(string(addr), "\x00")
	if host != l.host || name == "" || strings.ContainsAny(name, "/\x00") {
		return "", false
	}
	if l.folder == "." {
		return name, name[0] == '@'
	}
	return filepath.Join(l.folder, name), true
}

func (l *local) Reaches(addr []byte) bool {
	_, ok := l.path(addr)
	return ok
}

func (l *local) Dial(ctx context.Context, addr []byte) (Conn, error) {
	path, ok := l.path(addr)
	if !ok {
		return nil, fmt.Errorf("%s: %q is not an address on this host", l.Name, addr)
	}
	return l.Connect(ctx, addr, func() (*net.UnixConn, error) { return unixsock.Dial(ctx, path) })
}

// An upgrader is a transport with no address of its own.
type upgrader func(sock *net.UnixConn, dialer bool) (Conn, error)

func (u upgrader) Upgrade(sock *net.UnixConn, dialer bool) (Conn, error) { return u(sock, dialer) }

func (upgrader) Addr() []byte                               { return nil }
func (upgrader) Reaches([]byte) bool                        { return false }
func (upgrader) Dial(context.Context, []byte) (Conn, error) { return nil, ErrClosed }
func (upgrader) Accept(context.Context) (Conn, error)       { return nil, ErrClosed }
func (upgrader) Close() error                               { return nil }
