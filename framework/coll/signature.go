package coll

import (
	"encoding/binary"
	"fmt"

	"github.com/gomca/gomca/framework/internal/element"
)

// A signature is what a rank knows of a call: at first of its own, and in the end of
// every rank's. It starts each message of the agreement.
//
//	0      1                  2      4        8        16
//	+------+------------------+------+--------+--------+----------------+
//	| kind | builtin, flags   | root | layout | number | inline payload |
//	+------+------------------+------+--------+--------+----------------+
type signature struct {
	kind    Kind
	builtin Builtin
	long    bool // some rank's data is too long to travel inline
	// Unidentified says that some rank does not know yet whether its operator is built in.
	unidentified bool
	root         uint16
	layout       element.Layout
	// Number is the length of a block in elements, which all ranks have alike. Where they
	// do not all know that, it is a sum over the ranks; see summed.
	number uint64
}

const (
	signatureSize = 16

	longFlag         = 0x80
	unidentifiedFlag = 0x40
	builtinMask      = 0x3f

	// objection is the kind of a rank that knows of a mismatch. Its payload describes that.
	objection Kind = 0xff
)

func (s *signature) encode(message []byte) {
	flags := byte(s.builtin)
	if s.long {
		flags |= longFlag
	}
	if s.unidentified {
		flags |= unidentifiedFlag
	}
	binary.LittleEndian.PutUint64(message, uint64(s.kind)|uint64(flags)<<8|uint64(s.root)<<16|uint64(s.layout)<<32)
	binary.LittleEndian.PutUint64(message[8:], s.number)
}

func decodeSignature(message *[signatureSize]byte) signature {
	return signature{
		kind: Kind(message[0]), builtin: Builtin(message[1] & builtinMask),
		long: message[1]&longFlag != 0, unidentified: message[1]&unidentifiedFlag != 0,
		root:   binary.LittleEndian.Uint16(message[2:]),
		layout: element.Layout(binary.LittleEndian.Uint32(message[4:])),
		number: binary.LittleEndian.Uint64(message[8:]),
	}
}

func (s *signature) traits() traits {
	if int(s.kind) >= len(kinds) {
		return 0
	}
	return kinds[s.kind].traits
}

// summed reports whether the ranks add up their numbers. In BcastBytes, the root gives the
// length and the others give 0. In a call with counts, each gives its balance.
func (s *signature) summed() bool { return s.kind == BcastBytes || s.traits().has(uneven) }

// merge adds what another rank knows, and reports whether the two agree.
func (s *signature) merge(other *signature) bool {
	summed := s.summed()
	if s.kind != other.kind || s.root != other.root || s.layout != other.layout || !summed && s.number != other.number ||
		s.builtin != other.builtin && s.builtin != 0 && other.builtin != 0 {
		return false
	}
	if summed {
		s.number += other.number
	}
	s.builtin, s.long = s.builtin|other.builtin, s.long || other.long
	s.unidentified = s.unidentified || other.unidentified
	return true
}

func (s *signature) String() string {
	text, t := s.kind.String(), s.traits()
	switch {
	case s.kind >= Supplied:
	case t.has(uneven):
		text += fmt.Sprintf(" of %v", s.layout)
	case t.has(splitSend):
		text += fmt.Sprintf(" with blocks of %d %v", s.number, s.layout)
	default:
		text += fmt.Sprintf(" of %d %v", s.number, s.layout)
	}
	if t.has(fromRoot | toRoot) {
		text += fmt.Sprintf(" and root %d", s.root)
	}
	return text
}

// describeMismatch says how the signatures of two ranks differ.
func describeMismatch(rank int, ours signature, peer int, theirs signature) string {
	if ours.String() == theirs.String() { // either rank may have heard of its operator from a third
		return fmt.Sprintf("some ranks called %v with %v, and others with %v", &ours, min(ours.builtin, theirs.builtin), max(ours.builtin, theirs.builtin))
	}
	return fmt.Sprintf("rank %d called %v, but rank %d called %v", rank, &ours, peer, &theirs)
}
