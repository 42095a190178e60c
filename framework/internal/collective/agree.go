package collective

import (
	"context"
	"encoding/binary"
	"fmt"
)

const (
	// termsSize is the length of encoded terms:
	//
	//	0 operation   1 element   2 zero   4 root   8 length   16 the rider, if any
	//
	// A barrier's are encoded as no bytes at all.
	termsSize = 16
	// maxRider is the most data that a reduction carries in the agreement.
	maxRider = 8 << 10
)

type operation uint8

const (
	barrier operation = iota
	bcast
	gather
	scatter
	allgather
	alltoall
	reduce
	allreduce
)

func (op operation) String() string {
	names := [...]string{"Barrier", "Bcast", "Gather", "Scatter", "Allgather", "Alltoall", "Reduce", "Allreduce"}
	if int(op) >= len(names) {
		return fmt.Sprintf("operation %d", uint8(op))
	}
	return names[op]
}

// An element is a type of number: its size in bytes, and flags. Zero means bytes
// that are only moved.
type element uint8

const (
	signed element = 1 << (iota + 4)
	floating
)

func elementOf[T Number]() element {
	e, one := element(SizeOf[T]()), T(1)
	switch {
	case one/2 != 0:
		return e | floating
	case -one < 0:
		return e | signed
	}
	return e
}

func (e element) String() string {
	name := "uint"
	switch {
	case e == 0:
		return "bytes"
	case e&floating != 0:
		name = "float"
	case e&signed != 0:
		name = "int"
	}
	return fmt.Sprint(name, 8*int(e%signed))
}

// terms are what every rank of a call must have alike.
type terms struct {
	// kind packs the operation, element and root, as they are encoded.
	kind   uint64
	length uint64
}

func newTerms(op operation, e element, root, length int) terms {
	return terms{uint64(op) | uint64(e)<<8 | uint64(root)<<32, uint64(length)}
}

func (t terms) encode(buf []byte) (size int) {
	if t == (terms{}) {
		return 0
	}
	binary.LittleEndian.PutUint64(buf, t.kind)
	binary.LittleEndian.PutUint64(buf[8:], t.length)
	return termsSize
}

func decodeTerms(message []byte) terms {
	if len(message) < termsSize {
		return terms{}
	}
	return terms{binary.LittleEndian.Uint64(message), binary.LittleEndian.Uint64(message[8:])}
}

func (t terms) String() string {
	switch op, e := operation(t.kind), element(t.kind>>8); op {
	case barrier:
		return op.String()
	case bcast, gather, scatter, reduce:
		return fmt.Sprintf("%v of %d %v with root %d", op, t.length, e, t.kind>>32)
	default:
		return fmt.Sprintf("%v of %d %v", op, t.length, e)
	}
}

// Barrier is the agreement alone.
func (g *Group) Barrier(ctx context.Context) error {
	return g.run(ctx, nil, nil, func() error { return g.agree(terms{}) })
}

// agree returns nil only if every rank has come with the same terms.
func (g *Group) agree(t terms) error { return g.agreeWith(t, nil, nil) }

// objection is the terms of a rank that knows of a mismatch. Its rider describes that.
var objection = terms{kind: 0xff}

// mismatch takes part in the agreement for a rank whose own arguments are wrong.
func (g *Group) mismatch(format string, args ...any) error {
	return g.agreeWith(objection, fmt.Appendf(nil, "on rank %d, "+format, append([]any{g.rank}, args...)...), nil)
}

// agreeWith is agree by recursive doubling, with a rider that is combined in
// rank order on the way. The result follows the terms in g.mine.
//
// A rank passes on only what it has checked, or else its objection. So whoever
// finishes has heard, through others, from all.
func (g *Group) agreeWith(t terms, rider []byte, combine func(acc, in []byte)) error {
	size := t.encode(g.mine)
	size += copy(g.mine[termsSize:], rider)
	meet := func(to, from int) error {
		got, err := g.context.Exchange(g.ctx, g.tag, to, g.mine[:size], from, g.theirs)
		if err != nil {
			return err
		}
		switch theirs := decodeTerms(g.theirs[:got]); {
		case t == objection:
		case theirs == objection:
			t, size, g.mine, g.theirs = objection, got, g.theirs, g.mine
		case theirs != t || got != size:
			text := fmt.Sprintf("rank %d called %v, but rank %d called %v", g.rank, t, from, theirs)
			t, size = objection, objection.encode(g.mine)+copy(g.mine[termsSize:], text)
		case len(rider) > 0:
			if from < g.rank || g.cube.guest {
				g.mine, g.theirs = g.theirs, g.mine
			}
			if !g.cube.guest {
				combine(g.mine[termsSize:size], g.theirs[termsSize:size])
			}
		}
		return nil
	}
	var err error
	switch {
	case g.cube.guest:
		err = meet(g.rank+1, g.rank+1)
	case g.cube.host:
		err = meet(none, g.rank-1)
	}
	for bit := 1; bit < g.cube.corners && err == nil && !g.cube.guest; bit *= 2 {
		peer := g.cube.across(bit)
		err = meet(peer, peer)
	}
	if g.cube.host && err == nil {
		err = g.send(g.rank-1, g.mine[:size])
	}
	if t == objection && err == nil {
		err = fmt.Errorf("comm: %w: %s", ErrMismatch, g.mine[termsSize:size])
	}
	return err
}
