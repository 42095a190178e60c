package netconn

import (
	"crypto/sha256"
	"encoding/hex"
	"net"
	"strings"

	"github.com/gomca/gomca/framework/internal/unixsock"
)

// Each end of a Unix socket can read the name that the other was bound to, before any byte is sent.
//
// A client binds an abstract name with a prefix of ours. Every local user can list such names, so
// the rest is only the digest of a secret, which the client shows when it asks for an upgrade.
//
// A listener spells its path with a redundant element of ours, as in /run/.//./app.sock, which the
// kernel reports as it was given. An abstract name has only one spelling, so there the listener
// binds a datagram socket beside it.

const (
	clientPrefix  = "@gomca-netconn-"
	upgradePrefix = "@gomca-upgrade-"
)

// An offer is what a listener says of itself.
type offer string

const (
	plainServer     offer = ""
	upgradeWhenBusy offer = ".//./"
	upgradeAtOnce   offer = ".///./"
)

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:16])
}

// clientName returns "" where there are no abstract names.
func clientName(prefix, secret string) string {
	if !unixsock.HasAbstract {
		return ""
	}
	return prefix + digest(secret)
}

// beacon returns the address of the datagram socket that makes the offer for an abstract name.
func (o offer) beacon(address string) *net.UnixAddr {
	return &net.UnixAddr{Name: "@gomca-listener-" + digest(string(o)+address), Net: "unixgram"}
}

// offerOf returns the offer of the listener that sock has reached at an address.
func offerOf(sock *net.UnixConn, address string) offer {
	for _, o := range []offer{upgradeWhenBusy, upgradeAtOnce} {
		if unixsock.IsAbstract(address) {
			if probe, err := net.DialUnix("unixgram", nil, o.beacon(address)); err == nil {
				_ = probe.Close()
				return o
			}
		} else if strings.Contains("/"+peerName(sock), "/"+string(o)) {
			return o
		}
	}
	return plainServer
}

func peerName(sock *net.UnixConn) string {
	if addr, ok := sock.RemoteAddr().(*net.UnixAddr); ok && addr != nil {
		return addr.Name
	}
	return ""
}
