//go:build linux

package chaos

import (
	"context"
	"time"

	"github.com/gomca/gomca/framework/comm"
)

// shrinkRepeatedly replaces a communicator by its Shrink over and over, so that ranks die
// at every stage of that call.
func (r *rank) shrinkRepeatedly() {
	d := r.plan.dice("shrink", r.Rank())
	for n := int64(0); n < maxShrinks && r.board.shrinks.has(n) && r.startAndAgree(d, n) && r.shrink(d); n++ {
		var members uint32
		for i := range r.shrinking.Size() {
			members |= 1 << r.shrinking.WorldRank(i)
		}
		if survivors := &r.board.survivors[n]; !survivors.CompareAndSwap(0, members) && survivors.Load() != members {
			r.failf("Shrink %d gave the ranks %08b here and %08b elsewhere", n, members, survivors.Load())
		}
		for i := range ranks {
			if members&(1<<i) == 0 && !r.board.ranks[i].gone() {
				r.failf("Shrink %d left out rank %d, which is alive", n, i)
			}
		}
		r.own.counts[shrinks].Add(1)
		if r.busy() {
			time.Sleep(d.upTo(20 * time.Millisecond))
		}
	}
	r.own.shrunk.Store(true)
}

func (r *rank) shrink(d dice) bool {
	var next *comm.Comm
	if !r.repeat(d, "Shrink", func(ctx context.Context, _ bool) (err error) {
		next, err = r.shrinking.Shrink(ctx)
		return err
	}) {
		return false
	}
	r.must(r.shrinking.Close())
	r.shrinking = next
	return true
}

// repeat makes a call that no death may fail, until it succeeds or this rank closes.
func (r *rank) repeat(d dice, name string, call func(ctx context.Context, first bool) error) bool {
	for first := true; ; first = false {
		ctx := d.context()
		err := call(ctx, first)
		if err != nil && r.own.closing.Load() {
			ctx.cancel()
			return false
		}
		switch r.judge(ctx, comm.AnySource, r.inWorld(err)) {
		case succeeded:
			return true
		case peerGone:
			r.failf("%s failed for a death: %v", name, err)
		}
	}
}

// inWorld renumbers the rank in an error of the shrinking communicator.
func (r *rank) inWorld(err error) error {
	if peerErr, ok := err.(*comm.PeerError); ok { //nolint:errorlint // it comes unwrapped
		return &comm.PeerError{Rank: r.shrinking.WorldRank(peerErr.Rank), Err: peerErr.Err}
	}
	return err
}
