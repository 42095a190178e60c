package colltest

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"

	"github.com/gomca/gomca/framework/coll"
	"github.com/gomca/gomca/testsuite/internal/collsim"
	"github.com/gomca/gomca/testsuite/internal/suite"
)

const maxRanks = 9

// layouts returns ways to put ranks on hosts: all on one, in runs, and in turn.
func layouts(size int) [3][]int {
	hosts := [3][]int{make([]int, size), make([]int, size), make([]int, size)}
	for rank := range size {
		hosts[1][rank], hosts[2][rank] = rank/2, (size-rank)%3
	}
	return hosts
}

// withoutInline returns a supplier whose algorithms run for data of every length.
func withoutInline(m coll.Supplier) coll.Supplier {
	m.Algorithms = maps.Clone(m.Algorithms)
	for kind, a := range m.Algorithms {
		a.Inline = nil
		m.Algorithms[kind] = a
	}
	return m
}

func matchesReference(t suite.T, supplier coll.Supplier, kind coll.Kind) {
	random, direct := rand.New(rand.NewPCG(1, uint64(kind))), withoutInline(supplier)
	run := func(m coll.Supplier, s shape) {
		if err := newTrial(random, s).check(m); err != nil {
			t.Fatalf("%v: %v", s, err)
		}
	}
	for size := 1; size <= maxRanks; size++ {
		for i, hosts := range layouts(size) {
			for _, count := range []int{0, 1, 2, size + 1, 211} {
				for _, inPlace := range []bool{false, true} {
					s := shape{kind, hosts, random.IntN(size), count, smallElement, inPlace}
					run(direct, s)
					if i == 0 {
						run(supplier, s)
					}
				}
			}
			for root := range size {
				run(direct, shape{kind, hosts, root, 5, smallElement, false})
			}
		}
	}
	// Long data reaches the algorithms that work in segments. Where each rank has a block for
	// each, the length is that of them all.
	for i, size := range []int{2, 3, 6} {
		length := 800_000
		if hasBlocks(kind) {
			length /= size
		}
		for j, e := range []elementType{smallElement, largeElement} {
			run(direct, shape{kind, layouts(size)[(i+1)%3], size - 1, length / e.size, e, (i+j)%2 == 0})
		}
	}
}

// sameBits reduces with an operator that is not associative, whose result therefore shows
// how the operands were grouped, as rounding does.
func sameBits(t suite.T, supplier coll.Supplier) {
	supplier, supplied := withoutInline(supplier), false
	for kind := coll.Reduce; kind <= coll.Exscan; kind++ {
		if !supplies(supplier, kind) {
			continue
		}
		supplied = true
		for size := 1; size <= maxRanks; size++ {
			s := shape{kind, layouts(size)[1], size / 2, 50, wordElement, false}
			if supplier.HasModules() && size%3 != 0 { // a module may need one host
				s.hosts = layouts(size)[0]
			}
			first := reduce(t, supplier, s)
			for range 7 {
				if err := compareBits(first, reduce(t, supplier, s)); err != nil {
					t.Fatalf("%v: %v", s, err)
				}
			}
		}
	}
	if !supplied {
		t.Skipf("the component supplies no reduction")
	}
}

// reduce makes a call on operands that are the same each time, and returns each rank's buffers.
func reduce(t suite.T, supplier coll.Supplier, s shape) []coll.Call {
	calls := newTrial(rand.New(rand.NewPCG(2, 0)), s).calls
	if _, err := collsim.Run([]coll.Supplier{supplier}, s.hosts, calls); err != nil {
		t.Fatalf("%v: %v", s, err)
	}
	return calls
}

func compareBits(first, calls []coll.Call) error {
	for rank, c := range calls {
		if !bytes.Equal(c.Recv, first[rank].Recv) {
			return fmt.Errorf("rank %d's operands are grouped differently from one run to the next", rank)
		}
		if c.Kind == coll.Allreduce && !bytes.Equal(c.Recv, calls[0].Recv) {
			return fmt.Errorf("ranks 0 and %d group the operands differently", rank)
		}
	}
	return nil
}

func equalInline(t suite.T, supplier coll.Supplier) {
	for kind, a := range supplier.Algorithms {
		if a.Inline == nil {
			continue
		}
		for size := 2; size <= maxRanks; size++ {
			for _, hosts := range layouts(size) {
				answer := func(rank int) int { return a.Inline(&coll.NewDriver(nil, nil, rank, hosts).Group) }
				for rank := 1; rank < size; rank++ {
					if first, own := answer(0), answer(rank); first != own {
						t.Fatalf("%v on hosts %v: Inline gives %d on rank 0, and %d on rank %d", kind, hosts, first, own, rank)
					}
				}
			}
		}
	}
}

// supplies reports whether a component has an algorithm for a call, or has modules, which may.
func supplies(s coll.Supplier, kind coll.Kind) bool {
	_, ok := s.Algorithms[kind]
	return ok || s.HasModules()
}
