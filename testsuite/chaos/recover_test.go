//go:build linux

package chaos

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/gomca/gomca/framework/comm"
)

// A poll is the record of one Agree, with a bit for each rank.
type poll struct{ yes, no, answeredYes, answeredNo atomic.Uint32 }

// startAndAgree is the work before a Shrink: some Starts, which a rank may revoke or cancel, and an Agree on
// whether they succeeded. It reports false if this rank closes.
func (r *rank) startAndAgree(d dice, n int64) bool {
	agreed, c := r.plan.dice("round", int(n)), r.shrinking
	if agreed.oneIn(3) {
		return true
	}
	// Most often these are no ranks.
	revoker, quitter := agreed.IntN(4*c.Size()), agreed.IntN(6*c.Size())
	ctx := steady()
	if quitter == c.Rank() {
		ctx = d.short()
	}
	defer ctx.cancel()
	sums := make([]int, 1+agreed.IntN(4))
	var requests []comm.Request
	for i := range sums {
		requests = append(requests, c.Start(ctx, func(ctx context.Context, c *comm.Comm) error {
			return comm.Allreduce(ctx, c, []int{i + 1}, sums[i:i+1], comm.Sum)
		}))
	}
	if revoker == c.Rank() {
		c.Revoke(errors.New("chaos"))
	} else if revoker < c.Size() {
		r.awaitRevoke(revoker)
	}
	ok := true
	for i, request := range requests {
		switch _, err := request.Wait(); {
		case err == nil && (!ok || sums[i] != (i+1)*c.Size()):
			r.failf("Start %d of round %d gave %d; the earlier ones succeeded: %t", i, n, sums[i], ok)
		case err == nil:
			r.own.counts[starts].Add(1)
		case min(revoker, quitter) >= c.Size() && !r.lacksAMember() && !r.board.starved():
			r.failf("nothing disturbed round %d, but Start %d failed: %v", n, i, err)
		default:
			ok = false
		}
	}
	return r.agree(d, n, ok)
}

func (r *rank) lacksAMember() bool {
	for i := range r.shrinking.Size() {
		if r.board.ranks[r.shrinking.WorldRank(i)].gone() {
			return true
		}
	}
	return false
}

// awaitRevoke waits for a message that never comes.
func (r *rank) awaitRevoke(revoker int) {
	ctx := steady()
	_, err := r.shrinking.Recv(ctx, revoker, 0, nil)
	if errors.Is(err, comm.ErrBroken) {
		r.own.counts[revocations].Add(1)
	} else if r.judge(ctx, comm.AnySource, r.inWorld(err)) == succeeded {
		r.failf("a message came that rank %d never sent", r.shrinking.WorldRank(revoker))
	}
}

// agree repeats an Agree with the opposite vote, which must not count, and checks the answer.
func (r *rank) agree(d dice, n int64, vote bool) bool {
	p, own := &r.board.polls[n], uint32(1)<<r.Rank()
	if vote {
		p.yes.Or(own)
	} else {
		p.no.Or(own)
	}
	var answer bool
	if !r.repeat(d, "Agree", func(ctx context.Context, first bool) (err error) {
		answer, err = r.shrinking.Agree(ctx, vote == first)
		return err
	}) {
		return false
	}
	if answer {
		p.answeredYes.Or(own)
	} else {
		p.answeredNo.Or(own)
	}
	if p.answeredYes.Load() != 0 && p.answeredNo.Load() != 0 {
		r.failf("Agree %d was true on the ranks %08b and false on %08b", n, p.answeredYes.Load(), p.answeredNo.Load())
	}
	if !answer && p.no.Load() == 0 {
		r.failf("Agree %d was false, though no rank voted so", n)
	}
	for i := range ranks {
		if answer && p.yes.Load()&(1<<i) == 0 && !r.board.ranks[i].gone() {
			r.failf("Agree %d was true without the vote of rank %d, which is alive", n, i)
		}
	}
	r.own.counts[agreements].Add(1)
	return true
}
