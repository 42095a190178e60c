package rpc

import (
	"bytes"
	"context"
	"io"
	"net"
	"sync/atomic"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/gomca/gomca/framework/internal/unixsock"
	"github.com/gomca/gomca/framework/netconn"
)

// AuthInfo is the AuthInfo of a [peer.Peer] on a Unix socket. It says who the other process is.
type AuthInfo struct {
	credentials.CommonAuthInfo
	netconn.Credentials
}

// AuthType returns "local", as gRPC's credentials for Unix sockets do.
func (AuthInfo) AuthType() string { return "local" }

func authInfo(conn net.Conn) (credentials.AuthInfo, error) {
	info := AuthInfo{CommonAuthInfo: credentials.CommonAuthInfo{SecurityLevel: credentials.PrivacyAndIntegrity}}
	switch conn := conn.(type) {
	case *netconn.Conn:
		info.Credentials = conn.Peer()
		return info, nil
	case *net.UnixConn:
		who, err := unixsock.PeerCredentials(conn)
		info.PID, info.UID, info.GID = who.PID, who.UID, who.GID
		return info, err
	}
	_, plain, err := insecure.NewCredentials().ServerHandshake(conn)
	return plain, err
}

// A handshaker is the [credentials.TransportCredentials] through which gRPC shows us each new connection.
type handshaker struct {
	server *Server       // nil in a client
	dials  atomic.Uint64 // how many connections a client has made for HTTP/2
}

func (h *handshaker) ClientHandshake(_ context.Context, _ string, conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	h.dials.Add(1)
	info, err := authInfo(conn)
	return conn, info, err
}

// ServerHandshake takes the connections of the short cut away from gRPC, by their first bytes.
func (h *handshaker) ServerHandshake(conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	first := make([]byte, len(protocol.Magic))
	if _, err := io.ReadFull(conn, first); err != nil {
		return nil, nil, err
	}
	peeked := peekedConn{conn, io.MultiReader(bytes.NewReader(first), conn)}
	if string(first) != protocol.Magic {
		info, err := authInfo(conn)
		return peeked, info, err
	}
	if err := h.server.join(conn, peeked); err != nil {
		return nil, nil, err
	}
	return nil, nil, credentials.ErrConnDispatched
}

func (h *handshaker) Info() credentials.ProtocolInfo {
	return credentials.ProtocolInfo{SecurityProtocol: AuthInfo{}.AuthType()}
}

func (h *handshaker) Clone() credentials.TransportCredentials { return h }

func (h *handshaker) OverrideServerName(string) error { return nil }

// A peekedConn gives back the bytes that have been read from it already.
type peekedConn struct {
	net.Conn
	all io.Reader
}

func (c peekedConn) Read(b []byte) (int, error) { return c.all.Read(b) }
