// Package sm registers the coll component sm, which makes the collective calls of a communicator
// within one host straight in shared memory, with no messages.
//
// A call is a series of steps. In a step each rank writes its own buffer, publishes the step's number,
// waits until all have, and reads the others' buffers. A rank has two buffers, for even and for odd
// steps. When it writes one again, it has seen every rank publish the step in between, and so none is
// still reading it.
//
// The first step carries the call's signature, so the comparison of the arguments is the barrier. Short
// data lies in the same cache line, and that step is then the whole call. Long data passes through
// chunks, a piece in each step (layout.go). The calls that only move data are in move.go, and the
// reductions in reduce.go. The chunks go back to the system while the communicator is idle (idle.go).
package sm

import (
	"os"

	"github.com/gomca/gomca/framework/coll"
	"github.com/gomca/gomca/framework/shm"
	"github.com/gomca/gomca/params"
)

var (
	// In a step each rank reads a line of every other rank's, at some 20 ns each, where tuned takes log2 p
	// messages of some 300 ns. The two meet at about a hundred ranks.
	maxRanks  = params.Int("coll_sm_max_ranks", 96, 2, 4096, "a larger communicator is left to other components")
	chunkSize = params.Size("coll_sm_chunk_size", 128<<10, 4<<10, 16<<20,
		"how much a rank writes in one step of a long call, or half as much on two ranks; each has two such chunks")
	splitMin = params.Size("coll_sm_split_min", 16<<10, 0, 1<<40,
		"if the ranks' vectors come to more than this, each rank reduces only its share of them")
)

func init() {
	coll.Register(coll.Component{
		Name:     "sm",
		Priority: 31,
		Version:  1,
		Help:     "works straight in shared memory, for a communicator within one host",
		Params:   []params.Decl{maxRanks, chunkSize, splitMin},
		New: func(set *params.Set) (coll.Algorithms, error) {
			return coll.Modules(tuning{maxRanks.Get(set), chunkSize.Get(set), splitMin.Get(set)}.open), nil
		},
	})
}

type tuning struct{ maxRanks, chunkSize, splitMin int }

// maxScanRanks bounds the scans. In sm each rank reads the vectors of all lower ranks, and in tuned log2 p.
const maxScanRanks = 16

func (t tuning) open(g *coll.Group, others coll.Algorithms) (*coll.Module, error) {
	if g.Size() > t.maxRanks {
		return nil, nil
	}
	chunk := t.chunkSize
	if g.Size() == 2 {
		chunk /= 2
	}
	chunk = shm.RoundUp(max(chunk, lineSize*g.Size()), os.Getpagesize())
	shared, err := g.Share(segmentSize(g.Size(), chunk))
	if shared == nil {
		return nil, err
	}
	m := newModule(g, shared, chunk)
	m.splitMin = t.splitMin
	algorithms := coll.Algorithms{}
	for kind, other := range others {
		if kind < coll.Scan || g.Size() <= maxScanRanks {
			algorithms[kind] = coll.Algorithm{Run: func(g *coll.Group, a *coll.Args) error {
				if m.call.byMessages {
					m.finish()
					return other.Run(g, a)
				}
				return m.run(a)
			}}
		}
	}
	return &coll.Module{Algorithms: algorithms, Compare: m.compare, Close: m.idle.close}, nil
}
