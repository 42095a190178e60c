package rpc

import (
	"encoding/binary"
	"fmt"
	"io"
	"time"

	"github.com/gomca/gomca/framework/handshake"
)

// Every connection begins with one of two exchanges:
//
//	open                    ->    <-    welcome: the session's id and its limit on calls
//	join: a session's id    ->    <-    welcome: the connection's number in the session
//
// The first makes a control connection, on which the client then sends only cancel, with a
// connection's number, and the server only goAway. The second is followed by frames.
var protocol = handshake.Protocol{Name: "gomca's rpc protocol", Magic: "GMCR", Version: 1}

const (
	kindOpen handshake.Kind = iota + 1
	kindJoin
	kindWelcome
	kindCancel
	kindGoAway
)

// handshakeTimeout bounds that exchange, and the sending of a notice.
const handshakeTimeout = 30 * time.Second

// A sessionID is random, so that no client can name another's session.
type sessionID [16]byte

// A notice is the body of each of those messages.
type notice struct {
	Session sessionID
	Number  uint64
}

func writeNotice(w io.Writer, kind handshake.Kind, n notice) error {
	body, _ := binary.Append(nil, binary.LittleEndian, n) // its size is fixed
	return protocol.Write(w, kind, body)
}

func readNotice(r io.Reader) (kind handshake.Kind, n notice, err error) {
	kind, body, err := protocol.Read(r, binary.Size(n))
	if err == nil {
		if _, err = binary.Decode(body, binary.LittleEndian, &n); err != nil {
			err = fmt.Errorf("the peer's notice is malformed: %w", err)
		}
	}
	return kind, n, err
}
