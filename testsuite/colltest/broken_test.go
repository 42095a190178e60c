package colltest

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gomca/gomca/framework/coll"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/testsuite/internal/suite"
)

type run = func(g *coll.Group, a *coll.Args) error

// allreduceBy gathers every rank's operands everywhere, and leaves them to a function to combine.
func allreduceBy(combine func(g *coll.Group, a *coll.Args, parts [][]byte) []byte) run {
	return func(g *coll.Group, a *coll.Args) error {
		parts := make([][]byte, g.Size())
		for rank := range parts {
			parts[rank] = make([]byte, len(a.Send.Bytes), len(a.Send.Bytes)+64)
			g.StartRecv(rank, parts[rank])
			g.StartSend(rank, a.Send.Bytes)
		}
		err := g.Wait()
		if err == nil {
			copy(a.Recv.Bytes, combine(g, a, parts))
		}
		return err
	}
}

func fold(a *coll.Args, parts [][]byte, fromRight bool) []byte {
	for i := 1; i < len(parts); i++ {
		if fromRight {
			a.Combine(parts[len(parts)-i-1], parts[len(parts)-i])
		} else {
			a.Combine(parts[0], parts[i])
		}
	}
	return parts[0]
}

// after returns a basic algorithm with something done after it.
func after(kind coll.Kind, spoil func(g *coll.Group, a *coll.Args)) run {
	return func(g *coll.Group, a *coll.Args) error {
		defer spoil(g, a)
		return coll.Basic()[kind].Run(g, a)
	}
}

// pairwise is an Alltoall by a function that trades two blocks with a peer.
func pairwise(trade func(g *coll.Group, peer int, out, in []byte) error) run {
	return func(g *coll.Group, a *coll.Args) (err error) {
		for step := 0; step < g.Size() && err == nil; step++ {
			if peer := g.Wrap(step - g.Rank()); peer == g.Rank() {
				copy(a.Recv.Block(peer), a.Send.Block(peer))
			} else {
				err = trade(g, peer, a.Send.Block(peer), a.Recv.Block(peer))
			}
		}
		return err
	}
}

type fault struct {
	kind       coll.Kind
	run        run
	name, says string // of the case that catches it, if that is not the kind's own
}

var faults = map[string]fault{
	"sends_first": {kind: coll.Alltoall, says: "deadlock", run: pairwise(func(g *coll.Group, peer int, out, in []byte) error {
		return errors.Join(g.Send(peer, out), g.Recv(peer, in))
	})},
	"not_in_place": {kind: coll.Alltoall, says: "overlap", run: pairwise(func(g *coll.Group, peer int, out, in []byte) error {
		return g.Exchange(peer, out, peer, in)
	})},
	"reuses_buffer": {kind: coll.Alltoallv, says: "before it has waited", run: pairwise(func(g *coll.Group, peer int, out, in []byte) error {
		g.StartRecv(peer, in)
		g.StartSend(peer, append(g.Scratch(1 << 20)[:0], out...))
		return nil
	})},
	"extra_message": {kind: coll.Bcast, says: "deadlock", run: after(coll.Bcast, func(g *coll.Group, _ *coll.Args) {
		g.StartSend(0, []byte{1})
	})},
	"writes_send": {kind: coll.Reduce, says: "Send has been changed", run: after(coll.Reduce, func(_ *coll.Group, a *coll.Args) {
		if len(a.Recv.Bytes) == 0 {
			clear(a.Send.Bytes)
		}
	})},
	"overruns": {kind: coll.Allgather, says: "outside the buffers", run: after(coll.Allgather, func(_ *coll.Group, a *coll.Args) {
		append(a.Recv.Bytes, 0)[len(a.Recv.Bytes)] = 7
	})},
	"root_is_zero": {kind: coll.Bcast, says: "of Recv", run: func(g *coll.Group, a *coll.Args) error {
		a.Root = 0
		return coll.Basic()[coll.Bcast].Run(g, a)
	}},
	"one_host_only": {kind: coll.Bcast, says: "of Recv", run: func(g *coll.Group, a *coll.Args) error {
		if len(g.Hosts()) > 1 {
			return nil
		}
		return coll.Basic()[coll.Bcast].Run(g, a)
	}},
	"no_empty_blocks": {kind: coll.Gatherv, says: "panics", run: after(coll.Gatherv, func(_ *coll.Group, a *coll.Args) { _ = a.Send.Bytes[0] })},
	"commutes": {kind: coll.Allreduce, says: "of Recv", run: allreduceBy(func(_ *coll.Group, a *coll.Args, parts [][]byte) []byte {
		return fold(a, append(parts[1:], parts[0]), false)
	})},
	"cuts_elements": {kind: coll.Allreduce, says: "an element has", run: allreduceBy(func(_ *coll.Group, a *coll.Args, parts [][]byte) []byte {
		for _, part := range parts[1:] {
			for at := 0; at < len(part); at += 1 << 16 {
				a.Combine(coll.Piece(parts[0], at, 1<<16), coll.Piece(part, at, 1<<16))
			}
		}
		return parts[0]
	})},
	"groups_by_rank": {coll.Allreduce, allreduceBy(func(g *coll.Group, a *coll.Args, parts [][]byte) []byte {
		return fold(a, parts, g.Rank() == 1)
	}), "ReductionsGiveTheSameBitsEverywhere", "ranks 0 and 1"},
	"groups_by_chance": {coll.Allreduce, allreduceBy(func(_ *coll.Group, a *coll.Args, parts [][]byte) []byte {
		return fold(a, parts, rand.IntN(2) == 0)
	}), "ReductionsGiveTheSameBitsEverywhere", "differently"},
	"inline_by_rank": {coll.Bcast, coll.Basic()[coll.Bcast].Run, "InlineIsEqualOnAllRanks", "on rank 1"},
}

func init() {
	for kind := range coll.Kind(coll.Supplied) {
		faults["idle_"+strings.ToLower(kind.String())] = fault{kind: kind, says: "of Recv", run: func(*coll.Group, *coll.Args) error { return nil }}
	}
	for name, f := range faults {
		algorithm := coll.Algorithm{Run: f.run}
		if name == "inline_by_rank" {
			algorithm.Inline = (*coll.Group).Rank
		}
		coll.Register(coll.Component{Name: name, Help: "has a fault", New: func(*params.Set) (coll.Algorithms, error) {
			return coll.Algorithms{f.kind: algorithm}, nil
		}})
	}
}

func TestEachFaultIsCaught(t *testing.T) {
	var all []suite.Fault
	for name, f := range faults {
		all = append(all, suite.Fault{Component: name, Case: cmp.Or(f.name, f.kind.String()+"MatchesTheReference"), Says: f.says})
	}
	suite.Catch(t, all, func(name string) []suite.Case {
		supplier, err := open(name, nil)
		assert.NoError(t, err)
		return cases(supplier)
	})
}
