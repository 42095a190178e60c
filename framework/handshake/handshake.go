// Package handshake frames the messages with which two processes set a connection up.
// Every message says which protocol and version it belongs to, so that a stranger is
// refused at its first bytes and two versions that meet can say so:
//
//	0       4         5      6      8        12
//	+-------+---------+------+------+--------+------------------+
//	| magic | version | zero | kind | length | length bytes ... |
//	+-------+---------+------+------+--------+------------------+
//
// Numbers are little-endian.
package handshake

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// HeadSize is the length of a message without its body.
const HeadSize = 12

const (
	versionAt = 4
	kindAt    = 6
	lengthAt  = 8
)

// A Protocol is a family of messages.
type Protocol struct {
	// Name is what errors call it.
	Name string
	// Magic is four bytes that no other protocol begins with.
	Magic string
	// Version changes with any message, and with any layout that the messages set up.
	Version uint8
}

// A Kind tells a protocol's messages apart.
type Kind uint16

// ErrForeign is matched by the error for a message of another protocol or version, or
// one that is too long.
var ErrForeign = errors.New("the other end does not speak")

// Encode returns a message.
func (p Protocol) Encode(kind Kind, body []byte) []byte {
	b := make([]byte, HeadSize, HeadSize+len(body))
	copy(b[:versionAt], p.Magic)
	b[versionAt] = p.Version
	binary.LittleEndian.PutUint16(b[kindAt:], uint16(kind))
	binary.LittleEndian.PutUint32(b[lengthAt:], uint32(len(body)))
	return append(b, body...)
}

// Write sends a message.
func (p Protocol) Write(w io.Writer, kind Kind, body []byte) error {
	_, err := w.Write(p.Encode(kind, body))
	return err
}

// Read returns the next message, whose body may have at most limit bytes. It reads
// nothing beyond that message.
func (p Protocol) Read(r io.Reader, limit int) (Kind, []byte, error) {
	var head [HeadSize]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return 0, nil, err
	}
	length := binary.LittleEndian.Uint32(head[lengthAt:])
	switch {
	case string(head[:versionAt]) != p.Magic:
		return 0, nil, fmt.Errorf("%w %s", ErrForeign, p.Name)
	case head[versionAt] != p.Version:
		return 0, nil, fmt.Errorf("%w version %d of %s but version %d: build both with one gomca",
			ErrForeign, p.Version, p.Name, head[versionAt])
	case int64(length) > int64(limit):
		return 0, nil, fmt.Errorf("%w %s: it sent %d bytes where %d is the limit", ErrForeign, p.Name, length, limit)
	}
	body := make([]byte, length)
	if _, err := io.ReadFull(r, body); err != nil {
		return 0, nil, err
	}
	return Kind(binary.LittleEndian.Uint16(head[kindAt:])), body, nil
}
