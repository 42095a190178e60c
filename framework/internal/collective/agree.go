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
	return g.run(ctx, func() error { return g.agree(terms{}) })
}

// agree returns nil only if every rank has come with the same terms.
func (g *Group) agree(t terms) error { return g.agreeWith(t, nil, nil) }

// agreeWith is agree by recursive doubling, with a rider that is combined in
// rank order on the way. The result follows the terms in g.mine.
//
// A rank passes on only what it has checked, so whoever finishes has heard,
// through others, from all.
func (g *Group) agreeWith(t terms, rider []byte, combine func(acc, in []byte)) error {
	size := t.encode(g.mine)
	size += copy(g.mine[termsSize:], rider)
	meet := func(to, from int) error {
		got, err := g.call.Exchange(to, g.mine[:size], from, g.theirs)
		if err != nil {
			return err
		}
		if theirs := decodeTerms(g.theirs[:got]); theirs != t || got != size {
			return mismatch("rank %d called %v, but rank %d called %v", g.rank, t, from, theirs)
		}
		if len(rider) > 0 {
			if from < g.rank || g.cube.guest {
				g.mine, g.theirs = g.theirs, g.mine
			}
			if !g.cube.guest {
				combine(g.mine[termsSize:size], g.theirs[termsSize:size])
			}
		}
		return nil
	}
	if g.cube.guest {
		return meet(g.rank+1, g.rank+1)
	}
	if g.cube.host {
		if err := meet(none, g.rank-1); err != nil {
			return err
		}
	}
	for bit := 1; bit < g.cube.corners; bit *= 2 {
		peer := g.cube.across(bit)
		if err := meet(peer, peer); err != nil {
			return err
		}
	}
	if g.cube.host {
		return g.send(g.rank-1, g.mine[:size])
	}
	return nil
}
