package coll

import (
	"errors"
	"slices"
)

// Go cannot compare functions, so only running an operator shows whether it is a built-in one.
// It may be the program's own, which must never see operands but those of the reduction, and a
// rank has only one side of any such pair. So a call whose operator is new to some rank has
// three agreements in place of one:
//
//  1. The first compares all else, and tells every rank that an operator is unidentified.
//  2. The second gives every rank the first elements of ranks 0 and 1. Each rank whose operator
//     is unidentified runs it on them.
//  3. The third is the ordinary one, in which the operators are compared.
//
// The caller remembers the answer, so this happens once for each function in a program.

// An Identifier finds out which [Builtin] the operator of a call is, by running it once.
// Its operands are one element each, in memory that it may change but not keep. The elements
// must be numbers, or at least no longer than the longest number.
type Identifier interface{ Identify(acc, in []byte) Builtin }

// maxSampled is the size of the longest number, a complex128.
const maxSampled = 16

// identify runs the second agreement, and then settles c.Builtin.
func (d *Driver) identify(c *Call) error {
	size := c.Element.size
	if size > maxSampled || len(c.Send) < size {
		return errUnsampled
	}
	s := &sample{Driver: d, limit: 2 * size, elements: c.Send[:size]}
	if err := d.agree(&agreement{signature: signature{kind: c.Kind, layout: c.Element.layout}, payload: s}); err != nil {
		return err
	}
	if len(s.elements) != s.limit {
		return errUnsampled
	}
	if c.Identifier != nil {
		c.Builtin = c.Identifier.Identify(d.space.clone(s.elements[:size])[:size:size], d.space.clone(s.elements[size:])[:size:size])
		c.Identifier = nil
	}
	return nil
}

var errUnsampled = errors.New("coll: a rank sent a malformed message while an operator was being identified")

// A sample is a payload: the first element of each of the two lowest ranks that this one
// has heard from so far.
type sample struct {
	*Driver
	limit    int // the size of two elements
	elements []byte
}

func (s *sample) pack(message []byte, _ step) []byte { return append(message, s.elements...) }

func (s *sample) unpack(data []byte, from step) error {
	switch {
	case s.cube.Extra:
		s.elements = data
	case from.peer > s.rank:
		s.elements = slices.Concat(s.elements, data)
	default:
		s.elements = slices.Concat(data, s.elements)
	}
	s.elements = s.elements[:min(len(s.elements), s.limit)]
	return nil
}
