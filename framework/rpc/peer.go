package rpc

import (
	"net"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"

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

func peerOf(conn net.Conn) *peer.Peer {
	p := &peer.Peer{Addr: conn.RemoteAddr(), LocalAddr: conn.LocalAddr()}
	info := AuthInfo{CommonAuthInfo: credentials.CommonAuthInfo{SecurityLevel: credentials.PrivacyAndIntegrity}}
	switch conn := conn.(type) {
	case *netconn.Conn:
		info.Credentials = conn.Peer()
		p.AuthInfo = info
	case *net.UnixConn:
		if who, err := unixsock.PeerCredentials(conn); err == nil {
			info.PID, info.UID, info.GID = who.PID, who.UID, who.GID
			p.AuthInfo = info
		}
	}
	return p
}
