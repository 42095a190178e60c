package colltest

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	_ "github.com/gomca/gomca/components/coll/sm"
	"github.com/gomca/gomca/framework/coll"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/testsuite/internal/collsim"
)

// These tests of sm are here because they need the simulated network and the trials.

var tinyChunks = []params.Option{params.With("coll_sm_chunk_size", "4096"), params.With("coll_sm_split_min", "0")}

// runInSM makes calls on one module of sm, with tuned behind it. Each has a Call for each rank.
func runInSM(t *testing.T, opts []params.Option, calls ...[]coll.Call) {
	job := collsim.Job{Suppliers: []coll.Supplier{mustOpen(t, "sm", opts...), mustOpen(t, "tuned")}, Hosts: make([]int, len(calls[0]))}
	_, err := job.Run(func(p collsim.Process) (err error) {
		if !p.HasModule {
			return errors.New("sm has declined")
		}
		for i := 0; i < len(calls) && err == nil; i++ {
			err = p.Run(&calls[i][p.Rank()])
		}
		return err
	})
	require.NoError(t, err)
}

func TestSMGivesTheBitsOfTuned(t *testing.T) {
	needSegments(t)
	tuned, wide := mustOpen(t, "tuned"), typeOf[[130]uint64](scramble{}) // longer than a tiny cell from 4 ranks on
	for _, size := range []int{2, 3, 4, 5, 6, 7, 8, 9, 16, 17, 64} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			var shapes []shape
			var want [][]coll.Call
			for kind := coll.Reduce; kind <= coll.Exscan; kind++ {
				for i, count := range []int{1, 13, 2100, 3} {
					s := shape{kind, make([]int, size), size / 2, count, wordElement, false}
					if i == 3 {
						s.element = wide
					}
					if kind == coll.ReduceScatter {
						s.count = count/size + 1
					}
					for _, s.inPlace = range []bool{false, true} {
						_, calls := simulate(t, tuned, s)
						shapes, want = append(shapes, s), append(want, calls)
					}
				}
			}
			for _, opts := range [][]params.Option{nil, tinyChunks} {
				var got [][]coll.Call
				for _, s := range shapes {
					got = append(got, newTrial(rand.New(rand.NewPCG(3, 0)), s).calls) // as in simulate
				}
				runInSM(t, opts, got...)
				for i, s := range shapes {
					for rank := range size {
						require.True(t, bytes.Equal(want[i][rank].Recv, got[i][rank].Recv), "%v: rank %d, tiny chunks: %t", s, rank, opts != nil)
					}
				}
			}
		})
	}
}

func TestSMMakesSeriesOfCallsThroughTinyChunks(t *testing.T) {
	needSegments(t)
	for _, size := range []int{2, 3, 7} {
		s := newSeries(mustOpen(t, "sm", tinyChunks...), size)
		s.addMixture(3)
		s.addBcastBytes()
		require.NoError(t, s.check())
	}
}

func TestSMMovesASkewedAlltoallv(t *testing.T) {
	needSegments(t)
	for _, size := range []int{2, 5, 17} {
		for _, long := range []int{90, 700, 40_000} {
			// The last rank has one long block, for rank 0, and all other blocks are short or empty.
			tr := &trial{shape: shape{coll.Alltoallv, make([]int, size), 0, long, smallElement, false}, random: rand.New(rand.NewPCG(5, 0))}
			counts := make([][]int, size)
			for from := range size {
				for to := range size {
					counts[from] = append(counts[from], (from+to)%3)
				}
			}
			counts[size-1][0] = long
			tr.planAlltoall(counts)
			runInSM(t, tinyChunks, tr.calls)
			require.NoError(t, tr.verify(), tr.shape)
		}
	}
}
