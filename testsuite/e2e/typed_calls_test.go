//go:build linux

package e2e

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/comm"
)

func TestTypedMessagesInARing(t *testing.T) {
	t.Parallel()
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 3, p.with(), func(r rank) {
			ctx, c, left, right := r.ctx, r.Comm, (r.Rank()+2)%3, (r.Rank()+1)%3
			for _, n := range []int{0, 1, 3, 20000} {
				of := func(rank int) []located { return slices.Repeat([]located{{Value: 0.5, Index: int32(rank)}}, n) }
				own, want, got := of(r.Rank()), of(left), make([]located, n+1)
				receive := comm.Irecv(ctx, c, left, 0, got)
				r.ok(comm.Send(ctx, c, right, 0, own))
				r.wait(receive)
				require.True(t, slices.Equal(want, got[:n]))

				clear(got)
				first, second := comm.Isend(ctx, c, right, 1, own), comm.Isend(ctx, c, right, 2, own)
				count, _, err := comm.Recv(ctx, c, left, 1, got)
				r.ok(err)
				require.True(t, slices.Equal(want, got[:count]))
				got, _, err = comm.RecvSlice[located](ctx, c, left, 2)
				r.ok(err)
				require.True(t, slices.Equal(want, got))
				r.wait(first, second)

				buf := make([]byte, 30*n)
				status, err := c.Sendrecv(ctx, right, 3, pattern(len(buf), r.Rank()), left, 3, buf)
				r.ok(err)
				require.Equal(t, len(buf), status.Size)
				r.ok(verify(buf, left))
			}

			send := c.Issend(ctx, right, 4, make([]byte, 12))
			r.barrier()
			_, done, err := send.Test()
			r.ok(err)
			require.False(t, done)
			r.barrier()
			_, _, err = comm.RecvSlice[int64](ctx, c, left, 4)
			require.ErrorContains(t, err, "part of an element")
			r.wait(send, c.Isend(ctx, right, 5, make([]byte, 12)), c.Isend(ctx, right, 6, make([]byte, 24)))
			_, _, err = comm.Recv(ctx, c, left, 5, make([]int64, 2))
			require.ErrorContains(t, err, "part of an element")
			count, _, err := comm.Recv(ctx, c, left, 6, make([]int64, 2))
			require.ErrorIs(t, err, comm.ErrTruncated)
			require.Equal(t, 2, count)

			require.ErrorContains(t, comm.Send(ctx, c, right, 0, []string{""}), "pointer")
			require.ErrorContains(t, comm.WaitAll(comm.Isend(ctx, c, right, 0, []string{""})), "pointer")
			require.ErrorContains(t, comm.WaitAll(comm.Irecv(ctx, c, left, 0, []string{""})), "pointer")
			_, err = c.Sendrecv(ctx, 3, 0, nil, left, 0, nil)
			require.ErrorContains(t, err, "no rank 3")
		})
	}, mainPaths...)
}

func TestTypedCollectiveCalls(t *testing.T) {
	t.Parallel()
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 3, p.with(), func(r rank) {
			ctx, c, me := r.ctx, r.Comm, r.Rank()
			one, all := []int{me}, make([]int, 3)
			r.ok(comm.Allgather(ctx, c, one, all))
			require.Equal(t, []int{0, 1, 2}, all)
			r.ok(comm.Alltoall(ctx, c, all, all))
			require.Equal(t, []int{me, me, me}, all)
			r.ok(comm.Gather(ctx, c, 1, []int{10 * me}, all))
			r.ok(comm.Scatter(ctx, c, 1, all, one))
			require.Equal(t, []int{10 * me}, one)
			r.ok(comm.Bcast(ctx, c, 2, one))
			require.Equal(t, []int{20}, one)
			sum, err := comm.AllreduceValue(ctx, c, me+1, comm.Sum)
			r.ok(err)
			require.Equal(t, 6, sum)

			for _, unit := range []int{0, 1, 9000} {
				block := func(from, to int) []int32 { return slices.Repeat([]int32{int32(10*from + to)}, (from+to)%3*unit) }
				to := func(rank int) [][]int32 { return [][]int32{block(0, rank), block(1, rank), block(2, rank)} }
				got, err := comm.GatherSlices(ctx, c, 1, block(me, 1))
				r.ok(err)
				if me == 1 {
					require.Equal(t, to(1), got)
				} else {
					require.Nil(t, got)
				}
				got, err = comm.AllgatherSlices(ctx, c, block(me, 0))
				r.ok(err)
				require.Equal(t, to(0), got)
				got, err = comm.AlltoallSlices(ctx, c, [][]int32{block(me, 0), block(me, 1), block(me, 2)})
				r.ok(err)
				require.Equal(t, to(me), got)
			}
		})
	}, mainPaths...)
}

func TestTypedCollectivesRefuseOnEveryRank(t *testing.T) {
	t.Parallel()
	spawn(t, 3, pathAuto.with(), func(r rank) {
		ctx, c, odd := r.ctx, r.Comm, r.Rank() == 1
		refused := func(text string, err error) {
			t.Helper()
			require.ErrorIs(t, err, comm.ErrMismatch)
			require.ErrorContains(t, err, text)
		}
		errorOf := func(_ any, err error) error { return err }
		if odd {
			refused("float32", comm.Bcast(ctx, c, 0, make([]float32, 2)))
			refused("pointer", errorOf(comm.AllgatherSlices(ctx, c, []string{""})))
			refused("2 slices", errorOf(comm.AlltoallSlices(ctx, c, make([][]int, 2))))
		} else {
			refused("float32", comm.Bcast(ctx, c, 0, make([]float64, 1)))
			refused("pointer", errorOf(comm.AllgatherSlices(ctx, c, []int{1})))
			refused("2 slices", errorOf(comm.AlltoallSlices(ctx, c, make([][]int, 3))))
		}
		refused("multiple of the 3 ranks", comm.Alltoall(ctx, c, make([][3]int16, 1), make([][3]int16, 1)))
		refused("root 3", errorOf(comm.GatherSlices(ctx, c, 3, []int{1})))

		huge, err := unix.Mmap(-1, 0, 6<<30, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON)
		r.ok(err)
		refused("16 GiB", errorOf(comm.GatherSlices(ctx, c, 0, huge)))
		refused("16 GiB", errorOf(comm.AllgatherSlices(ctx, c, huge)))
		refused("16 GiB", errorOf(comm.AlltoallSlices(ctx, c, [][]byte{huge, huge, huge})))
		refused("16 GiB", errorOf(comm.AlltoallSlices(ctx, c, [][]byte{huge, nil, nil})))
		r.ok(unix.Munmap(huge))
		r.barrier()
	})
}

func TestTimeoutsNamePeerAndTag(t *testing.T) {
	t.Parallel()
	spawn(t, 2, pathAuto.with(), func(r rank) {
		for _, limit := range []time.Duration{0, 5 * time.Millisecond} {
			for text, start := range map[string]func(context.Context) comm.Request{
				"receive from rank 1 with tag 7":     func(ctx context.Context) comm.Request { return r.Irecv(ctx, 1, 7, nil) },
				"receive from any rank with any tag": func(ctx context.Context) comm.Request { return r.Irecv(ctx, comm.AnySource, comm.AnyTag, nil) },
				"send to rank 1 with tag 8":          func(ctx context.Context) comm.Request { return r.Issend(ctx, 1, 8, nil) },
			} {
				if r.Rank() == 0 {
					ctx, cancel := context.WithTimeout(r.ctx, limit)
					_, err := start(ctx).Wait()
					cancel()
					require.ErrorIs(t, err, context.DeadlineExceeded)
					require.EqualError(t, err, "comm: "+text+": context deadline exceeded")
				}
			}
		}
		r.barrier()
	})
}

func TestZeroRequestHasEnded(t *testing.T) {
	status, err := comm.Request{}.Wait()
	require.NoError(t, err)
	require.Equal(t, comm.Status{Source: comm.AnySource, Tag: comm.AnyTag}, status)
	_, done, err := comm.Request{}.Test()
	require.NoError(t, err)
	require.True(t, done)
}

func TestTypedCallsAllocateNothing(t *testing.T) {
	if raceDetector {
		t.Skip("the race detector makes sync.Pool drop what it is given")
	}
	run(t, 1, pathAuto.with(), func(r rank) {
		out, in := make([]located, 2), make([]located, 2)
		require.Zero(t, testing.AllocsPerRun(100, func() {
			r.ok(comm.Send(r.ctx, r.Comm, 0, 0, out))
			_, _, err := comm.Recv(r.ctx, r.Comm, 0, 0, in)
			r.ok(err)
			r.ok(comm.WaitAll(comm.Irecv(r.ctx, r.Comm, 0, 0, in), comm.Isend(r.ctx, r.Comm, 0, 0, out)))
			_, err = r.Sendrecv(r.ctx, 0, 0, comm.AsBytes(out), 0, 0, comm.AsBytes(in))
			r.ok(err)
			r.ok(comm.Bcast(r.ctx, r.Comm, 0, out))
			r.ok(comm.Allgather(r.ctx, r.Comm, out, in))
		}))
	})
}
