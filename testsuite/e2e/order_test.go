//go:build linux

package e2e

import (
	"encoding/binary"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/comm"
)

func TestWildcardsKeepEachSendersOrder(t *testing.T) {
	t.Parallel()
	const ranks, count = 4, 60
	size := func(i int) int { return []int{0, 150 * kib, 9, 20 * kib, 3 * kib}[i%5] }
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, ranks, p.with(), func(r rank) {
			if r.Rank() != 0 {
				var sends []comm.Request
				for i := range count {
					sends = append(sends, r.Isend(r.ctx, 0, i%7, pattern(size(i), r.Rank()*count+i)))
				}
				r.wait(sends...)
				return
			}
			var next [ranks]int
			for range (ranks - 1) * count / 6 {
				var bufs [6][]byte
				var receives [6]comm.Request
				for j := range receives {
					bufs[j] = make([]byte, 150*kib)
					receives[j] = r.Irecv(r.ctx, comm.AnySource, comm.AnyTag, bufs[j])
				}
				for j, receive := range receives {
					status, err := receive.Wait()
					r.ok(err)
					i := next[status.Source]
					next[status.Source]++
					require.Equal(t, []int{i % 7, size(i)}, []int{status.Tag, status.Size})
					r.ok(verify(bufs[j][:status.Size], status.Source*count+i))
				}
			}
		})
	}, pathSM, pathAuto, pathTCP)
}

func TestReceivesMatchInTheOrderPosted(t *testing.T) {
	run(t, 2, pathAuto.with(), func(r rank) {
		patterns := [][2]int{{0, comm.AnyTag}, {0, 5}, {comm.AnySource, comm.AnyTag}, {comm.AnySource, 5}, {0, 5}}
		got := make([]byte, len(patterns))
		var receives []comm.Request
		for i, p := range patterns {
			if r.Rank() == 1 {
				receives = append(receives, r.Irecv(r.ctx, p[0], p[1], got[i:i+1]))
			}
		}
		r.barrier() // which no wildcard may match
		if r.Rank() == 0 {
			for i := range patterns {
				r.ok(r.Send(r.ctx, 1, 5, []byte{byte(i + 1)}))
			}
			return
		}
		r.wait(receives...)
		require.Equal(t, []byte{1, 2, 3, 4, 5}, got)
	})
}

func TestProbeLeavesTheMessage(t *testing.T) {
	t.Parallel()
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 2, p.with(), func(r rank) {
			for tag, size := range []int{0, 100, 70 * kib, mib} {
				if r.Rank() == 0 {
					r.ok(r.Send(r.ctx, 1, tag, pattern(size, tag)))
					continue
				}
				for _, by := range [][2]int{{comm.AnySource, comm.AnyTag}, {0, tag}, {0, comm.AnyTag}, {comm.AnySource, tag}} {
					status, err := r.Probe(r.ctx, by[0], by[1])
					r.ok(err)
					require.Equal(t, comm.Status{Tag: tag, Size: size}, status)
				}
				r.expect(0, tag, size, tag)
			}
		})
	}, pathSM, pathAuto, pathTCP)
}

func TestUnaskedMessagesTakeBoundedMemory(t *testing.T) {
	t.Parallel()
	count := scaled(100_000, 5000)
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 2, p.with(knownLimits...), func(r rank) {
			const size = 1000
			r.barrier()
			if r.Rank() == 0 {
				r.await(1)
				source := pattern(8*count+size, 0)
				sends := make([]comm.Request, count)
				for i := range sends {
					sends[i] = r.Isend(r.ctx, 1, 0, source[8*i:][:size])
				}
				r.ok(r.Send(r.ctx, 1, 1, pattern(50, 1)))
				r.wait(sends...)
				return
			}
			before := liveHeap()
			r.notify(0)
			// The last message comes although all the others stand before it.
			status, err := r.Probe(r.ctx, 0, 1)
			r.ok(err)
			require.Equal(t, comm.Status{Tag: 1, Size: 50}, status)
			r.expect(0, 1, 50, 1)
			require.LessOrEqual(t, liveHeap()-before, credit+count*envelopeSize)

			got, want := make([]byte, size), make([]byte, 8)
			for i := range count {
				_, err := r.Recv(r.ctx, 0, 0, got)
				r.ok(err)
				fillAt(want, 0, 8*i)
				if binary.LittleEndian.Uint64(got) != binary.LittleEndian.Uint64(want) {
					t.Fatalf("message %d is out of order", i)
				}
			}
		})
	}, pathSM, pathAuto)
}

func TestReceivesInReverseOrderOutrunTheCredit(t *testing.T) {
	t.Parallel()
	count := scaled(300, 60)
	size := func(tag int) int { return []int{0, 700, 5000}[tag%3] }
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 2, p.with(tinyLimits...), func(r rank) {
			for to := range 2 { // to itself, too
				var sends []comm.Request
				for tag := 0; tag < count && r.Rank() == 0; tag++ {
					sends = append(sends, r.Isend(r.ctx, to, tag, pattern(size(tag), tag)))
				}
				for tag := count - 1; tag >= 0 && r.Rank() == to; tag-- {
					r.expect([]int{0, comm.AnySource}[tag%2], tag, size(tag), tag)
				}
				r.wait(sends...)
			}
		})
	})
}

func TestBarrierHoldsEveryRank(t *testing.T) {
	for _, ranks := range []int{1, 2, 5, 16} {
		var arrived atomic.Int64
		run(t, ranks, pathAuto.with(), func(r rank) {
			for round := 1; round <= 20; round++ {
				arrived.Add(1)
				r.barrier()
				require.GreaterOrEqual(t, arrived.Load(), int64(round*ranks))
			}
		})
	}
}
