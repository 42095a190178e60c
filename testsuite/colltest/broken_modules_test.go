package colltest

import (
	"runtime"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/coll"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/testsuite/internal/collsim"
	"github.com/gomca/gomca/testsuite/internal/suite"
)

// needSegments skips a test where Share always declines.
func needSegments(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has shared segments")
	}
}

// comparing returns a module that does something, and then compares correctly by messages.
func comparing(first func(g *coll.Group, c *coll.Comparison)) coll.Opener {
	return func(_ *coll.Group, others coll.Algorithms) (*coll.Module, error) {
		return &coll.Module{Algorithms: others, Compare: func(g *coll.Group, c *coll.Comparison) error {
			first(g, c)
			for distance := 1; distance < g.Size(); distance++ {
				var theirs coll.Signature
				if err := g.Exchange(g.Wrap(g.Rank()+distance), c.Signature[:], g.Wrap(g.Rank()-distance), theirs[:]); err != nil {
					return err
				}
				c.Add(&theirs)
			}
			return nil
		}}, nil
	}
}

func comparesWithItself(*coll.Group, coll.Algorithms) (*coll.Module, error) {
	return &coll.Module{Compare: func(g *coll.Group, c *coll.Comparison) error {
		for range g.Size() - 1 {
			c.Add(&c.Signature)
		}
		return nil
	}}, nil
}

// trustsTheComparison assumes that a comparison which has Args is followed by the algorithm, with the same buffers.
func trustsTheComparison(g *coll.Group, others coll.Algorithms) (*coll.Module, error) {
	length, pending, algorithms := 0, false, coll.Algorithms{}
	for kind := range others {
		algorithms[kind] = coll.Algorithm{Run: after(kind, func(_ *coll.Group, a *coll.Args) {
			clear(a.Recv.Bytes[length:])
			pending = false
		})}
	}
	return comparing(func(_ *coll.Group, c *coll.Comparison) {
		if pending {
			panic("a call is compared twice")
		}
		length, pending = len(c.Args.Recv.Bytes), true
	})(g, algorithms)
}

// sharing returns a module that broadcasts through shared memory, and lets write put the data there.
func sharing(write func(shared *coll.Shared, word *atomic.Uint64, call uint64, data []byte) error) coll.Opener {
	return func(g *coll.Group, _ coll.Algorithms) (*coll.Module, error) {
		shared, err := g.Share(1 << 20)
		if err != nil {
			return nil, err
		}
		word, call := shared.Word(1<<20-8), uint64(0) // the fault of all these modules: shared may be nil
		return &coll.Module{Algorithms: coll.Algorithms{coll.Bcast: {Run: func(g *coll.Group, a *coll.Args) error {
			call++
			if g.Rank() == a.Root {
				return write(shared, word, call, a.Send.Bytes)
			}
			words := make([]*atomic.Uint64, g.Size())
			words[a.Root] = word
			defer copy(a.Recv.Bytes, shared.Bytes)
			return shared.Await(words, call)
		}}}}, nil
	}
}

var moduleFaults = map[string]struct {
	open       coll.Opener
	name, says string
}{
	"leaves_early":     {comparesWithItself, "ModuleHoldsAllRanksInABarrier", "before all ranks have entered"},
	"compares_nothing": {comparesWithItself, "ModuleRefusesMismatchesOnEveryRank", "on 2 ranks"},
	"needs_args": {comparing(func(_ *coll.Group, c *coll.Comparison) {
		_ = c.Args.Whole(1)
	}), "ModuleHoldsAllRanksInABarrier", "panics"},
	"writes_early": {comparing(func(g *coll.Group, c *coll.Comparison) {
		if c.Args != nil && c.Kind == coll.Bcast && g.Rank() != c.Args.Root {
			clear(c.Args.Recv.Bytes)
		}
	}), "ModuleRefusesMismatchesOnEveryRank", "of Recv"},
	"needs_the_length": {trustsTheComparison, "ModuleBroadcastsAnUnknownLength", "the root's bytes"},
	"compares_once":    {trustsTheComparison, "ModuleWaitsForOperatorsToBeIdentified", "compared twice"},
	"keeps_old_data": {sharing(func(s *coll.Shared, word *atomic.Uint64, call uint64, data []byte) error {
		if call == 1 {
			copy(s.Bytes, data)
		}
		return s.Publish(word, call)
	}), "ModuleMakesASeriesOfCalls", "of Recv"},
	"wakes_nobody": {sharing(func(s *coll.Shared, _ *atomic.Uint64, _ uint64, data []byte) error {
		copy(s.Bytes, data)
		return nil
	}), "ModuleMakesASeriesOfCalls", "sleeps until"},
	"never_opens": {func(*coll.Group, coll.Algorithms) (*coll.Module, error) { return nil, nil }, "ModuleOpens", "declines every"},
	"regroups": {func(*coll.Group, coll.Algorithms) (*coll.Module, error) {
		return &coll.Module{Algorithms: coll.Algorithms{coll.Allreduce: {Run: allreduceBy(func(_ *coll.Group, a *coll.Args, parts [][]byte) []byte {
			return fold(a, parts, false)
		})}}}, nil
	}, "ModuleKeepsTheBitsOfReductions", "groups the operands differently"},
	"needs_memory": {sharing(nil), "ModuleDoesWithoutSharedMemory", "panics"},
}

func init() {
	for name, f := range moduleFaults {
		coll.Register(coll.Component{Name: name, Help: "has a fault", New: func(*params.Set) (coll.Algorithms, error) {
			return coll.Modules(f.open), nil
		}})
	}
}

func TestEachFaultOfAModuleIsCaught(t *testing.T) {
	needSegments(t)
	var all []suite.Fault
	for name, f := range moduleFaults {
		all = append(all, suite.Fault{Component: name, Case: f.name, Says: f.says})
	}
	suite.Catch(t, all, func(name string) []suite.Case {
		supplier, err := open(name, nil)
		assert.NoError(t, err)
		return moduleCases(supplier)
	})
}

func TestAModuleBehindACompleteComponentIsNotOpened(t *testing.T) {
	module := coll.Supplier{Name: "module", Algorithms: coll.Modules(comparing(func(*coll.Group, *coll.Comparison) {}))}
	complete := coll.Supplier{Name: "complete", Algorithms: coll.Basic()}
	partial := coll.Supplier{Name: "partial", Algorithms: coll.Algorithms{coll.Bcast: coll.Basic()[coll.Bcast]}}
	for _, suppliers := range [][]coll.Supplier{{complete, module}, {complete, partial, module}, {partial, module, complete}} {
		_, err := collsim.Job{Suppliers: suppliers, Hosts: make([]int, 2)}.Run(func(p collsim.Process) error {
			assert.Equal(t, suppliers[0].Name == "partial", p.HasModule)
			return nil
		})
		require.NoError(t, err)
	}
}

func TestAModuleIsClosedOnceAndUsedOnlyIfNoRankDeclines(t *testing.T) {
	const size = 5
	for decliner := -1; decliner < size; decliner++ {
		var closed, ran [size]int
		supplier := coll.Supplier{Name: "counting", Algorithms: coll.Modules(func(g *coll.Group, others coll.Algorithms) (*coll.Module, error) {
			rank := g.Rank()
			if rank == decliner {
				return nil, nil
			}
			return &coll.Module{Close: func() { closed[rank]++ }, Algorithms: coll.Algorithms{coll.Allreduce: {
				Run: func(g *coll.Group, a *coll.Args) error {
					ran[rank]++
					return others[coll.Allreduce].Run(g, a)
				},
			}}}, nil
		})}
		s := newSeries(supplier, size)
		trial, _ := s.addTrial(coll.Allreduce, 100)
		_, err := s.job.Run(func(p collsim.Process) error {
			defer p.Close() // and the job closes it again
			return p.Run(&trial.calls[p.Rank()])
		})
		require.NoError(t, err)
		require.NoError(t, trial.verify())
		for rank := range size {
			require.Equal(t, rank != decliner, closed[rank] == 1, "rank %d is closed %d times", rank, closed[rank])
			require.Equal(t, decliner < 0, ran[rank] == 1)
		}
	}
}
