// Package unixsock listens on and dials Unix stream sockets, and deals with
// what package net leaves to its caller: paths longer than sun_path, files
// left by a crash, a full backlog, and the peer's identity.
//
// An address is a path, or on Linux "@name" for the abstract namespace.
package unixsock

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/internal/spare"
)

// A Listener is a listening socket that owns its file, if it has one.
type Listener struct {
	*net.UnixListener

	address string
	path    string      // absolute, so that Close survives a change of folder
	file    fs.FileInfo // nil for an abstract name
	remove  sync.Once
}

// Listen listens on address. A socket file on which nobody listens is
// replaced. A live one, or a file of another kind, is left alone and gives an
// error matching EADDRINUSE. To tell live from dead, Listen connects, so a live
// listener sees a connection that closes at once.
func Listen(address string) (*Listener, error) { return ListenConfig{}.Listen(address) }

// A ListenConfig has the options of [Listen].
type ListenConfig struct {
	// Mode, unless it is nil, is the exact permissions of the socket file.
	Mode *fs.FileMode
	// Spelling is put before the last element of the path that is bound, which is what clients see
	// as their peer's name. It must not change the path's meaning.
	Spelling string
}

// Listen is [Listen] with the options.
func (c ListenConfig) Listen(address string) (*Listener, error) {
	l, err := c.listenWithMode(address)
	if err != nil {
		return nil, fmt.Errorf("listen on %q: %w", address, err)
	}
	return l, nil
}

func (c ListenConfig) listen(address string) (*Listener, error) {
	if err := checkAddress(address); err != nil {
		return nil, err
	}
	if IsAbstract(address) {
		ul, err := bind(address)
		if err != nil {
			return nil, err
		}
		return &Listener{UnixListener: ul, address: address}, nil
	}

	path := Absolute(address)
	dir, _ := filepath.Split(path)
	defer lockFolder(dir)()

	if err := removeStale(address); err != nil {
		return nil, err
	}
	var ul *net.UnixListener
	var err error
	if folder, base := filepath.Split(address); len(address)+len(c.Spelling) > maxAddress {
		ul, err = bindLong(address, c.Spelling)
	} else {
		ul, err = bind(folder + c.Spelling + base)
	}
	if err != nil {
		return nil, err
	}
	file, err := os.Lstat(address)
	if err != nil {
		_ = ul.Close()
		return nil, err
	}
	return &Listener{UnixListener: ul, address: address, path: path, file: file}, nil
}

func bind(address string) (*net.UnixListener, error) {
	ul, err := net.ListenUnix("unix", &net.UnixAddr{Name: address, Net: "unix"})
	if err != nil {
		return nil, cause(err)
	}
	ul.SetUnlinkOnClose(false)
	return ul, nil
}

// lockFolder keeps two Listens from both finding one file stale, or from
// taking a socket between its bind and its listen for a dead one. Anyone who
// can read the folder can hold the lock, so after a second we go on without.
func lockFolder(dir string) (unlock func()) {
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return func() {}
	}
	for end := time.Now().Add(time.Second); time.Now().Before(end); time.Sleep(time.Millisecond) {
		if err := unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB); !errors.Is(err, unix.EWOULDBLOCK) {
			break
		}
	}
	return func() {
		_ = unix.Flock(fd, unix.LOCK_UN) // a forked child may share the descriptor
		_ = unix.Close(fd)
	}
}

// removeStale returns nil once nothing is at path.
func removeStale(path string) error {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Mode().Type() != fs.ModeSocket:
		return fmt.Errorf("%w by a file that is not a socket; remove it or choose another path", unix.EADDRINUSE)
	}
	c, err := connect(context.Background(), "", path)
	switch {
	case err == nil:
		_ = c.Close()
		return unix.EADDRINUSE
	case NoListener(err):
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	default:
		return fmt.Errorf("%w (%w)", unix.EADDRINUSE, err)
	}
}

// Addr returns the address given to Listen.
func (l *Listener) Addr() net.Addr { return &net.UnixAddr{Name: l.address, Net: "unix"} }

// Close stops listening and removes the socket's file, unless another file
// has taken its place.
func (l *Listener) Close() error {
	var err error
	l.remove.Do(func() {
		// While we still listen, nobody takes the file for stale and its inode
		// number cannot be reused.
		if now, statErr := os.Lstat(l.path); statErr == nil && os.SameFile(now, l.file) {
			err = os.Remove(l.path)
		}
	})
	return errors.Join(l.UnixListener.Close(), err)
}

// Dial connects to address. While the listener's backlog is full it tries
// again, until ctx ends. With no listener it fails at once, with an error
// matching ENOENT or ECONNREFUSED.
func Dial(ctx context.Context, address string) (*net.UnixConn, error) {
	return DialFrom(ctx, "", address)
}

// DialFrom is Dial from a socket that is bound to an abstract name, unless that is empty.
func DialFrom(ctx context.Context, name, address string) (*net.UnixConn, error) {
	c, err := dial(ctx, name, address)
	if err != nil {
		return nil, fmt.Errorf("dial %q: %w", address, err)
	}
	return c, nil
}

func dial(ctx context.Context, name, address string) (*net.UnixConn, error) {
	if err := checkAddress(address); err != nil {
		return nil, err
	}
	for pause := 200 * time.Microsecond; ctx.Err() == nil; pause = min(2*pause, 20*time.Millisecond) {
		// A local connect never waits, so ctx is checked here alone.
		c, err := connect(context.WithoutCancel(ctx), name, address)
		if !errors.Is(err, unix.EAGAIN) {
			return c, err
		}
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("the listener's backlog is full: %w", ctx.Err())
		case <-time.After(pause):
		}
	}
	return nil, ctx.Err()
}

func connect(ctx context.Context, name, address string) (*net.UnixConn, error) {
	if len(address) > maxAddress {
		short, release, err := shorten(address)
		if err != nil {
			return nil, err
		}
		defer release()
		address = short
	}
	var from *net.UnixAddr
	if name != "" {
		from = &net.UnixAddr{Name: name, Net: "unix"}
	}
	c, err := spare.Dial(net.Dialer{}, func(d *net.Dialer) (*net.UnixConn, error) {
		return d.DialUnix(ctx, "unix", from, &net.UnixAddr{Name: address, Net: "unix"})
	})
	return c, cause(err)
}

// cause strips net's wrapper, which would show a shortened address.
func cause(err error) error {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Err
	}
	return err
}
