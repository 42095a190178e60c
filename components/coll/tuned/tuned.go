// Package tuned registers the coll component tuned, the default. It chooses algorithms
// by the length of the data and by where the ranks are.
//
// Short data travels with the arguments, in about log2 p rounds among p ranks. For long
// data the aim is that no rank moves much more than it must:
//
//	Bcast                              into each host once, and then within the hosts;
//	                                   by a binomial tree, or by a scatter and a ring
//	Reduce, Allreduce, ReduceScatter   recursive halving, and then doubling
//	Alltoall, Alltoallv                with several peers at once
//
// The basic algorithms already achieve that for the other calls.
package tuned

import (
	"github.com/gomca/gomca/framework/coll"
	"github.com/gomca/gomca/params"
)

var (
	inlineTotal = params.Size("coll_tuned_inline_total", 8<<10, 0, coll.MaxInline,
		"longer blocks are sent inline too, if one for each rank comes to at most this")
	inlineBlock = params.Size("coll_tuned_inline_block", 1<<10, 0, coll.MaxInline,
		"a block of up to this length is always sent inline, in the messages that compare the ranks' arguments")
	inlineVector = params.Size("coll_tuned_inline_vector", 8<<10, 0, coll.MaxInline,
		"the longest reduction that is sent inline")
	ringMin = params.Size("coll_tuned_ring_min", 128<<10, 1, 1<<40,
		"a broadcast to five or more ranks uses a ring in place of a tree if it has this many bytes for each rank")
	segmentSize = params.Size("coll_tuned_segment_size", 512<<10, 1, 1<<30,
		"how much of a long reduction is done at a time, so that it stays in the processor's cache; twice this from 4 ranks on, and four times from 8")
	peersAtOnce = params.Int("coll_tuned_peers_at_once", 16, 1, 4096,
		"with how many ranks Alltoall and Alltoallv trade blocks at a time")
)

func init() {
	coll.Register(coll.Component{
		Name:     "tuned",
		Priority: 30,
		Version:  1,
		Help:     "chooses each algorithm by the length of the data and the ranks' hosts",
		Params:   []params.Decl{inlineTotal, inlineBlock, inlineVector, ringMin, segmentSize, peersAtOnce},
		New:      open,
	})
}

type tuning struct {
	inlineTotal, inlineBlock, inlineVector int
	ringMin, segmentSize, peersAtOnce      int
}

func open(set *params.Set) (coll.Algorithms, error) {
	t := &tuning{
		inlineTotal.Get(set), inlineBlock.Get(set), inlineVector.Get(set),
		ringMin.Get(set), segmentSize.Get(set), peersAtOnce.Get(set),
	}
	algorithms := coll.Basic()
	for kind, a := range algorithms {
		algorithms[kind] = coll.Algorithm{Run: a.Run, Inline: t.shortBlock}
	}
	algorithms[coll.Bcast] = coll.Algorithm{Run: t.bcast, Inline: t.shortBcast}
	algorithms[coll.Alltoall] = coll.Algorithm{Run: t.alltoall(algorithms[coll.Alltoall].Run), Inline: t.shortBlock}
	algorithms[coll.Alltoallv] = coll.Algorithm{Run: t.alltoallv, Inline: t.shortBlock}
	for _, kind := range []coll.Kind{coll.Reduce, coll.Allreduce, coll.ReduceScatter} {
		algorithms[kind] = coll.Algorithm{Run: t.reduction(kind), Inline: t.shortVector}
	}
	for _, kind := range []coll.Kind{coll.Scan, coll.Exscan} {
		algorithms[kind] = coll.Algorithm{Run: algorithms[kind].Run, Inline: t.shortVector}
	}
	return algorithms, nil
}

func (t *tuning) shortBlock(g *coll.Group) int { return max(t.inlineBlock, t.inlineTotal/g.Size()) }

func (t *tuning) shortVector(*coll.Group) int { return t.inlineVector }

// shortBcast is low across hosts, since the arguments enter a host once for each of its ranks.
func (t *tuning) shortBcast(g *coll.Group) int {
	if hosts := len(g.Hosts()); hosts > 1 && hosts < g.Size() {
		return t.inlineBlock
	}
	return max(t.inlineBlock, t.inlineTotal)
}

// alltoall is alltoallv for data of up to a segment, which a rank that calls it in place first copies.
// Longer data is swapped in pairs, piece by piece. The choice cannot depend on whether the call is
// in place, since the ranks may differ in that.
func (t *tuning) alltoall(inPairs func(*coll.Group, *coll.Args) error) func(*coll.Group, *coll.Args) error {
	return func(g *coll.Group, a *coll.Args) error {
		send := a.Send.Bytes
		if len(send) > t.segmentSize {
			return inPairs(g, a)
		}
		if len(send) > 0 && &send[0] == &a.Recv.Bytes[0] {
			a.Send.Bytes = g.Scratch(len(send))
			copy(a.Send.Bytes, send)
		}
		return t.alltoallv(g, a)
	}
}

// alltoallv keeps several transfers going, so that a long block does not hold up the others.
func (t *tuning) alltoallv(g *coll.Group, a *coll.Args) error {
	for distance := 1; distance < g.Size(); distance++ {
		from, to := g.Wrap(g.Rank()-distance), g.Wrap(g.Rank()+distance)
		g.StartRecv(from, a.Recv.Block(from))
		g.StartSend(to, a.Send.Block(to))
		if distance%t.peersAtOnce == 0 {
			if err := g.Wait(); err != nil {
				return err
			}
		}
	}
	err := g.Wait()
	coll.Copy(a.Recv.Block(g.Rank()), a.Send.Block(g.Rank()))
	return err
}
