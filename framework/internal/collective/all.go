package collective

import "context"

// Bruck's Alltoall sends each block about log2(size)/2 times, to save rounds.
// That pays only for short blocks among many ranks.
const (
	maxBruckBlock = 256
	minBruckRanks = 8
)

// Allgather puts each rank's send in its block of every rank's recv.
func (g *Group) Allgather(ctx context.Context, send, recv []byte) error {
	return g.run(ctx, send, recv, func() error {
		block := len(send)
		if err := g.checkBlocks(allgather, "recv", recv, block); err != nil {
			return err
		}
		if err := g.agree(newTerms(allgather, 0, 0, block)); err != nil || block == 0 {
			return err
		}
		if g.staged(block) {
			return g.allgatherByBruck(send, recv)
		}
		copy(recv[g.rank*block:], send)
		return g.ring(g.wrap(g.rank+1), g.wrap(g.rank-1), g.rank, recv, block)
	})
}

// allgatherByBruck doubles, in each round, the run of blocks that starts with ours.
func (g *Group) allgatherByBruck(send, recv []byte) error {
	held, block := g.scratch(len(recv)), len(send)
	copy(held, send)
	for have := 1; have < g.size; have *= 2 {
		in := blocks(held, block, have, 2*have)
		if err := g.exchange(g.wrap(g.rank-have), held[:len(in)], g.wrap(g.rank+have), in); err != nil {
			return err
		}
	}
	rotate(recv, held, len(held)-g.rank*block)
	return nil
}

// ring fills buf, of which this rank has the block numbered own, by passing on
// in each step the block that came in the step before.
func (g *Group) ring(to, from, own int, buf []byte, block int) error {
	for range g.size - 1 {
		next := g.wrap(own - 1)
		var in []byte
		if from != none {
			in = blocks(buf, block, next, next+1)
		}
		if err := g.exchange(to, blocks(buf, block, own, own+1), from, in); err != nil {
			return err
		}
		own = next
	}
	return nil
}

// Alltoall puts block j of rank i's send in block i of rank j's recv.
func (g *Group) Alltoall(ctx context.Context, send, recv []byte) error {
	return g.run(ctx, send, recv, func() error {
		block := len(send) / g.size
		if len(send)%g.size != 0 {
			return g.mismatch("Alltoall has %d bytes in send: make it a multiple of the %d ranks", len(send), g.size)
		}
		if err := g.checkBlocks(alltoall, "recv", recv, block); err != nil {
			return err
		}
		if staggered(send, recv) {
			return g.mismatch("Alltoall has buffers that partly overlap: pass the same slice, or separate ones")
		}
		if err := g.agree(newTerms(alltoall, 0, 0, len(send))); err != nil || block == 0 {
			return err
		}
		if g.size >= minBruckRanks && block <= maxBruckBlock && len(send) <= segment/2 {
			return g.alltoallByBruck(send, recv, block)
		}
		// In each step, the ranks whose sum is the step's number pair off.
		for step := range g.size {
			peer := g.wrap(step - g.rank)
			if err := g.swap(peer, blocks(send, block, peer, peer+1), blocks(recv, block, peer, peer+1)); err != nil {
				return err
			}
		}
		return nil
	})
}

// swap trades out for a peer's, into in, which may be out itself. It goes by
// segments either way, because the peer's buffers may be the same when ours are not.
func (g *Group) swap(peer int, out, in []byte) error {
	if peer == g.rank {
		copy(in, out)
		return nil
	}
	for i := 0; i*segment < len(out); i++ {
		out, in := blocks(out, segment, i, i+1), blocks(in, segment, i, i+1)
		if same(out, in) {
			out = g.scratch(len(in))
			copy(out, in)
		}
		if err := g.exchange(peer, out, peer, in); err != nil {
			return err
		}
	}
	return nil
}

// alltoallByBruck numbers the blocks by how far they must go, and in each round
// moves those whose distance has a certain bit.
func (g *Group) alltoallByBruck(send, recv []byte, block int) error {
	spare := g.scratch(2 * len(send))
	held, out, in := spare[:len(send)], spare[len(send):], recv
	rotate(held, send, g.rank*block)
	for bit := 1; bit < g.size; bit *= 2 {
		n := 0
		for first := bit; first < g.size; first += 2 * bit {
			n += copy(out[n:], blocks(held, block, first, first+bit))
		}
		if err := g.exchange(g.wrap(g.rank+bit), out[:n], g.wrap(g.rank-bit), in[:n]); err != nil {
			return err
		}
		n = 0
		for first := bit; first < g.size; first += 2 * bit {
			n += copy(blocks(held, block, first, first+bit), in[n:])
		}
	}
	for distance := range g.size {
		copy(recv[g.wrap(g.rank-distance)*block:], blocks(held, block, distance, distance+1))
	}
	return nil
}
