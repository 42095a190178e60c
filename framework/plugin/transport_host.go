package plugin

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/gomca/gomca/framework/handshake"
	"github.com/gomca/gomca/framework/internal/interrupt"
	"github.com/gomca/gomca/framework/internal/unixsock"
	"github.com/gomca/gomca/framework/shm"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/registry"
)

// localTimeout bounds the calls that a plugin answers without a peer's help.
const localTimeout = 10 * time.Second

// limitsSize is the message that comes with a connection's segment: MaxFrame and
// Chunk, 32 bits each.
const limitsSize = 8

// A remoteTransport represents in the host a transport in a plugin.
type remoteTransport struct {
	name, socket string
	addr         []byte
	lifeline     *net.UnixConn
	stop         func() error

	ctx      context.Context // ends at Close, or with the plugin
	cancel   context.CancelCauseFunc
	accepted chan transport.Conn
	acceptor sync.WaitGroup
	closing  sync.Once
}

func newRemoteTransport(name string, start func(socketAddress string) (stop func() error, err error)) (transport.Transport, error) {
	probe, err := shm.NewSegment("gomca-probe", 1)
	if err != nil {
		return nil, registry.Unavailable("a plugin transport needs shared memory: %v", err)
	}
	_ = probe.Close()
	t := &remoteTransport{name: name, socket: "@gomca-plugin-" + rand.Text(), accepted: make(chan transport.Conn)}
	if t.stop, err = start(t.socket); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), localTimeout)
	defer cancel()
	err = t.call(ctx, opOpen, nil, func(sock *net.UnixConn, addr []byte) error {
		t.lifeline, t.addr = sock, addr
		return nil
	})
	if err != nil {
		return nil, errors.Join(err, t.stop())
	}
	t.ctx, t.cancel = context.WithCancelCause(context.Background())
	t.acceptor.Go(t.acceptAll)
	return t, nil
}

// call makes a request on a socket of its own, which finish takes over if it
// succeeds.
func (t *remoteTransport) call(ctx context.Context, op handshake.Kind, text []byte, finish func(*net.UnixConn, []byte) error) error {
	sock, err := unixsock.Dial(ctx, t.socket)
	if err == nil {
		stop := interrupt.ByClosing(ctx, sock)
		if err = unixsock.RequireSameUser(sock); err == nil {
			_, _ = sock.Write(encodeWire(op, text)) // if it fails, so does the read
			if text, err = readOutcome(sock); err == nil {
				err = finish(sock, text)
			}
		}
		inTime := stop()
		if !inTime {
			err = ctx.Err()
		} else if err != nil {
			_ = sock.Close()
		}
	}
	if err != nil {
		return fmt.Errorf("plugin transport %s: %w", t.name, err)
	}
	return nil
}

func (t *remoteTransport) connect(ctx context.Context, op handshake.Kind, addr []byte) (transport.Conn, error) {
	var c *ringConn
	err := t.call(ctx, op, addr, func(sock *net.UnixConn, _ []byte) error {
		var limits [limitsSize]byte
		segments, refusal, err := shm.ReceiveSegments(sock, limits[:], 1)
		if err = errors.Join(refusal, err); err != nil {
			return err
		}
		defer func() { _ = segments[0].Close() }()
		if c, err = newRingConn(sock, segments[0], true); err != nil {
			return err
		}
		c.Name = "plugin transport " + t.name
		frames := &c.FrameLimits
		frames.MaxFrame = max(transport.MinFrame, min(frames.MaxFrame, int(binary.LittleEndian.Uint32(limits[:]))))
		frames.Chunk = min(frames.MaxFrame, int(binary.LittleEndian.Uint32(limits[4:])))
		return nil
	})
	if err != nil {
		if c != nil {
			_ = c.Close()
		}
		return nil, err
	}
	return c, nil
}

func (t *remoteTransport) Addr() []byte { return t.addr }

// Reaches asks the plugin, which is on this host; the peer is not contacted.
func (t *remoteTransport) Reaches(addr []byte) bool {
	ctx, cancel := context.WithTimeout(t.ctx, localTimeout)
	defer cancel()
	return len(addr) <= transport.MaxAddr &&
		t.call(ctx, opReaches, addr, func(sock *net.UnixConn, _ []byte) error { return sock.Close() }) == nil
}

func (t *remoteTransport) Dial(ctx context.Context, addr []byte) (transport.Conn, error) {
	if t.ctx.Err() != nil {
		return nil, context.Cause(t.ctx)
	}
	if len(addr) > transport.MaxAddr {
		return nil, fmt.Errorf("plugin transport %s: an address of %d bytes is malformed", t.name, len(addr))
	}
	return t.connect(ctx, opDial, addr)
}

// acceptAll keeps one accept pending, so that a cancelled Accept loses nothing.
func (t *remoteTransport) acceptAll() {
	for t.ctx.Err() == nil {
		c, err := t.connect(t.ctx, opAccept, nil)
		if err != nil {
			// The plugin has died if the lifeline has ended. Otherwise descriptors
			// ran out, and the dialer has seen its connection close.
			_ = t.lifeline.SetReadDeadline(time.Now().Add(20 * time.Millisecond))
			if _, lost := t.lifeline.Read(make([]byte, 1)); errors.Is(lost, io.EOF) {
				t.cancel(err)
			}
			continue
		}
		select {
		case t.accepted <- c:
		case <-t.ctx.Done():
			_ = c.Close()
		}
	}
}

func (t *remoteTransport) Accept(ctx context.Context) (transport.Conn, error) {
	select {
	case c := <-t.accepted:
		return c, nil
	case <-t.ctx.Done():
		return nil, context.Cause(t.ctx)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Close waits for the plugin to close the transport, so that it leaves nothing.
func (t *remoteTransport) Close() (err error) {
	t.closing.Do(func() {
		t.cancel(transport.ErrClosed)
		_ = t.lifeline.CloseWrite()
		t.acceptor.Wait()
		_ = t.lifeline.SetReadDeadline(time.Now().Add(localTimeout))
		_, _ = io.Copy(io.Discard, t.lifeline)
		err = errors.Join(t.lifeline.Close(), t.stop())
	})
	return err
}
