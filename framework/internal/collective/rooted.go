package collective

import (
	"context"
	"math/bits"
)

const (
	// maxStaged is the most that a call gathers in scratch memory to save rounds.
	maxStaged = 64 << 10
	// minRingBlock is the least share per rank for which Bcast uses a ring.
	minRingBlock = 128 << 10
)

// A tree is this rank's place in a binomial tree. Places count from the root.
// The subtree of place p covers the places from p up to p+span that exist, its
// parent is p-span, and its children are p+1, p+2, p+4 and so on.
type tree struct{ place, span, parent int }

func (g *Group) tree(root int) tree {
	place := g.wrap(g.rank - root)
	if place == 0 {
		return tree{0, 1 << bits.Len(uint(g.size-1)), none}
	}
	span := place & -place
	return tree{place, span, g.wrap(g.rank - span)}
}

// descend passes data down a tree. part returns the bytes for a range of places.
func (g *Group) descend(t tree, part func(first, end int) []byte) error {
	if t.parent != none {
		if err := g.receive(t.parent, part(t.place, min(t.place+t.span, g.size))); err != nil {
			return err
		}
	}
	for span := t.span / 2; span > 0; span /= 2 {
		if child := t.place + span; child < g.size {
			if err := g.send(g.wrap(g.rank+span), part(child, min(child+span, g.size))); err != nil {
				return err
			}
		}
	}
	return nil
}

// Bcast copies the root's buf to every rank's. A long one is scattered and then
// passed round a ring, so that no rank sends it more than twice.
func (g *Group) Bcast(ctx context.Context, root int, buf []byte) error {
	return g.run(ctx, buf, nil, func() error {
		if err := g.checkRoot(bcast, root); err != nil {
			return err
		}
		if err := g.agree(newTerms(bcast, 0, root, len(buf))); err != nil || len(buf) == 0 {
			return err
		}
		t, block := g.tree(root), (len(buf)+g.size-1)/g.size
		if g.size <= 4 || block < minRingBlock {
			return g.descend(t, func(int, int) []byte { return buf })
		}
		part := func(first, end int) []byte { return blocks(buf, block, first, end) }
		if err := g.descend(t, part); err != nil {
			return err
		}
		// The root has it all, and its buffer is only read.
		to, from := g.wrap(g.rank+1), g.wrap(g.rank-1)
		if to == root {
			to = none
		} else if g.rank == root {
			from = none
		}
		return g.ring(to, from, t.place, buf, block)
	})
}

// blocks returns a range of buf's blocks, of which the last may be short.
func blocks(buf []byte, block, first, end int) []byte {
	return buf[min(first*block, len(buf)):min(end*block, len(buf))]
}

// checkBlocks checks that a buffer holds one block for each rank.
func (g *Group) checkBlocks(op operation, name string, all []byte, block int) error {
	if len(all) != block*g.size {
		return g.mismatch("%v has %d bytes in %s, but %d ranks of %d bytes need %d",
			op, len(all), name, g.size, block, block*g.size)
	}
	return nil
}

// agreeRooted opens a Gather or Scatter, and reports whether data is left to move.
func (g *Group) agreeRooted(op operation, root int, name string, all []byte, block int) (more bool, err error) {
	if err = g.checkRoot(op, root); err == nil && g.rank == root {
		err = g.checkBlocks(op, name, all, block)
	}
	if err == nil {
		err = g.agree(newTerms(op, 0, root, block))
	}
	return err == nil && block > 0, err
}

// staged reports whether relaying blocks through scratch memory saves time.
func (g *Group) staged(block int) bool { return g.size > 3 && block*g.size <= maxStaged }

// Gather puts each rank's send in its block of the root's recv.
func (g *Group) Gather(ctx context.Context, root int, send, recv []byte) error {
	return g.run(ctx, send, recv, func() error {
		block := len(send)
		switch more, err := g.agreeRooted(gather, root, "recv", recv, block); {
		case !more:
			return err
		case g.staged(block):
			return g.gatherByTree(root, send, recv)
		case g.rank != root:
			return g.send(root, send)
		}
		copy(recv[root*block:], send)
		for step := 1; step < g.size; step++ {
			from := g.wrap(root + step)
			if err := g.receive(from, blocks(recv, block, from, from+1)); err != nil {
				return err
			}
		}
		return nil
	})
}

func (g *Group) gatherByTree(root int, send, recv []byte) error {
	t, block := g.tree(root), len(send)
	count := min(t.span, g.size-t.place)
	held := g.scratch(count * block)
	copy(held, send)
	for span := 1; span < count; span *= 2 {
		if err := g.receive(g.wrap(g.rank+span), blocks(held, block, span, 2*span)); err != nil {
			return err
		}
	}
	if t.parent != none {
		return g.send(t.parent, held)
	}
	rotate(recv, held, len(held)-root*block)
	return nil
}

// rotate copies src to dst, starting at an offset and going round.
func rotate(dst, src []byte, offset int) { copy(dst[copy(dst, src[offset:]):], src[:offset]) }

// Scatter puts each block of the root's send in its rank's recv.
func (g *Group) Scatter(ctx context.Context, root int, send, recv []byte) error {
	return g.run(ctx, send, recv, func() error {
		block := len(recv)
		switch more, err := g.agreeRooted(scatter, root, "send", send, block); {
		case !more:
			return err
		case g.staged(block):
			return g.scatterByTree(root, send, recv)
		case g.rank != root:
			return g.receive(root, recv)
		}
		for step := 1; step < g.size; step++ {
			to := g.wrap(root + step)
			if err := g.send(to, blocks(send, block, to, to+1)); err != nil {
				return err
			}
		}
		copy(recv, send[root*block:])
		return nil
	})
}

func (g *Group) scatterByTree(root int, send, recv []byte) error {
	t, block := g.tree(root), len(recv)
	held := g.scratch(min(t.span, g.size-t.place) * block)
	if t.parent == none {
		rotate(held, send, root*block)
	}
	err := g.descend(t, func(first, end int) []byte { return blocks(held, block, first-t.place, end-t.place) })
	if err == nil {
		copy(recv, held)
	}
	return err
}
