package sm

import (
	"github.com/gomca/gomca/framework/coll"
	"github.com/gomca/gomca/framework/shm"
)

// A module is one rank's state for one communicator.
type module struct {
	layout
	group    *coll.Group
	shared   *coll.Shared
	rank     int
	splitMin int
	step     uint64 // the latest that this rank has begun
	call     call
	idle     idleWatch
}

// A call is how the data of the call under way is cut up.
type call struct {
	kind coll.Kind
	// Split says that a rank has a block for each rank, and its buffer a cell for each. Otherwise it has
	// one block for all, which takes the whole buffer.
	split bool
	// Share is the length of the blocks into which a long Reduce or Allreduce cuts the vector, or 0.
	share int
	piece int // the most of a block that moves in one step

	longest    []int // by rank; see slot
	end        int   // the greatest of those
	byMessages bool
}

func newModule(g *coll.Group, shared *coll.Shared, chunk int) *module {
	m := &module{layout: newLayout(shared, g.Size(), chunk), group: g, shared: shared, rank: g.Rank()}
	m.call.longest, m.idle.module = make([]int, g.Size()), m
	return m
}

// compare is the first step of every call.
func (m *module) compare(_ *coll.Group, c *coll.Comparison) error {
	m.step++
	m.idle.enter(m.step)
	slots, longest := m.slots[m.step%2], 0
	if c.Args != nil {
		longest = m.plan(c.Kind, c.Args)
	}
	m.call.longest[m.rank] = longest
	if longest > 0 {
		m.post(c.Args, 0)
	}
	slots[m.rank].signature, slots[m.rank].longest = c.Signature, int64(longest)
	if err := m.meet(); err != nil {
		return err
	}
	end, least := longest, longest
	for rank := range slots {
		if rank != m.rank {
			c.Add(&slots[rank].signature)
			theirs := int(slots[rank].longest)
			m.call.longest[rank], end, least = theirs, max(end, theirs), min(least, theirs)
		}
	}
	m.call.end, m.call.byMessages = end, least == byMessages
	if !c.Runs() {
		m.finish()
	}
	return nil
}

// plan decides how a call's data is cut up, and returns this rank's longest block, or byMessages.
func (m *module) plan(kind coll.Kind, a *coll.Args) (longest int) {
	c, send := &m.call, &a.Send
	c.kind, c.split, c.share, c.piece, longest = kind, true, 0, m.cell, len(send.Bytes)
	switch {
	case kind == coll.Scatter || kind == coll.Alltoall:
		longest = send.Offset(1)
	case kind == coll.Scatterv || kind == coll.Alltoallv || kind == coll.ReduceScatter:
		longest = m.longestBlock(send)
	case (kind == coll.Reduce || kind == coll.Allreduce) && longest*m.ranks > m.splitMin:
		c.share = a.Whole((longest+m.ranks-1)/m.ranks + a.Element - 1)
		longest = c.share
	default:
		c.split, c.piece = false, m.chunk
	}
	switch {
	case kind < coll.Reduce:
		if (kind == coll.Gather || kind == coll.Gatherv) && a.Root == m.rank {
			return 0
		}
	case a.Element > c.piece:
		return byMessages
	case longest > c.piece:
		c.piece = a.Whole(c.piece)
	}
	return longest
}

// longestBlock returns byMessages if most of the cells would go empty, step after step.
func (m *module) longestBlock(send *coll.Buffer) (longest int) {
	if len(send.Bytes) == 0 {
		return 0
	}
	for rank := range m.ranks {
		longest = max(longest, len(send.Block(rank)))
	}
	if longest > 4*m.cell && longest*m.ranks > 4*len(send.Bytes) {
		return byMessages
	}
	return longest
}

// cellOf returns the memory in which one rank has its piece for another in the present step, and whatever
// follows that. Unless the call is split, it is the same for all ranks.
func (m *module) cellOf(from, to int) []byte { return m.cellAt(m.step, from, to) }

func (m *module) cellAt(step uint64, from, to int) []byte {
	stride, cells, index := m.call.longest[from], 1, 0
	if m.call.split {
		cells, index = m.ranks, to-from // so on two ranks, each writes the very cell that it has read
		if index < 0 {
			index += m.ranks
		}
	}
	if stride*cells <= shortData {
		return m.slots[step%2][from].data[index*stride:]
	}
	return m.chunkOf(from, step)[index*min(m.cell, shm.RoundUp(stride, lineSize)):]
}

// pieceOf returns the piece of a block that starts at an offset, which may lie beyond its end.
func (m *module) pieceOf(block []byte, at int) []byte { return coll.Piece(block, at, m.call.piece) }

// blockOf returns a rank's block of a buffer in a split call.
func (m *module) blockOf(b *coll.Buffer, rank int) []byte {
	if share := m.call.share; share > 0 {
		return coll.Piece(b.Bytes, rank*share, share)
	}
	return b.Block(rank)
}

// post writes this rank's pieces at an offset into its buffer for the present step.
func (m *module) post(a *coll.Args, at int) {
	if !m.call.split {
		m.shared.Write(m.cellOf(m.rank, 0), m.pieceOf(a.Send.Bytes, at))
		return
	}
	for to := range m.ranks {
		if to != m.rank {
			m.shared.Write(m.cellOf(m.rank, to), m.pieceOf(m.blockOf(&a.Send, to), at))
		}
	}
}

// meet publishes the present step, and waits until all ranks have.
func (m *module) meet() error {
	steps := m.steps[m.step%2]
	if err := m.shared.Publish(steps[m.rank], m.step); err != nil {
		return err
	}
	return m.shared.Await(steps, m.step)
}

// advance is the step for the pieces at an offset.
func (m *module) advance(a *coll.Args, at int) error {
	m.step++
	if at < m.call.longest[m.rank] {
		m.post(a, at)
	}
	return m.meet()
}

// run makes the rest of a call whose first step has been made.
func (m *module) run(a *coll.Args) (err error) {
	c := &m.call
	if c.share > 0 {
		err = m.reduceInShares(a)
	}
	for at := 0; at < c.end && c.share == 0 && err == nil; at += c.piece {
		if at > 0 {
			err = m.advance(a, at)
		}
		switch {
		case err != nil:
		case c.kind < coll.Reduce:
			m.move(a, at)
		default:
			m.reduce(a, at)
		}
	}
	m.finish()
	return err
}

// finish says that this rank reads no more of the call's buffers.
func (m *module) finish() { m.finished[m.rank].Store(m.step) }
