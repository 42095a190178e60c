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
			held := r.Isend(ctx, 1, 3, []byte("held"))
			cancel()
			for _, send := range []comm.Request{offered, held, r.Isend(ctx, 1, 4, nil)} {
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
		require.ErrorIs(r.t, err, map[bool]error{true: context.Canceled, false: comm.ErrAborted}[victim])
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
	if errors.Is(err, context.Canceled) && status.Source == comm.AnySource {
		status, err = r.Recv(r.ctx, 0, tag, buf)
	}
	delivered := err == nil && status.Size == len(buf)
	if delivered {
		require.NoError(r.t, verify(buf, tag), what)
	} else if err != nil {
		failures++
		require.ErrorIs(r.t, err, map[bool]error{true: context.Canceled, false: comm.ErrAborted}[victim], what)
		require.Equal(r.t, 0, status.Source, what)
	}
	clear(buf)
	if delivered || err != nil {
		status, err = r.Recv(r.ctx, 0, tag, make([]byte, 2))
		require.NoError(r.t, err, what)
	}
	if sent := status.Size == 1; delivered || !victim {
		require.Equal(r.t, sent, delivered, what)
	}
	require.Equal(r.t, len(buf), bytes.Count(buf, []byte{0}), "written after the receive returned: %s", what)
	if !victim && !delivered {
		return 1
	}
	return failures
}
