package coll

// A long scan goes a piece at a time, by recursive doubling over the cube, and groups the operands
// as an inline scan does. So the bits of its result do not depend on its length.
//
// In each round, two aligned blocks of corners trade their totals. A corner of the higher block puts
// the other's total in front of what it has gathered from below. That makes lower, the result over
// all lower corners. A rank's own result is ((lower, its extra rank's operands), its own operands).
type prefix struct {
	g *Group
	a *Args

	total, lower, extra []byte // results; the last two are empty if they cover no rank

	// Scratch memory, each as long as the piece. The total and lower move about within their pairs.
	totals, lowers [2][]byte
	forExtra       []byte
}

func scan(g *Group, a *Args) error { return scanInPieces(g, a, true) }

func exscan(g *Group, a *Args) error { return scanInPieces(g, a, false) }

func scanInPieces(g *Group, a *Args, inclusive bool) error {
	step := a.Whole(pieceSize / 2)
	for at := 0; at < len(a.Send.Bytes); at += step {
		mine, recv := Piece(a.Send.Bytes, at, step), Piece(a.Recv.Bytes, at, step)
		p := newPrefix(g, a, mine)
		if err := p.gather(); err != nil {
			return err
		}
		result := join(a, p.lower, p.extra)
		if inclusive {
			result = join(a, result, mine)
		}
		Copy(recv, result)
	}
	return nil
}

func newPrefix(g *Group, a *Args, mine []byte) prefix {
	scratch := g.Scratch(5 * len(mine))
	part := func(i int) []byte { return Piece(scratch, i*len(mine), len(mine)) }
	return prefix{g: g, a: a, total: mine, totals: [2][]byte{part(0), part(1)}, lowers: [2][]byte{part(2), part(3)}, forExtra: part(4)}
}

// gather sets lower and extra.
func (p *prefix) gather() error {
	g, cube := p.g, p.g.Cube()
	if cube.Extra {
		if cube.Corner > 0 {
			p.lower = p.lowers[0]
		}
		return g.Exchange(g.Rank()+1, p.total, g.Rank()+1, p.lower)
	}
	if cube.HasExtra {
		p.extra = p.forExtra
		if err := g.Recv(g.Rank()-1, p.extra); err != nil {
			return err
		}
		p.setTotal(p.extra, p.total)
	}
	for bit := 1; bit < cube.Corners; bit *= 2 {
		if err := p.trade(bit); err != nil {
			return err
		}
	}
	if cube.HasExtra {
		return g.Send(g.Rank()-1, p.lower)
	}
	return nil
}

// trade is the round with the corner across a bit. No rank needs the total of a block that includes
// the last corner, so there the data only goes up.
func (p *prefix) trade(bit int) error {
	g, cube := p.g, p.g.Cube()
	peer, theirs := cube.Across(bit), p.lowers[0]
	last, fromBelow := cube.Corner|(2*bit-1) == cube.Corners-1, peer < g.Rank()
	var err error
	switch {
	case !last:
		err = g.Exchange(peer, p.total, peer, theirs)
	case fromBelow:
		err = g.Recv(peer, theirs)
	default:
		err = g.Send(peer, p.total)
	}
	if err != nil {
		return err
	}
	if !last && fromBelow {
		p.setTotal(theirs, p.total)
	} else if !last {
		p.setTotal(p.total, theirs)
	}
	if fromBelow {
		p.lower = join(p.a, theirs, p.lower)
		p.lowers[0], p.lowers[1] = p.lowers[1], p.lowers[0]
	}
	return nil
}

// setTotal makes the total the combination of two results, and changes neither.
func (p *prefix) setTotal(lower, higher []byte) {
	p.a.CombineInto(p.totals[0], lower, higher)
	p.total = p.totals[0]
	p.totals[0], p.totals[1] = p.totals[1], p.totals[0]
}

// join combines two results, either of which may be empty, in the memory of the first.
func join(a *Args, acc, in []byte) []byte {
	if len(acc) == 0 {
		return in
	}
	if len(in) > 0 {
		a.Combine(acc, in)
	}
	return acc
}
