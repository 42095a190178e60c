package colltest

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"sync/atomic"

	"github.com/gomca/gomca/framework/coll"
	"github.com/gomca/gomca/testsuite/internal/collsim"
	"github.com/gomca/gomca/testsuite/internal/suite"
)

// moduleCases are for a component that has modules. Most make a series of calls on one, at several numbers of ranks.
func moduleCases(supplier coll.Supplier) []suite.Case {
	each := func(name string, plan func(*series)) suite.Case {
		return suite.Case{Name: name, Run: func(t suite.T) {
			for _, size := range []int{2, 3, 5, 8} {
				s := newSeries(supplier, size)
				plan(s)
				if err := s.check(); err != nil {
					t.Fatalf("%v", err)
				}
			}
		}}
	}
	return []suite.Case{
		{Name: "ModuleOpens", Run: func(t suite.T) { opens(t, supplier) }},
		{Name: "ModuleKeepsTheBitsOfReductions", Run: func(t suite.T) { keepsBits(t, supplier) }},
		each("ModuleMakesASeriesOfCalls", func(s *series) { s.addMixture(6) }),
		each("ModuleHoldsAllRanksInABarrier", (*series).addBarriers),
		each("ModuleRefusesMismatchesOnEveryRank", (*series).addMismatches),
		each("ModuleBroadcastsAnUnknownLength", (*series).addBcastBytes),
		each("ModuleWaitsForOperatorsToBeIdentified", (*series).addUnidentified),
		each("ModuleDoesWithoutSharedMemory", func(s *series) {
			s.job.Unshared = []int{s.anyRank()}
			s.addMixture(1)
		}),
	}
}

// opens fails a module that always declines, since the other cases would then test only the framework.
func opens(t suite.T, supplier coll.Supplier) {
	var opened atomic.Bool
	for size := 2; size <= maxRanks && !opened.Load(); size++ {
		for _, hosts := range layouts(size) {
			_, err := collsim.Job{Suppliers: []coll.Supplier{supplier}, Hosts: hosts}.Run(func(p collsim.Process) error {
				if p.HasModule {
					opened.Store(true)
				}
				return nil
			})
			if err != nil {
				t.Fatalf("on hosts %v: %v", hosts, err)
			}
		}
	}
	if !opened.Load() {
		t.Fatalf("the module declines every communicator of 2 to %d ranks, so none of it is tested", maxRanks)
	}
}

// keepsBits compares a module's reductions with those that a communicator makes before it has the module.
// A module takes over in the middle of a program, where a sum of floats must not change.
func keepsBits(t suite.T, supplier coll.Supplier) {
	before := supplier
	before.Algorithms = maps.Clone(supplier.Algorithms)
	maps.DeleteFunc(before.Algorithms, func(kind coll.Kind, _ coll.Algorithm) bool { return kind >= coll.Supplied })
	for kind := coll.Reduce; kind <= coll.Exscan; kind++ {
		for size := 3; size <= maxRanks; size++ {
			for _, hosts := range layouts(size) {
				s := shape{kind, hosts, size / 2, []int{1, 300}[size%2], wordElement, false}
				if compareBits(reduce(t, withoutInline(before), s), reduce(t, supplier, s)) != nil {
					t.Fatalf("%v: the module groups the operands differently from the algorithm that it replaces; coll.Cube describes the built-in grouping", s)
				}
			}
		}
	}
}

// A series is calls that the ranks make one after another on one communicator.
type series struct {
	job    collsim.Job
	random *rand.Rand
	steps  []step
}

// A step is one call of a series.
type step struct {
	name    string
	calls   []coll.Call // by rank
	late    int         // the rank that enters only when the others can go no further, or -1
	refused bool        // every rank must get ErrMismatch
	verify  func() error
}

func newSeries(supplier coll.Supplier, size int) *series {
	return &series{
		job:    collsim.Job{Suppliers: []coll.Supplier{supplier}, Hosts: make([]int, size)},
		random: rand.New(rand.NewPCG(4, uint64(size))),
	}
}

func (s *series) anyRank() int { return s.random.IntN(len(s.job.Hosts)) }

// addTrial adds a call whose blocks have up to count elements. In half of such calls a rank is late.
func (s *series) addTrial(kind coll.Kind, count int) (*trial, *step) {
	t := newTrial(s.random, shape{kind, s.job.Hosts, s.anyRank(), count, smallElement, s.random.IntN(2) == 0})
	late := []int{-1, s.anyRank()}[s.random.IntN(2)]
	s.steps = append(s.steps, step{name: t.String(), calls: t.calls, late: late, verify: t.verify})
	return t, &s.steps[len(s.steps)-1]
}

// addMixture adds every kind of call some times, in any order and with lengths of every magnitude.
func (s *series) addMixture(times int) {
	for range times {
		for _, kind := range s.random.Perm(coll.Supplied) {
			longest := 100_000
			if hasBlocks(coll.Kind(kind)) {
				longest /= len(s.job.Hosts)
			}
			s.addTrial(coll.Kind(kind), longest>>s.random.IntN(18))
		}
	}
}

func (s *series) addBarriers() {
	for late := range s.job.Hosts {
		calls := make([]coll.Call, len(s.job.Hosts))
		for rank := range calls {
			calls[rank].Kind = coll.Barrier
		}
		s.steps = append(s.steps, step{name: "Barrier", calls: calls, late: late, verify: func() error { return nil }})
		s.addTrial(coll.Allreduce, 3)
	}
}

// mistakes are ways for one rank to spoil a call of any kind.
var mistakes = []struct {
	name  string
	spoil func(*coll.Call)
}{
	{"an invalid argument", func(c *coll.Call) { c.Invalid = errors.New("it is invalid") }},
	{"no such root", func(c *coll.Call) { c.Root = -1 }},
	{"a Barrier instead", func(c *coll.Call) { *c = coll.Call{Kind: coll.Barrier} }},
	{"longer buffers", func(c *coll.Call) {
		more := 8 * smallElement.size // an element for each rank at least, out of the margin
		c.Send, c.Recv = c.Send[:len(c.Send)+more], c.Recv[:len(c.Recv)+more]
	}},
}

// addMismatches adds each mistake in each kind of call, and after each a call that must work.
func (s *series) addMismatches() {
	for kind := range coll.Kind(coll.Supplied) {
		for _, mistake := range mistakes {
			count, odd := []int{2, 700}[s.random.IntN(2)], s.anyRank()
			t, added := s.addTrial(kind, count)
			mistake.spoil(&t.calls[odd])
			for rank, memory := range t.memory {
				copy(t.want[rank], memory)
			}
			added.refused, added.name = true, fmt.Sprintf("%v, with %s on rank %d", t, mistake.name, odd)
			s.addTrial(kind, count)
		}
	}
}

func (s *series) addBcastBytes() {
	for _, length := range []int{0, 1, 300_000, 90, 5000, 0, 17} {
		root, data := s.anyRank(), (&trial{random: s.random}).noise(length)
		calls := make([]coll.Call, len(s.job.Hosts))
		for rank := range calls {
			calls[rank] = coll.Call{Kind: coll.BcastBytes, Root: root}
		}
		calls[root].Send = bytes.Clone(data)
		calls[root].Recv = calls[root].Send
		name := fmt.Sprintf("BcastBytes of %d bytes from rank %d", length, root)
		s.steps = append(s.steps, step{name: name, calls: calls, late: s.anyRank(), verify: func() error {
			for rank := range calls {
				if !bytes.Equal(calls[rank].Recv, data) {
					return fmt.Errorf("rank %d does not have the root's bytes", rank)
				}
			}
			return nil
		}})
	}
}

// ownOperator finds that an operator is not built in.
type ownOperator struct{}

func (ownOperator) Identify(_, _ []byte) coll.Builtin { return 0 }

// addUnidentified adds reductions whose operator is new to one rank, so that they are compared twice.
func (s *series) addUnidentified() {
	for kind := coll.Reduce; kind <= coll.Exscan; kind++ {
		for _, count := range []int{1, 9000} {
			t, _ := s.addTrial(kind, count)
			t.calls[s.anyRank()].Identifier = ownOperator{}
		}
	}
}

// check makes the calls, and describes the first that goes wrong.
func (s *series) check() error {
	size := len(s.job.Hosts)
	entered := make([]atomic.Int64, len(s.steps))
	_, err := s.job.Run(func(p collsim.Process) error {
		for i := range s.steps {
			if err := s.steps[i].run(p, &entered[i]); err != nil {
				return fmt.Errorf("call %d, %s: %w", i, s.steps[i].name, err)
			}
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("on %d ranks: %w", size, err)
	}
	for i, step := range s.steps {
		if err := step.verify(); err != nil {
			return fmt.Errorf("on %d ranks: call %d, %s: %w", size, i, step.name, err)
		}
	}
	return nil
}

// run makes the call on one rank. Entered counts the ranks that have begun it.
func (s *step) run(p collsim.Process, entered *atomic.Int64) error {
	if p.Rank() == s.late {
		p.Pause()
	}
	entered.Add(1)
	err := p.Run(&s.calls[p.Rank()])
	mismatch := errors.Is(err, coll.ErrMismatch)
	switch {
	case mismatch && s.refused:
		return nil
	case mismatch: // not wrapped, since the simulation lets the other ranks go on after that error
		return fmt.Errorf("a valid call is refused: %s", err.Error())
	case err != nil:
		return err
	case s.refused:
		return errors.New("it succeeds, want ErrMismatch")
	case entered.Load() < int64(p.Size()):
		return errors.New("it returns before all ranks have entered")
	}
	return nil
}
