package plugin

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/gomca/gomca/framework/internal/accept"
	"github.com/gomca/gomca/framework/internal/unixsock"
	"github.com/gomca/gomca/framework/shm"
	"github.com/gomca/gomca/framework/transport"
)

// A transportServer is a transport in a plugin, as its host calls it.
type transportServer struct {
	transport transport.Transport
	ctx       context.Context // ends when the host closes the transport
	cancel    context.CancelFunc
	inUse     sync.RWMutex // read-locked by each connection
}

// serveTransport opens a transport, and serves it until the host hangs up.
func serveTransport(socketAddress string, open func() (transport.Transport, error)) error {
	listener, err := unixsock.Listen(socketAddress)
	if err != nil {
		return err
	}
	s := &transportServer{}
	if s.transport, err = open(); err != nil {
		return errors.Join(err, listener.Close())
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	context.AfterFunc(s.ctx, func() { _ = listener.Close() })
	go accept.Loop(s.ctx, listener, func(sock net.Conn) { go s.handle(sock.(*net.UnixConn)) }, nil)
	return nil
}

func (s *transportServer) handle(sock *net.UnixConn) {
	defer sock.Close()
	if unixsock.RequireSameUser(sock) != nil {
		return
	}
	_ = sock.SetReadDeadline(time.Now().Add(localTimeout))
	op, addr, err := relayProtocol.Read(sock, maxWireText)
	if err != nil {
		return
	}
	_ = sock.SetReadDeadline(time.Time{})
	switch op {
	case opOpen:
		_, _ = sock.Write(encodeWire(replyOK, s.transport.Addr()))
		_, _ = io.Copy(io.Discard, sock)
		s.cancel()
		s.inUse.Lock()
		defer s.inUse.Unlock()
		_ = s.transport.Close()
	case opReaches:
		if !s.transport.Reaches(addr) {
			err = errors.New("out of reach")
		}
		_, _ = sock.Write(encodeOutcome(err))
	case opDial:
		s.connect(sock, func(ctx context.Context) (transport.Conn, error) { return s.transport.Dial(ctx, addr) })
	case opAccept:
		s.connect(sock, s.transport.Accept)
	default:
	}
}

// connect makes a connection, unless the host hangs up first, and relays it.
func (s *transportServer) connect(sock *net.UnixConn, connect func(context.Context) (transport.Conn, error)) {
	s.inUse.RLock()
	defer s.inUse.RUnlock()
	ctx, cancel := context.WithCancel(s.ctx)
	go func() {
		_, _ = sock.Read(make([]byte, 1))
		cancel()
	}()
	conn, err := connect(ctx)
	if s.ctx.Err() == nil {
		_ = sock.SetReadDeadline(time.Unix(1, 0))
		<-ctx.Done()
		_ = sock.SetReadDeadline(time.Time{})
	}
	if err != nil {
		_, _ = sock.Write(encodeOutcome(err))
		return
	}
	defer conn.Close()
	if host, err := offerRings(sock, conn.Limits()); err == nil {
		relay(s.ctx, host, conn)
	}
}

// offerRings answers a dial or accept with a segment whose rings hold any frame.
func offerRings(sock *net.UnixConn, limits transport.Limits) (*ringConn, error) {
	capacity := min(max(minRing, shm.RoundUp(4*limits.MaxFrame, 64)), maxRing)
	segment, err := shm.NewSegment("gomca-plugin-rings", relaySize(capacity))
	_, _ = sock.Write(encodeOutcome(err)) // if it fails, so does the next
	if err != nil {
		return nil, err
	}
	defer segment.Close()
	le := binary.LittleEndian
	if err := shm.SendSegments(sock, le.AppendUint32(le.AppendUint32(nil, uint32(limits.MaxFrame)), uint32(limits.Chunk)), segment); err != nil {
		return nil, err
	}
	return newRingConn(sock, segment, false)
}
