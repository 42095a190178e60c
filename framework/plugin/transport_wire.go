package plugin

import (
	"errors"
	"fmt"
	"io"

	"github.com/gomca/gomca/framework/handshake"
	"github.com/gomca/gomca/framework/shm"
	"github.com/gomca/gomca/framework/transport"
)

// gRPC opens a plugin's transport, but cannot pass the descriptors that a
// connection needs. So the plugin then listens on a Unix socket, and the host
// connects once for each call.
//
// A request's kind is its operation, and its body an address. A reply's kind is
// its outcome, and its body an address or an error. After a dial or an accept
// comes the connection's segment, and the socket becomes its doorbell.
var relayProtocol = handshake.Protocol{Name: "gomca's protocol for transport plugins", Magic: "GMCP", Version: shm.RingVersion}

const (
	// opOpen gets the transport's address. Hanging up closes the transport.
	opOpen handshake.Kind = iota + 1
	opReaches
	opDial
	opAccept

	replyOK
	replyGone
	replyClosed
	replyFailed

	maxWireText = 1024
)

func encodeWire(kind handshake.Kind, text []byte) []byte {
	return relayProtocol.Encode(kind, text[:min(len(text), maxWireText)])
}

// encodeOutcome is the reply for an error, which may be nil.
func encodeOutcome(err error) []byte {
	switch {
	case err == nil:
		return encodeWire(replyOK, nil)
	case errors.Is(err, transport.ErrGone):
		return encodeWire(replyGone, []byte(err.Error()))
	case errors.Is(err, transport.ErrClosed):
		return encodeWire(replyClosed, nil)
	}
	return encodeWire(replyFailed, []byte(err.Error()))
}

// readOutcome returns a reply's text, or the error that it carries.
func readOutcome(r io.Reader) ([]byte, error) {
	code, text, err := relayProtocol.Read(r, maxWireText)
	switch {
	case err != nil:
		return nil, fmt.Errorf("the plugin did not answer: %v", err) //nolint:errorlint // its end of file is not the peer's
	case code == replyOK:
		return text, nil
	case code == replyGone:
		return nil, fmt.Errorf("%w: %q", transport.ErrGone, text)
	case code == replyClosed:
		return nil, transport.ErrClosed
	}
	return nil, fmt.Errorf("the plugin says: %q", text)
}
