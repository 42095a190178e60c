package topic

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/gomca/gomca/framework/handshake"
)

// A connection begins with one of two exchanges:
//
//	subscriber                        publisher
//	subscribe (history, depth)  ->
//	                            <-    welcome (first message, depth), or refusal and its cause
//	                            <-    one byte, with the header and the control block
//	      (from here on, the socket is a doorbell that posts segments)
//
//	inspect                     ->
//	                            <-    status, as JSON, or refusal and its cause
var protocol = handshake.Protocol{Name: "topic", Magic: "GMCT", Version: layoutVersion}

const (
	kindSubscribe handshake.Kind = iota + 1
	kindWelcome
	kindInspect
	kindStatus
	kindRefusal

	pairSize   = 16
	maxRefusal = 512
	maxStatus  = 256 * (maxSubscribers + 1)
)

var errMalformed = errors.New("the other end's handshake is malformed")

func encodePair(a, b uint64) []byte {
	return binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, a), b)
}

func decodePair(body []byte) (a, b uint64, err error) {
	if len(body) != pairSize {
		return 0, 0, errMalformed
	}
	return binary.LittleEndian.Uint64(body), binary.LittleEndian.Uint64(body[8:]), nil
}

// A request is a connection's first message.
type request struct {
	inspect        bool
	history, depth uint64
}

func readRequest(r io.Reader) (request, error) {
	kind, body, err := protocol.Read(r, pairSize)
	switch {
	case err != nil:
		return request{}, err
	case kind == kindInspect:
		return request{inspect: true}, nil
	case kind != kindSubscribe:
		return request{}, errMalformed
	}
	history, depth, err := decodePair(body)
	return request{history: min(history, maxBacklog), depth: min(depth, maxBacklog)}, err
}

// readReply returns the body of a reply of the wanted kind, or the publisher's refusal as an error.
func readReply(r io.Reader, want handshake.Kind, limit int) ([]byte, error) {
	kind, body, err := protocol.Read(r, max(limit, maxRefusal))
	switch {
	case err != nil:
		return nil, err
	case kind == kindRefusal:
		return nil, fmt.Errorf("the publisher says: %q", body[:min(len(body), maxRefusal)])
	case kind != want:
		return nil, errMalformed
	}
	return body, nil
}

// refuse tells a caller why it is turned away, and returns that cause.
func refuse(w io.Writer, cause error) error {
	text := cause.Error()
	_ = protocol.Write(w, kindRefusal, []byte(text[:min(len(text), maxRefusal)])) // the caller may have gone
	return cause
}
