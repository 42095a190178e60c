package sm

import "github.com/gomca/gomca/framework/coll"

// move copies the pieces at an offset out of the other ranks' buffers, in a call that does not reduce.
// In an Alltoall that is in place, it overwrites only pieces that this rank has posted.
func (m *module) move(a *coll.Args, at int) {
	kind := m.call.kind
	switch {
	case len(a.Recv.Bytes) == 0:
	case kind == coll.Bcast || kind == coll.Scatter || kind == coll.Scatterv:
		if m.rank != a.Root {
			m.fetch(m.pieceOf(a.Recv.Bytes, at), a.Root)
		}
	default:
		for from := range m.ranks {
			if from != m.rank {
				m.fetch(m.pieceOf(a.Recv.Block(from), at), from)
			}
		}
		if m.call.split {
			coll.Copy(m.pieceOf(a.Recv.Block(m.rank), at), m.pieceOf(a.Send.Block(m.rank), at))
		}
	}
}

// fetch fills a piece from what a rank has posted for this one.
func (m *module) fetch(piece []byte, from int) {
	m.shared.Read(piece, m.cellOf(from, m.rank)[:len(piece)])
}
