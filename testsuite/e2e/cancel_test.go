//go:build linux

package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/comm"
)

func TestCancelBeforeAMatchLosesNothing(t *testing.T) {
	t.Parallel()
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 2, p.with(knownLimits...), func(r rank) {
			const filler, fillers = 8 * kib, credit/(8*kib) + 1
			r.barrier()
			ctx, cancel := context.WithCancel(r.ctx)
			defer cancel()
			if r.Rank() == 1 {
				receives := []comm.Request{r.Irecv(ctx, 0, 9, nil), r.Irecv(ctx, comm.AnySource, 9, nil)}
				r.await(0)
				cancel()
				for _, receive := range receives {
					status, err := receive.Wait()
					require.ErrorIs(t, err, context.Canceled)
					require.Equal(t, comm.AnySource, status.Source)
				}
				short, stop := context.WithTimeout(r.ctx, time.Millisecond)
				defer stop()
				_, err := r.Probe(short, 0, 9)
				require.ErrorIs(t, err, context.DeadlineExceeded)
				r.notify(0)
				for i := range fillers {
					r.expect(0, comm.AnyTag, filler, i)
				}
				require.Equal(t, 9, r.expect(0, comm.AnyTag, 5, 9).Tag)
				return
			}
			offered := r.Isend(ctx, 1, 1, r.buffer(mib, true))
			var sends []comm.Request
			for i := range fillers {
				sends = append(sends, r.Isend(r.ctx, 1, 2, pattern(filler, i)))
			}
			beyondCredit := r.Isend(ctx, 1, 3, make([]byte, filler))
			cancel()
			for _, send := range []comm.Request{offered, beyondCredit, r.Isend(ctx, 1, 4, nil)} {
				_, err := send.Wait()
				require.ErrorIs(t, err, context.Canceled)
			}
			require.ErrorIs(t, r.Send(ctx, 1, 4, nil), context.Canceled)
			r.notify(1)
			r.await(1)
			r.ok(r.Send(r.ctx, 1, 9, pattern(5, 9)))
			r.wait(sends...)
		})
	})
}

// Each side in turn is cancelled after it has looked at its context 0, 1, 2...
// times. Then the two compare what they were told.
func TestCancelAtEveryStep(t *testing.T) {
	t.Parallel()
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 2, p.with(knownLimits...), func(r rank) {
			largest := scaled(1200*kib, 200*kib)
			memory := map[bool][]byte{false: r.buffer(largest, false), true: r.buffer(largest, true)}
			seed, failures := 0, 0
			for _, s := range allStyles()[:4] {
				for _, size := range []int{100, 100 * kib, largest} {
					for _, looks := range []int{0, 1, 2, 4, 3, 6, 12, 40}[:scaled(8, 4)] {
						for victim := range 2 {
							seed++
							buf := memory[r.allocates(s)][:size]
							if r.Rank() == 0 {
								failures += r.sendOrCancel(fill(buf, seed), seed, looks, victim == 0)
							} else {
								failures += r.receiveOrCancel(buf, seed, looks, victim == 1)
							}
						}
					}
				}
			}
			require.Greater(t, failures, 12, "only contexts that were over at the start had any effect")
		})
	})
}

// sendOrCancel follows its message with a mark on the same tag: 1 byte if the
// send succeeded, and 2 if not.
func (r rank) sendOrCancel(buf []byte, tag, looks int, victim bool) (failures int) {
	ctx := context.Background()
	if victim {
		f := newFuse(looks, time.Second)
		defer f.cancel()
		ctx = f
	}
	r.await(1)
	err := r.Send(ctx, 1, tag, buf)
	clear(buf)
	if err != nil {
		failures++
		require.True(r.t, victim, "the receiver's cancelling must not show here: %v", err)
		require.ErrorIs(r.t, err, context.Canceled)
	}
	r.ok(r.Send(r.ctx, 1, tag, make([]byte, 1+failures)))
	return failures
}

func (r rank) receiveOrCancel(buf []byte, tag, looks int, victim bool) (failures int) {
	ctx := context.Background()
	if victim {
		f := newFuse(looks, time.Second)
		defer f.cancel()
		ctx = f
	}
	what := fmt.Sprintf("%d bytes, %d looks, receiver cancelled: %v", len(buf), looks, victim)
	r.notify(0)
	status, err := r.Recv(ctx, 0, tag, buf)
	abandoned := buf
	if errors.Is(err, context.Canceled) {
		failures++
		clear(abandoned)
		buf = make([]byte, len(buf))
		status, err = r.Recv(r.ctx, 0, tag, buf)
	}
	require.NoError(r.t, err, what)
	delivered := status.Size == len(buf)
	if delivered {
		require.NoError(r.t, verify(buf, tag), what)
	} else {
		failures++
	}
	clear(buf)
	if delivered {
		status, err = r.Recv(r.ctx, 0, tag, make([]byte, 2))
		require.NoError(r.t, err, what)
	}
	require.Equal(r.t, status.Size == 1, delivered, "the sender's mark: %s", what)
	require.Equal(r.t, len(buf), bytes.Count(abandoned, []byte{0}), "written after the receive returned: %s", what)
	return failures
}

func TestReceivesThatTimeOutLoseNothing(t *testing.T) {
	t.Parallel()
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 2, p.with(), func(r rank) {
			const blockers = 6 // with more bytes than the credit
			for _, c := range []struct{ size, blockers int }{{32 * kib, 0}, {256 * kib, 0}, {2 * mib, 0}, {8, blockers}} {
				buf, messages := make([]byte, c.size), min(scaled(300, 60), 64*mib/c.size)
				var waiting []comm.Request
				for i := 0; i < c.blockers && r.Rank() == 0; i++ {
					waiting = append(waiting, r.Isend(r.ctx, 1, 2, pattern(100*kib, i)))
				}
				for i := 0; i < messages && r.Rank() == 0; i++ {
					r.ok(r.Send(r.ctx, 1, 1, fill(buf, i)))
				}
				for i, tries := 0, 0; i < messages && r.Rank() == 1; tries++ {
					ctx := newFuse(1+tries%5, 50*time.Microsecond<<(tries%7))
					_, err := r.Recv(ctx, 0, 1, buf)
					ctx.cancel()
					if !errors.Is(err, context.Canceled) {
						r.ok(errors.Join(err, verify(buf, i)))
						i++
					}
					r.ok(r.ctx.Err())
				}
				for i := 0; i < c.blockers && r.Rank() == 1; i++ {
					r.expect(0, 2, 100*kib, i)
				}
				r.wait(waiting...)
			}
		})
	}, mainPaths...)
}

// The sender is stopped with its message matched, and perhaps begun.
func TestCancelledReceiveGivesItsMessageBack(t *testing.T) {
	t.Parallel()
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 2, p.with(), func(r rank) {
			const size = 8 * mib
			if r.Rank() == 0 {
				r.sendPID(1)
				r.wait(r.Isend(r.ctx, 1, 1, pattern(size, 1)), r.Isend(r.ctx, 1, 1, pattern(9, 2)))
				return
			}
			pid := r.pidFrom(0)
			_, err := r.Probe(r.ctx, 0, 1)
			r.ok(err)
			thaw := r.freeze(pid)
			// A short buffer must discard nothing either.
			for _, room := range []int{kib, size / 2} {
				ctx, cancel := context.WithTimeout(r.ctx, 5*time.Millisecond)
				_, err = r.Recv(ctx, 0, 1, make([]byte, room))
				cancel()
				require.ErrorIs(t, err, context.DeadlineExceeded)
			}
			thaw()
			r.expect(0, 1, size, 1)
			r.expect(0, 1, 9, 2)
		})
	}, mainPaths...)
}

// The send is cancelled at each point of its transfer to the first of two receives.
func TestCancelledSendDisturbsNoReceive(t *testing.T) {
	t.Parallel()
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 2, p.with(), func(r rank) {
			buf, cancelled := make([]byte, 2*mib), 0
			for looks := 1; looks < scaled(200, 20); looks += 1 + looks/3 {
				if r.Rank() == 0 {
					r.await(1)
					ctx := newFuse(looks, time.Second)
					if err := r.Send(ctx, 1, 1, fill(buf, 1)); err != nil {
						require.ErrorIs(t, err, context.Canceled)
						r.ok(r.Send(r.ctx, 1, 1, pattern(9, 1)))
						cancelled++
					}
					ctx.cancel()
					r.ok(r.Send(r.ctx, 1, 1, nil))
					continue
				}
				first, second := r.Irecv(context.Background(), 0, 1, buf), r.Irecv(context.Background(), 0, 1, nil)
				r.notify(0)
				status, err := first.Wait()
				r.ok(errors.Join(err, verify(buf[:status.Size], 1)))
				require.Contains(t, []int{9, len(buf)}, status.Size)
				r.wait(second)
			}
			require.True(t, r.Rank() == 1 || cancelled > 0)
		})
	}, mainPaths...)
}
