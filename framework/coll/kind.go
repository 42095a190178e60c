package coll

import "fmt"

// A Kind names a collective call. Each comment says what an algorithm must do with
// its [Args]. An algorithm never writes to Send, except where that is also Recv.
type Kind uint8

// The calls that a component may supply. In those whose names end in v, blocks may differ
// in size, and some may be empty.
const (
	// Bcast copies the root's Send to every other rank's Recv. On each rank, Send and Recv
	// are the same buffer.
	Bcast Kind = iota
	// Gather and Gatherv copy each other rank's Send to its block of the root's Recv. The
	// root's own block is in place already.
	Gather
	Gatherv
	// Scatter and Scatterv copy each other rank's block of the root's Send to that rank's
	// Recv. The framework copies the root's own block afterwards.
	Scatter
	Scatterv
	// Allgather and Allgatherv fill in the other ranks' blocks of Recv. This rank's block
	// is in place already, and Send is that block.
	Allgather
	Allgatherv
	// Alltoall and Alltoallv copy block j of rank i's Send to block i of rank j's Recv, also
	// where i is j. In Alltoall, any rank's Send and Recv may be the same buffer.
	Alltoall
	Alltoallv

	// Reduce combines every rank's Send into the root's Recv, and Allreduce into every
	// rank's. Send and Recv may be the same buffer, here and in the scans.
	//
	// Every reduction combines whole elements, in rank order. It groups the operands in the
	// same way in every run, and all ranks of an Allreduce get the same bits.
	Reduce
	Allreduce
	// ReduceScatter combines block i of every rank's Send into rank i's Recv.
	ReduceScatter
	// Scan combines the Send of ranks 0 to i into rank i's Recv. Exscan leaves out rank i's
	// own, and rank 0 has no Recv.
	Scan
	Exscan

	// Supplied is the number of the kinds above.
	Supplied = iota
)

// The calls that the framework makes out of the agreement and the ones above.
const (
	Barrier Kind = Supplied + iota
	BcastBytes
	Split
	SplitHost
	Dup
)

// traits say how the data of a call moves.
type traits uint8

const (
	fromRoot  traits = 1 << iota // only the root sends
	toRoot                       // only the root receives
	splitSend                    // Send has a block for each rank
	splitRecv                    // and so has Recv
	uneven                       // counts give the blocks' sizes
	reduces
	scans
)

func (t traits) has(some traits) bool { return t&some != 0 }

var kinds = [...]struct {
	name      string
	traits    traits
	algorithm Kind
}{
	Bcast:         {"Bcast", fromRoot, Bcast},
	Gather:        {"Gather", toRoot | splitRecv, Gather},
	Gatherv:       {"Gatherv", toRoot | splitRecv | uneven, Gatherv},
	Scatter:       {"Scatter", fromRoot | splitSend, Scatter},
	Scatterv:      {"Scatterv", fromRoot | splitSend | uneven, Scatterv},
	Allgather:     {"Allgather", splitRecv, Allgather},
	Allgatherv:    {"Allgatherv", splitRecv | uneven, Allgatherv},
	Alltoall:      {"Alltoall", splitSend | splitRecv, Alltoall},
	Alltoallv:     {"Alltoallv", splitSend | splitRecv | uneven, Alltoallv},
	Reduce:        {"Reduce", reduces | toRoot, Reduce},
	Allreduce:     {"Allreduce", reduces, Allreduce},
	ReduceScatter: {"ReduceScatter", reduces | splitSend | uneven, ReduceScatter},
	Scan:          {"Scan", reduces | scans, Scan},
	Exscan:        {"Exscan", reduces | scans, Exscan},
	Barrier:       {name: "Barrier"},
	BcastBytes:    {"BcastBytes", fromRoot, Bcast},
	Split:         {"Split", splitRecv, Allgather},
	SplitHost:     {"SplitHost", splitRecv, Allgather},
	Dup:           {"Dup", splitRecv, Allgather},
}

// String returns the name of the call.
func (k Kind) String() string {
	if int(k) >= len(kinds) {
		return fmt.Sprintf("call %d", uint8(k))
	}
	return kinds[k].name
}
