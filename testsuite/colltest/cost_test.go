package colltest

import (
	"math/bits"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	_ "github.com/gomca/gomca/components/coll/basic"
	_ "github.com/gomca/gomca/components/coll/tuned"
	"github.com/gomca/gomca/framework/coll"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/testsuite/internal/collsim"
)

// These tests count what the built-in components cost among more ranks than can be timed.

func mustOpen(t *testing.T, name string, opts ...params.Option) coll.Supplier {
	supplier, err := open(name, opts)
	require.NoError(t, err)
	return supplier
}

func simulate(t *testing.T, supplier coll.Supplier, s shape) (collsim.Cost, []coll.Call) {
	calls := newTrial(rand.New(rand.NewPCG(3, 0)), s).calls
	cost, err := collsim.Run([]coll.Supplier{supplier}, s.hosts, calls)
	require.NoError(t, err, s)
	return cost, calls
}

func mostSent(cost collsim.Cost) (most int) {
	for _, row := range cost.Bytes {
		sum := 0
		for _, n := range row {
			sum += n
		}
		most = max(most, sum)
	}
	return most
}

func TestShortCallsTakeLogarithmicRounds(t *testing.T) {
	tuned := mustOpen(t, "tuned")
	for _, size := range []int{2, 3, 8, 13, 33, 64} {
		for kind := range coll.Kind(coll.Supplied) {
			s := shape{kind, make([]int, size), size - 1, 1, wordElement, false}
			cost, _ := simulate(t, tuned, s)
			require.LessOrEqual(t, cost.Rounds, bits.Len(uint(size))+1, s)
		}
	}
}

func TestLongCallsMoveLittleMoreThanTheyMust(t *testing.T) {
	tuned := withoutInline(mustOpen(t, "tuned", params.With("coll_tuned_ring_min", "512")))
	for _, size := range []int{2, 7, 16, 33, 64} {
		const block = 1 << 10
		log, whole := bits.Len(uint(size)), block*size
		// The bounds on rounds and on a rank's bytes leave out the agreement.
		for kind, want := range map[coll.Kind]struct{ count, rounds, bytes int }{
			coll.Bcast:         {whole, 2*log + size, 2 * whole},
			coll.Gather:        {block, 1, block},
			coll.Scatter:       {block, 1, whole},
			coll.Allgather:     {block, size, whole},
			coll.Alltoall:      {block, size, whole},
			coll.Alltoallv:     {block, size/16 + 1, whole},
			coll.Reduce:        {whole, 2*log + 2, 3 * whole},
			coll.Allreduce:     {whole, 2*log + 2, 3 * whole},
			coll.ReduceScatter: {block, 2*log + 2, 2 * whole},
			coll.Scan:          {whole, log + 1, log * whole},
		} {
			s := shape{kind, make([]int, size), 1, want.count / 8, wordElement, false}
			cost, _ := simulate(t, tuned, s)
			require.LessOrEqual(t, cost.Rounds, want.rounds+log+1, s)
			require.LessOrEqual(t, mostSent(cost), want.bytes+16*(log+1), s)
		}
	}
}

func TestABroadcastEntersEachHostOnce(t *testing.T) {
	tuned := mustOpen(t, "tuned")
	for _, length := range []int{4 << 10, 1 << 20} {
		for _, hosts := range [][]int{layouts(12)[1], layouts(14)[2]} {
			const root = 5
			cost, _ := simulate(t, tuned, shape{coll.Bcast, hosts, root, length / 8, wordElement, false})
			entered := map[int]int{}
			for from, row := range cost.Bytes {
				for to, n := range row {
					if hosts[from] != hosts[to] {
						entered[hosts[to]] += n
					}
				}
			}
			for host, n := range entered {
				if host != hosts[root] {
					n -= length
				}
				require.InDelta(t, 200, n, 200, "beyond the data, only signatures enter host %d of %v", host, hosts)
			}
		}
	}
}

func TestBuiltInReductionsGroupTheirOperandsAlike(t *testing.T) {
	tuned := mustOpen(t, "tuned")
	for size := 1; size <= 13; size++ {
		s := shape{coll.Allreduce, make([]int, size), 0, 40, wordElement, false}
		_, want := simulate(t, tuned, s)
		for _, supplier := range []coll.Supplier{tuned, withoutInline(tuned), withoutInline(mustOpen(t, "basic"))} {
			for _, s.kind = range []coll.Kind{coll.Allreduce, coll.Reduce} {
				_, got := simulate(t, supplier, s)
				require.Equal(t, want[0].Recv, got[0].Recv, s)
			}
		}
	}
}
