//go:build linux

package e2e

import (
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/testsuite/commtest"
)

// streamedPaths are those on which a long message cannot move while its sender is stopped.
var streamedPaths = []path{pathSM, pathTCP}

// A round is a burst of sends from ranks 1 and 2, and of receives at rank 0, some of
// which are cancelled. Each message starts with its index among its sender's.
const (
	roundTags     = 2
	roundSends    = 6 // by each sender, of mixed sizes
	roundReceives = 8
	roundLongest  = 600 * kib
	roundEndTag   = roundTags
)

// An envelope is what the model knows of a message.
type envelope struct{ index, tag, size int }

// roundOf returns a sender's messages. The mixed ones are followed by enough short ones of
// each tag to satisfy every receive, and then by one that ends the round.
func roundOf(round, sender int) (all []envelope) {
	rng := rand.New(rand.NewPCG(uint64(round), uint64(sender)))
	sizes := []int{8, 100, 20 * kib, 200 * kib, roundLongest, roundLongest}
	for range roundSends {
		all = append(all, envelope{len(all), rng.IntN(roundTags), sizes[rng.IntN(len(sizes))]})
	}
	for i := range roundTags * roundReceives {
		all = append(all, envelope{len(all), i % roundTags, 8})
	}
	return append(all, envelope{len(all), roundEndTag, 8})
}

// drawContext returns a context that ends soon, one that could end, or one that cannot.
func (r rank) drawContext(rng *rand.Rand) context.Context {
	switch rng.IntN(4) {
	case 0:
		return context.Background()
	case 1:
		return r.ctx
	}
	return newFuse(1+rng.IntN(20), time.Duration(rng.Int64N(int64(time.Millisecond))))
}

// startRound starts a sender's messages. Every other one is Alloc memory.
func (r rank) startRound(round int, rng *rand.Rand, memory [][]byte) (sends []comm.Request) {
	for _, e := range roundOf(round, r.Rank()) {
		ctx, buf := r.ctx, make([]byte, 8)
		if e.index < roundSends {
			ctx, buf = r.drawContext(rng), memory[e.index][:e.size]
		}
		binary.LittleEndian.PutUint64(buf, uint64(e.index))
		sends = append(sends, r.Isend(ctx, 0, e.tag, buf))
	}
	return sends
}

// A delivery is a receive that took a message.
type delivery struct {
	wantTag, source int
	got             envelope
}

// receiveRound posts the round's receives, and then takes what they have left. It returns
// those that took a message, in the order in which they were posted.
func (r rank) receiveRound(rng *rand.Rand, memory [][]byte, victim int) (deliveries []delivery) {
	finish := func(request comm.Request, wantTag int, buf []byte) (more bool) {
		status, err := request.Wait()
		switch {
		case errors.Is(err, context.Canceled):
			return true
		case errors.Is(err, comm.ErrPeerGone):
			r.gone(err, victim)
			return false
		case status.Size > len(buf):
			require.ErrorIs(r.t, err, comm.ErrTruncated)
		default:
			r.ok(err)
		}
		got := envelope{int(binary.LittleEndian.Uint64(buf)), status.Tag, status.Size}
		r.ok(verify(buf[8:min(len(buf), status.Size)], got.index))
		deliveries = append(deliveries, delivery{wantTag, status.Source, got})
		return status.Tag != roundEndTag
	}
	var waits []func()
	for _, buf := range memory {
		source, tag := []int{1, 2, comm.AnySource}[rng.IntN(3)], []int{0, 1, comm.AnyTag}[rng.IntN(3)]
		if rng.IntN(4) == 0 {
			buf = buf[:8+rng.IntN(30*kib)]
		}
		request := r.Irecv(r.drawContext(rng), source, tag, buf)
		waits = append(waits, func() { finish(request, tag, buf) })
	}
	for _, wait := range waits {
		wait()
	}
	for _, source := range []int{1, 2} {
		for more := true; more; {
			more = finish(r.Irecv(r.ctx, source, comm.AnyTag, memory[0]), comm.AnyTag, memory[0])
		}
	}
	return deliveries
}

// checkRound is the model, which knows nothing of cancelling: each receive takes the oldest
// message that is left and that it matches.
func checkRound(t *testing.T, round, sender int, delivered func(envelope) bool, deliveries []delivery) {
	left := slices.DeleteFunc(roundOf(round, sender), func(e envelope) bool { return !delivered(e) })
	for _, d := range deliveries {
		if d.source != sender {
			continue
		}
		i := slices.IndexFunc(left, func(e envelope) bool { return d.wantTag == comm.AnyTag || d.wantTag == e.tag })
		require.True(t, i >= 0 && left[i] == d.got,
			"round %d: a receive from rank %d for tag %d took %+v out of %+v", round, sender, d.wantTag, d.got, left)
		left = slices.Delete(left, i, i+1)
	}
	require.Empty(t, left, "round %d: lost from rank %d", round, sender)
}

// In the last round rank 2 dies among its sends.
func TestCancellingReordersNothing(t *testing.T) {
	t.Parallel()
	const victim = 2
	last := scaled(60, 15)
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 3, p.withDeathOf(victim), func(r rank) {
			control, rng := r.derive(r.Dup(r.ctx)), rand.New(rand.NewPCG(27, uint64(r.Rank())))
			memory := make([][]byte, roundReceives)
			for i := range memory {
				memory[i] = r.buffer(roundLongest, i%2 == 0)
				fill(memory[i][8:], i)
			}
			for round := 0; round <= last && r.Rank() != 0; round++ {
				control.await(0)
				sends := r.startRound(round, rng, memory)
				if round == last && r.Rank() == victim {
					die()
				}
				delivered := make([]byte, len(sends))
				for i, send := range sends {
					_, err := send.Wait()
					if !errors.Is(err, context.Canceled) {
						r.ok(err)
						delivered[i] = 1
					}
				}
				r.ok(control.Send(r.ctx, 0, 0, delivered))
			}
			for round := 0; round <= last && r.Rank() == 0; round++ {
				control.notify(1)
				control.notify(2)
				deliveries := r.receiveRound(rng, memory, victim)
				for _, sender := range []int{1, 2} {
					delivered := func(e envelope) bool { // the dead cannot say
						return slices.ContainsFunc(deliveries, func(d delivery) bool { return d.source == sender && d.got == e })
					}
					if round < last || sender != victim {
						report := control.keyFrom(sender)
						delivered = func(e envelope) bool { return report[e.index] == 1 }
					}
					checkRound(t, round, sender, delivered, deliveries)
				}
			}
		})
	}, mainPaths...)
}

// The receiver is stopped, so it meets the long message and the two short ones before it
// learns that the long one was cancelled.
func TestCancelledSendReordersNothing(t *testing.T) {
	t.Parallel()
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 2, p.with(), func(r rank) {
			pid := r.swapPIDs()
			if r.Rank() == 1 {
				first, second := r.post(context.Background(), 0, 1), r.post(context.Background(), 0, 1)
				r.notify(0)
				first.expect(10, 2)
				second.expect(11, 3)
				return
			}
			r.await(1)
			thaw := r.freeze(pid)
			ctx, cancel := context.WithCancel(r.ctx)
			long := r.Isend(ctx, 1, 1, pattern(stalledSize, 1))
			short := []comm.Request{r.Isend(r.ctx, 1, 1, pattern(10, 2)), r.Isend(r.ctx, 1, 1, pattern(11, 3))}
			cancel()
			_, err := long.Wait()
			thaw()
			require.ErrorIs(t, err, context.Canceled)
			r.wait(short...)
		})
	}, mainPaths...)
}

const stalledSize = mib

// A posted is a receive in progress, with room for stalledSize.
type posted struct {
	comm.Request
	r   rank
	buf []byte
}

func (r rank) post(ctx context.Context, from, tag int) posted {
	buf := make([]byte, stalledSize)
	return posted{r.Irecv(ctx, from, tag, buf), r, buf}
}

// expect waits for a message that must be pattern(size, seed).
func (p posted) expect(size, seed int) {
	p.r.t.Helper()
	status, err := p.Wait()
	p.r.ok(err)
	require.Equal(p.r.t, size, status.Size, "the receive took another message")
	p.r.ok(verify(p.buf[:size], seed))
}

// behindAStalledMessage runs body on rank 1 once rank 0 is stopped. Rank 0 has offered
// pattern(stalledSize, 1) with tag 1, and then sent pattern(10, 2) with tag 1 and
// pattern(11, 3) with tag 2. Body must resume or kill it.
func behindAStalledMessage(t *testing.T, body func(r rank, pid int), opts ...commtest.Option) {
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 2, append(p.with(), opts...), func(r rank) {
			if r.Rank() == 0 {
				r.sendPID(1)
				long := r.Isend(r.ctx, 1, 1, pattern(stalledSize, 1))
				r.ok(r.Send(r.ctx, 1, 1, pattern(10, 2)))
				r.ok(r.Send(r.ctx, 1, 2, pattern(11, 3)))
				r.notify(1)
				r.wait(long)
				return
			}
			pid := r.pidFrom(0)
			r.await(0)
			r.freeze(pid)
			body(r, pid)
		})
	}, streamedPaths...)
}

func TestCancelledReceiveReordersNothing(t *testing.T) {
	t.Parallel()
	behindAStalledMessage(t, func(r rank, pid int) {
		ctx, cancel := context.WithCancel(r.ctx)
		first, second, third := r.post(ctx, 0, 1), r.post(r.ctx, comm.AnySource, 1), r.post(r.ctx, 0, comm.AnyTag)
		cancel()
		_, err := first.Wait()
		r.thaw(pid)
		require.ErrorIs(r.t, err, context.Canceled)
		second.expect(stalledSize, 1)
		third.expect(10, 2)
		r.expect(0, 2, 11, 3)
	})
}

func TestOtherTagsGoOnWhileAMatchCanBeUndone(t *testing.T) {
	t.Parallel()
	behindAStalledMessage(t, func(r rank, pid int) {
		first, second := r.post(r.ctx, 0, 1), r.post(r.ctx, 0, 1)
		r.expect(0, 2, 11, 3)
		r.ok(r.Send(r.ctx, 1, 1, pattern(12, 4))) // and so do other ranks
		r.expect(1, 1, 12, 4)
		r.thaw(pid)
		first.expect(stalledSize, 1)
		second.expect(10, 2)
	})
}

func TestDeathUndoesAMatchAndReordersNothing(t *testing.T) {
	t.Parallel()
	behindAStalledMessage(t, func(r rank, pid int) {
		ctx := context.Background()
		first, second, third := r.post(ctx, 0, 1), r.post(ctx, 0, comm.AnyTag), r.post(ctx, 0, comm.AnyTag)
		r.ok(syscall.Kill(pid, syscall.SIGKILL))
		first.expect(10, 2)
		second.expect(11, 3)
		_, err := third.Wait()
		r.gone(err, 0)
	}, commtest.ExpectDeath(0))
}
