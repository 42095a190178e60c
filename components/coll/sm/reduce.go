package sm

import (
	"math/bits"

	"github.com/gomca/gomca/framework/coll"
)

// operands are the pieces that a rank combines in one step. They are the other ranks' cells, read in place.
type operands struct {
	*module
	args *coll.Args
	own  []byte
}

func (o *operands) of(rank int) []byte {
	if rank == o.rank {
		return o.own
	}
	return o.cellOf(rank, o.rank)[:len(o.own)]
}

// fold combines the operands of a run of the cube's corners, whose length is a power of two, in the order
// that [coll.Cube] promises. It returns dst, or the operand itself if there is only one. The lower half
// is combined in dst and the upper half in scratch, which has room for a piece at each level below.
func (o *operands) fold(dst, scratch []byte, first, corners int) []byte {
	var lower, higher []byte
	if half := corners / 2; half > 0 {
		lower = o.fold(dst, scratch, first, half)
		higher = o.fold(scratch[:len(dst)], scratch[len(dst):], first+half, half)
	} else {
		cube := o.group.Cube()
		rank := cube.FirstRank(first)
		lower = o.of(rank)
		if cube.FirstRank(first+1) == rank+1 {
			return lower
		}
		higher = o.of(rank + 1)
	}
	o.args.CombineInto(dst, lower, higher)
	return dst
}

// scratch returns room for fold, and for some more pieces.
func (o *operands) scratch(more int) []byte {
	return o.group.Scratch((bits.Len(uint(o.ranks)) - 1 + more) * len(o.own))
}

// total combines all operands in dst, which is apart from them.
func (o *operands) total(dst []byte) {
	if o.ranks == 2 { // there is no level below
		o.args.CombineInto(dst, o.of(0), o.of(1))
		return
	}
	o.fold(dst, o.scratch(0), 0, o.group.Cube().Corners)
}

// prefix combines the operands of the lower ranks in dst, and with inclusive this rank's too. It groups
// them as the framework does for short data: each larger block of lower corners is joined on from the
// left, and then come the corner's extra rank and this one.
func (o *operands) prefix(dst []byte, inclusive bool) {
	cube, n := o.group.Cube(), len(dst)
	scratch := o.scratch(2)
	spare, other, scratch := scratch[:n], scratch[n:2*n], scratch[2*n:]
	var result []byte
	for bit := 1; bit < cube.Corners; bit *= 2 {
		if cube.Corner&bit == 0 {
			continue
		}
		block := o.fold(spare, scratch, cube.Corner&^(2*bit-1), bit)
		if result != nil {
			o.args.CombineInto(spare, block, result)
			block = spare
		}
		result, spare, other = block, other, spare
	}
	first, last := o.rank, o.rank-1
	if cube.HasExtra {
		first--
	}
	if inclusive {
		last++
	}
	for rank := first; rank <= last; rank++ {
		if result == nil {
			result = o.of(rank)
		} else {
			o.args.CombineInto(dst, result, o.of(rank))
			result = dst
		}
	}
	coll.Copy(dst, result)
}

// reduce combines the pieces at an offset straight into Recv.
func (m *module) reduce(a *coll.Args, at int) {
	dst := m.pieceOf(a.Recv.Bytes, at)
	if len(dst) == 0 {
		return
	}
	o := operands{module: m, args: a}
	switch {
	case m.call.split:
		o.own = m.pieceOf(a.Send.Block(m.rank), at)
	case &a.Send.Bytes[0] == &a.Recv.Bytes[0]:
		o.own = m.cellOf(m.rank, 0)[:len(dst)]
	default:
		o.own = m.pieceOf(a.Send.Bytes, at)
	}
	if kind := m.call.kind; kind >= coll.Scan {
		o.prefix(dst, kind == coll.Scan)
	} else {
		o.total(dst)
	}
}

// reduceInShares makes a long Reduce or Allreduce. Each rank combines its own share of the vector, and
// posts the result in the one cell that it has no other use for, its own. That is the next step's, which
// also carries the next pieces, so n pieces take n+1 steps.
func (m *module) reduceInShares(a *coll.Args) error {
	for at := 0; at < m.call.share; at += m.call.piece {
		o := operands{module: m, args: a, own: m.pieceOf(m.blockOf(&a.Send, m.rank), at)}
		result := m.cellAt(m.step+1, m.rank, m.rank)[:len(o.own)]
		if len(result) > 0 {
			o.total(result)
			copy(m.pieceOf(m.blockOf(&a.Recv, m.rank), at), result)
		}
		if err := m.advance(a, at+m.call.piece); err != nil {
			return err
		}
		for from := range m.ranks {
			if piece := m.pieceOf(m.blockOf(&a.Recv, from), at); from != m.rank {
				m.shared.Read(piece, m.cellOf(from, from)[:len(piece)])
			}
		}
	}
	return nil
}
