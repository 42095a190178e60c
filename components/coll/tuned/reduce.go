package tuned

import "github.com/gomca/gomca/framework/coll"

// A long reduction goes a segment at a time. Recursive halving leaves each corner of the
// cube with the result for a part of the segment, and recursive doubling takes the parts to
// whoever wants them. That moves as few bytes as a ring when the ranks are a power of two.
// Unlike a ring it keeps rank order, and groups the operands as short reductions do.

// strip is how much is copied and combined at a time, for the first-level cache.
const strip = 8 << 10

// A span is a range of offsets in Send.
type span struct{ start, end int }

func (s span) length() int { return s.end - s.start }

func (s span) within(outer span) span {
	start := min(max(s.start, outer.start), s.end)
	return span{start, max(start, min(s.end, outer.end))}
}

// A window is memory that holds the bytes from some offset on.
type window struct {
	bytes []byte
	start int
}

func (w window) at(s span) []byte { return w.bytes[s.start-w.start : s.end-w.start] }

type reduction struct {
	g     *coll.Group
	a     *coll.Args
	kind  coll.Kind
	work  window // has room for the segment
	inbox []byte // and for half of it
}

// maxGrowth bounds a segment, and so the scratch memory, as a multiple of the length for two ranks.
const maxGrowth = 4

// segmentFor returns the length of a segment. Each round halves the messages, and every message costs
// a wait for a peer and system calls. So the segment grows with the cube, to keep the last round's
// messages as long as they are between two ranks.
func (t *tuning) segmentFor(cube *coll.Cube) int {
	return t.segmentSize * min(max(cube.Corners/2, 1), maxGrowth)
}

func (t *tuning) reduction(kind coll.Kind) func(*coll.Group, *coll.Args) error {
	return func(g *coll.Group, a *coll.Args) error {
		send := a.Send.Bytes
		step := a.Whole(min(len(send), t.segmentFor(g.Cube())))
		half := step - step/a.Element/2*a.Element
		scratch := g.Scratch(step + half)
		r := reduction{g: g, a: a, kind: kind, inbox: scratch[step:]}
		own := r.wanted(g.Rank(), g.Rank()+1)
		recv := window{a.Recv.Bytes, own.start}
		for at := 0; at < len(send); at += step {
			segment := span{at, min(at+step, len(send))}
			ours := segment.within(own)
			r.work = recv
			if ours != segment {
				r.work = window{scratch, at}
			}
			if err := r.reduce(segment); err != nil {
				return err
			}
			if ours != segment && ours.length() > 0 {
				copy(recv.at(ours), r.work.at(ours))
			}
		}
		return nil
	}
}

// wanted returns the part of the result that a range of ranks gets.
func (r *reduction) wanted(first, end int) span {
	switch {
	case r.kind == coll.ReduceScatter:
		return span{r.a.Send.Offset(first), r.a.Send.Offset(end)}
	case r.kind == coll.Allreduce || first <= r.a.Root && r.a.Root < end:
		return span{0, len(r.a.Send.Bytes)}
	}
	return span{}
}

// wantedBy returns what the corners want that differ from one only below a bit.
func (r *reduction) wantedBy(corner, bit int) span {
	first := corner &^ (bit - 1)
	return r.wanted(r.g.Cube().FirstRank(first), r.g.Cube().FirstRank(first+bit))
}

func (r *reduction) halves(s span) (low, high span) {
	middle := s.start + s.length()/r.a.Element/2*r.a.Element
	return span{s.start, middle}, span{middle, s.end}
}

// reduce leaves in r.work the part of a segment's result that this rank wants.
func (r *reduction) reduce(segment span) error {
	g, cube, mine := r.g, r.g.Cube(), window{r.a.Send.Bytes, 0}
	low, high := r.halves(segment)
	switch {
	case g.Size() == 1:
		copy(r.work.at(segment), mine.at(segment))
		return nil
	case cube.Extra:
		g.StartSend(g.Rank()+1, mine.at(low))
		g.StartSend(g.Rank()+1, mine.at(high))
		if err := g.Wait(); err != nil {
			return err
		}
		return g.Recv(g.Rank()+1, r.work.at(segment.within(r.wanted(g.Rank(), g.Rank()+1))))
	case cube.HasExtra:
		for _, half := range []span{low, high} {
			if err := r.merge(g.Rank()-1, nil, mine.at(half), r.work.at(half)); err != nil {
				return err
			}
		}
		if err := r.halve(1, segment, r.work); err != nil {
			return err
		}
		return g.Send(g.Rank()-1, r.work.at(segment.within(r.wanted(g.Rank()-1, g.Rank()))))
	}
	return r.halve(1, segment, mine)
}

// halve splits a span with the corner across a bit, reduces our half over the higher
// bits, and then passes finished halves toward whoever wants them.
func (r *reduction) halve(bit int, s span, mine window) error {
	cube := r.g.Cube()
	if bit == cube.Corners {
		return nil
	}
	peer := cube.Across(bit)
	ours, theirs := r.halves(s)
	if peer < r.g.Rank() {
		ours, theirs = theirs, ours
	}
	if err := r.merge(peer, mine.at(theirs), mine.at(ours), r.work.at(ours)); err != nil {
		return err
	}
	if err := r.halve(2*bit, ours, r.work); err != nil {
		return err
	}
	out, in := ours.within(r.wantedBy(cube.Corner^bit, bit)), theirs.within(r.wantedBy(cube.Corner, bit))
	return r.g.Exchange(peer, r.work.at(out), peer, r.work.at(in))
}

// merge sends out, receives the peer's operands, and leaves them combined with mine in
// result, the lower rank's first. Result may be mine itself.
func (r *reduction) merge(peer int, out, mine, result []byte) error {
	inPlace, lower := len(mine) == 0 || &mine[0] == &result[0], r.g.Rank() < peer
	theirs := r.inbox[:len(mine)]
	if !lower && !inPlace {
		theirs = result
	}
	if err := r.g.Exchange(peer, out, peer, theirs); err != nil {
		return err
	}
	step := r.a.Whole(strip)
	for at := 0; at < len(mine); at += step {
		mine, theirs, result := coll.Piece(mine, at, step), coll.Piece(theirs, at, step), coll.Piece(result, at, step)
		if lower {
			r.a.CombineInto(result, mine, theirs)
			continue
		}
		r.a.Combine(theirs, mine)
		if inPlace {
			copy(result, theirs)
		}
	}
	return nil
}
