package plugin

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/gomca/gomca/framework/transport"
)

// gRPC opens a plugin's transport, but cannot pass the descriptors that a
// connection needs. So the plugin then listens on a Unix socket, and the host
// connects once for each call:
//
//	0       4         5      6        8
//	+-------+---------+------+--------+------ ...
//	| magic | version | code | length | text
//	+-------+---------+------+--------+------ ...
//
// A request's code is its operation, and its text an address. A reply's code is
// its outcome, and its text an address or an error. After a dial or an accept
// comes the connection's segment, and the socket becomes its doorbell.
type wireCode byte

const (
	// opOpen gets the transport's address. Hanging up closes the transport.
	opOpen wireCode = iota + 1
	opReaches
	opDial
	opAccept

	replyOK
	replyGone
	replyClosed
	replyFailed

	wireMagic   = 0x50434d47 // "GMCP"
	wireVersion = 1
	wireHead    = 8
	maxWireText = 1024
)

func encodeWire(code wireCode, text []byte) []byte {
	text = text[:min(len(text), maxWireText)]
	b := binary.LittleEndian.AppendUint32(nil, wireMagic)
	b = binary.LittleEndian.AppendUint16(append(b, wireVersion, byte(code)), uint16(len(text)))
	return append(b, text...)
}

func readWire(r io.Reader) (code wireCode, text []byte, err error) {
	var head [wireHead]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return 0, nil, err
	}
	length := binary.LittleEndian.Uint16(head[6:])
	if binary.LittleEndian.Uint32(head[:]) != wireMagic || head[4] != wireVersion || length > maxWireText {
		return 0, nil, errors.New("a malformed message between host and plugin: build both with one gomca")
	}
	text = make([]byte, length)
	if _, err := io.ReadFull(r, text); err != nil {
		return 0, nil, err
	}
	return wireCode(head[5]), text, nil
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
	code, text, err := readWire(r)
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
