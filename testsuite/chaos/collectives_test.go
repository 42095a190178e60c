//go:build linux

package chaos

import (
	"bytes"
	"errors"
	"time"

	"github.com/gomca/gomca/framework/comm"
)

// callCollectives makes the same series of calls as every other rank.
func (r *rank) callCollectives() {
	d := r.plan.dice("collectives", r.Rank())
	var failure error
	for n := int64(0); r.board.calls.has(n) && !errors.Is(failure, comm.ErrClosed); n++ {
		err := r.callCollective(d, n, failure == nil)
		if failure != nil && !errors.Is(err, comm.ErrBroken) && !errors.Is(err, comm.ErrClosed) {
			r.failf("call %d gave %v, though the one before failed with: %v", n, err, failure)
		}
		failure = err
		if failure != nil && r.busy() {
			time.Sleep(d.upTo(40 * time.Millisecond))
		}
	}
	r.own.collected.Store(true)
}

func (r *rank) callCollective(d dice, n int64, intact bool) error {
	agreed := r.plan.dice("call", int(n))
	most := longest(r.plan.setups[:]...)
	c := collective{rank: r, number: int(n), root: agreed.IntN(ranks), block: agreed.size(min(agreed.sizeClass(most), most/ranks))}
	quitter, ctx := agreed.IntN(8*ranks), steady()
	if quitter == r.Rank() {
		r.board.quit.Store(true)
		ctx = d.short()
	}
	in, out := r.newBuffer(d, ranks*c.block), r.newBuffer(d, ranks*c.block)
	defer r.free(in)
	defer r.free(out)
	copy(in.bytes, c.input(r.Rank()))

	r.own.entered.Store(n + 1)
	name := pick(agreed, "Barrier", "Bcast", "Gather", "Scatter", "Allgather", "Alltoall", "Reduce", "Allreduce")
	shared := intact && r.Stats().Collectives[name] == "sm"
	r.own.inShared.Store(shared)
	want, err := c.call(ctx, name, in.bytes, out.bytes)
	r.own.inShared.Store(false)
	switch {
	case shared && err == nil:
		r.own.counts[sharedCalls].Add(1)
	case shared && errors.Is(err, ctx.Context.Err()):
		r.own.counts[sharedCancellations].Add(1)
	}
	defer ctx.cancel()
	switch secondHand := errors.Is(err, comm.ErrAborted) || errors.Is(err, comm.ErrBroken); {
	case err == nil:
	case !secondHand || errors.Is(err, comm.ErrPeerGone):
		r.judge(ctx, comm.AnySource, err)
		return err
	case r.board.quit.Load() || r.board.starved():
		return err
	default:
		r.failf("nobody gave up call %d, %s, or an earlier one, but: %v", n, name, err)
	}
	for i := range ranks {
		if r.board.ranks[i].entered.Load() <= n {
			r.failf("call %d, %s, succeeded before rank %d made it", n, name, i)
		}
	}
	if !bytes.HasPrefix(out.bytes, want) {
		r.failf("call %d, %s with blocks of %d bytes and root %d, gave the wrong bytes", n, name, c.block, c.root)
	}
	r.own.counts[collectives].Add(1)
	return nil
}

// A collective is one call, in which each rank's input is a block for every rank.
type collective struct {
	*rank
	number, root, block int
}

func (c collective) input(rank int) []byte {
	return c.noise.body(labelOf(rank, c.number))[:ranks*c.block]
}

// column joins the same block of every rank's input.
func (c collective) column(block int) []byte {
	var all []byte
	for rank := range ranks {
		all = append(all, c.input(rank)[block*c.block:][:c.block]...)
	}
	return all
}

func (c collective) sum() []byte {
	sum := make([]byte, c.block)
	for rank := range ranks {
		for i, b := range c.input(rank)[:c.block] {
			sum[i] += b
		}
	}
	return sum
}

func (c collective) atRoot(want func() []byte) []byte {
	if c.Rank() != c.root {
		return nil
	}
	return want()
}

// call makes the call, and returns what out must then start with.
func (c collective) call(ctx *fuse, name string, in, out []byte) (want []byte, err error) {
	first := in[:c.block]
	switch name {
	case "Bcast":
		copy(out, in)
		return c.input(c.root), c.Bcast(ctx, c.root, out)
	case "Gather":
		return c.atRoot(func() []byte { return c.column(0) }), c.Gather(ctx, c.root, first, out)
	case "Scatter":
		return c.input(c.root)[c.Rank()*c.block:][:c.block], c.Scatter(ctx, c.root, in, out[:c.block])
	case "Allgather":
		return c.column(0), c.Allgather(ctx, first, out)
	case "Alltoall":
		return c.column(c.Rank()), c.Alltoall(ctx, in, out)
	case "Reduce":
		return c.atRoot(c.sum), comm.Reduce(ctx, c.Comm, c.root, first, out[:c.block], comm.Sum)
	case "Allreduce":
		return c.sum(), comm.Allreduce(ctx, c.Comm, first, out[:c.block], comm.Sum)
	default:
		return nil, c.Barrier(ctx)
	}
}
