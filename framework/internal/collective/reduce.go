package collective

import "context"

// Short reductions ride in the agreement. Long ones go a segment at a time, by
// recursive halving and then doubling, which moves as few bytes as a ring when
// the ranks are a power of two. Unlike a ring it keeps rank order, and it groups
// the operands just as the agreement does. So the bits of a result depend on the
// number of ranks, and not on the length, the position or the root.

const (
	// segment is how much is reduced at a time, so that it stays in the cache.
	segment = 512 << 10
	// strip is how much is copied and combined at a time, for the first-level cache.
	strip = 8 << 10
	// segmentsAhead is how far the ranks of a Reduce may drift apart.
	segmentsAhead = 8
	// everyone is the root of an Allreduce.
	everyone = -1
)

// Reduce combines every rank's send into the root's recv.
func Reduce[T Number](ctx context.Context, g *Group, root int, send, recv []T, op func(acc, in []T)) error {
	return g.run(ctx, Bytes(send), Bytes(recv), func() error {
		if err := g.checkRoot(reduce, root); err != nil {
			return err
		}
		r := reduction[T]{g, op, root}
		return r.perform(reduce, send, recv)
	})
}

// Allreduce combines every rank's send into every rank's recv.
func Allreduce[T Number](ctx context.Context, g *Group, send, recv []T, op func(acc, in []T)) error {
	return g.run(ctx, Bytes(send), Bytes(recv), func() error {
		r := reduction[T]{g, op, everyone}
		return r.perform(allreduce, send, recv)
	})
}

type reduction[T Number] struct {
	*Group
	op   func(acc, in []T)
	root int
}

// wants reports whether a rank gets the result.
func (r *reduction[T]) wants(rank int) bool { return r.root == everyone || r.root == rank }

func (r *reduction[T]) perform(name operation, send, recv []T) error {
	wanted := r.wants(r.rank)
	switch {
	case r.op == nil:
		return r.mismatch("%v has a nil function: pass Sum, Min, Max or your own", name)
	case !wanted:
		recv = nil
	case len(recv) != len(send):
		return r.mismatch("%v has %d elements in send and %d in recv: make them equal", name, len(send), len(recv))
	case staggered(Bytes(send), Bytes(recv)):
		return r.mismatch("%v has buffers that partly overlap: pass the same slice, or separate ones", name)
	}
	t := newTerms(name, elementOf[T](), max(r.root, 0), len(send))
	if rider := Bytes(send); len(rider) <= maxRider {
		err := r.agreeWith(t, rider, func(acc, in []byte) { r.op(Numbers[T](acc), Numbers[T](in)) })
		if err == nil {
			copy(Bytes(recv), r.mine[termsSize:])
		}
		return err
	}
	if err := r.agree(t); err != nil {
		return err
	}
	if r.size == 1 {
		copy(recv, send)
		return nil
	}
	return r.inSegments(send, recv)
}

func (r *reduction[T]) inSegments(send, recv []T) error {
	step := min(len(send), segment/SizeOf[T]())
	half := (step + 1) / 2
	spare := Numbers[T](r.scratch((half + step) * SizeOf[T]()))
	for at := 0; at < len(send); at += step {
		if r.root != everyone && (at/step+1)%segmentsAhead == 0 {
			if err := r.agree(terms{}); err != nil {
				return err
			}
		}
		end := min(at+step, len(send))
		work := spare[half:][:end-at]
		if recv != nil {
			work = recv[at:end]
		}
		if err := r.segment(send[at:end], work, spare[:half]); err != nil {
			return err
		}
	}
	return nil
}

// segment reduces mine into work, if this rank wants it. The inbox holds half.
func (r *reduction[T]) segment(mine, work, inbox []T) error {
	if r.cube.guest {
		for at := 0; at < len(mine); at += len(inbox) {
			if err := r.send(r.rank+1, Bytes(mine[at:min(at+len(inbox), len(mine))])); err != nil {
				return err
			}
		}
		if !r.wants(r.rank) {
			return nil
		}
		return r.receive(r.rank+1, Bytes(work))
	}
	if r.cube.host {
		for at := 0; at < len(mine); at += len(inbox) {
			end := min(at+len(inbox), len(mine))
			if err := r.merge(none, nil, r.rank-1, mine[at:end], work[at:end], inbox); err != nil {
				return err
			}
		}
		mine = work
	}
	if err := r.halve(1, mine, work, inbox); err != nil || !r.cube.host || !r.wants(r.rank-1) {
		return err
	}
	return r.send(r.rank-1, Bytes(work))
}

// halve splits the work with the corner across a bit, reduces our half over the
// higher bits, and then passes finished halves toward whoever wants them.
func (r *reduction[T]) halve(bit int, mine, work, inbox []T) error {
	if bit == r.cube.corners {
		return nil
	}
	peer, middle := r.cube.across(bit), len(mine)/2
	kept, given, ours, theirs := mine[:middle], mine[middle:], work[:middle], work[middle:]
	if peer < r.rank {
		kept, given, ours, theirs = given, kept, theirs, ours
	}
	if err := r.merge(peer, given, peer, kept, ours, inbox); err != nil {
		return err
	}
	if err := r.halve(2*bit, ours, ours, inbox); err != nil {
		return err
	}
	if r.root == everyone {
		return r.exchange(peer, Bytes(ours), peer, Bytes(theirs))
	}
	switch away := r.cube.corner ^ r.cube.cornerOf(r.root); {
	case away >= 2*bit: // our half has gone toward the root already
		return nil
	case away >= bit:
		return r.send(peer, Bytes(ours))
	default:
		return r.receive(peer, Bytes(theirs))
	}
}

// merge sends out, receives another rank's operands, and leaves them combined
// with mine in result, the lower rank's first. Result may be mine itself.
func (r *reduction[T]) merge(to int, out []T, from int, mine, result, inbox []T) error {
	inPlace := len(mine) == 0 || same(mine, result)
	theirs := inbox[:len(mine)]
	if from < r.rank && !inPlace {
		theirs = result
	}
	if err := r.exchange(to, Bytes(out), from, Bytes(theirs)); err != nil {
		return err
	}
	step := strip / SizeOf[T]()
	for at := 0; at < len(mine); at += step {
		end := min(at+step, len(mine))
		mine, theirs, result := mine[at:end], theirs[at:end], result[at:end]
		if from > r.rank {
			if !inPlace {
				copy(result, mine)
			}
			r.op(result, theirs)
		} else if r.op(theirs, mine); inPlace {
			copy(result, theirs)
		}
	}
	return nil
}
