package coll_test

import (
	"context"
	"fmt"
	"regexp"
	"sync/atomic"

	"github.com/gomca/gomca/framework/coll"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/testsuite/colltest"
	"github.com/gomca/gomca/testsuite/conformance"
)

const boardSize = 4096

// A board is one rank's view of the memory through which a communicator broadcasts.
type board struct {
	shared     *coll.Shared
	bytes      []byte
	signatures []*coll.Signature // by rank
	steps      []*atomic.Uint64  // how often each rank has called meet
	step       uint64
	long       coll.Algorithm // for what does not fit
}

func openBoard(g *coll.Group, others coll.Algorithms) (*coll.Module, error) {
	shared, err := g.Share(boardSize + 64*g.Size())
	if shared == nil {
		return nil, err
	}
	b := &board{shared: shared, bytes: shared.Bytes[:boardSize], long: others[coll.Bcast]}
	for rank := range g.Size() {
		line := boardSize + 64*rank
		b.steps = append(b.steps, shared.Word(line))
		b.signatures = append(b.signatures, (*coll.Signature)(shared.Bytes[line+8:]))
	}
	return &coll.Module{Algorithms: coll.Algorithms{coll.Bcast: {Run: b.bcast}}, Compare: b.compare}, nil
}

// meet returns when all ranks have called it.
func (b *board) meet(g *coll.Group) error {
	b.step++
	if err := b.shared.Publish(b.steps[g.Rank()], b.step); err != nil {
		return err
	}
	return b.shared.Await(b.steps, b.step)
}

// compare shows each rank the others' arguments, and so is the barrier too.
func (b *board) compare(g *coll.Group, c *coll.Comparison) error {
	*b.signatures[g.Rank()] = c.Signature
	if err := b.meet(g); err != nil {
		return err
	}
	for rank, theirs := range b.signatures {
		if rank != g.Rank() {
			c.Add(theirs)
		}
	}
	return b.meet(g)
}

func (b *board) bcast(g *coll.Group, a *coll.Args) error {
	if len(a.Recv.Bytes) > boardSize {
		return b.long.Run(g, a)
	}
	if g.Rank() == a.Root {
		copy(b.bytes, a.Send.Bytes)
	}
	if err := b.meet(g); err != nil {
		return err
	}
	copy(a.Recv.Bytes, b.bytes)
	return b.meet(g) // nobody writes the board again until all have read it
}

func init() {
	coll.Register(coll.Component{
		Name: "board",
		Help: "broadcasts through a page of shared memory",
		New:  func(*params.Set) (coll.Algorithms, error) { return coll.Modules(openBoard), nil },
	})
}

// The component board has a module that broadcasts through shared memory.
func ExampleModules() {
	ctx := conformance.Only(context.Background(), regexp.MustCompile("Bcast|Series|Barrier|Mismatches"))
	err := colltest.Check(ctx, "board", func(r conformance.Result) { fmt.Println(r.Name, "failed:", r.Failed, r.Messages) })
	fmt.Println(err)
	// Output:
	// BcastMatchesTheReference failed: false []
	// ModuleMakesASeriesOfCalls failed: false []
	// ModuleHoldsAllRanksInABarrier failed: false []
	// ModuleRefusesMismatchesOnEveryRank failed: false []
	// <nil>
}
