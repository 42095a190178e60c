package coll

import "encoding/binary"

// A route is the payload of a call that only moves blocks. In each step of the agreement
// a block crosses to the peer if its destination lies on that side of the cube. A block
// for everyone crosses and also stays. On the wire a block has this header:
//
//	0      2    4        8
//	+------+----+--------+------+
//	| from | to | length | data |
//	+------+----+--------+------+
type route struct{ *Driver }

type block struct {
	from, to int
	data     []byte
}

const (
	blockHeader = 8
	everyone    = 0xffff
)

// load takes this rank's blocks, unless one is longer than the limit.
func (r *route) load(t traits, limit int) (short bool) {
	a := &r.args
	if len(a.Send.Bytes) == 0 {
		return true
	}
	if !t.has(splitSend) {
		to := everyone
		if t.has(toRoot) {
			to = a.Root
		}
		r.space.blocks = append(r.space.blocks, block{r.rank, to, a.Send.Bytes})
		return len(a.Send.Bytes) <= limit
	}
	for to := range r.size {
		data := a.Send.Block(to)
		if len(data) > limit {
			return false
		}
		if len(data) > 0 {
			r.space.blocks = append(r.space.blocks, block{r.rank, to, data})
		}
	}
	return true
}

func (r *route) crosses(b *block, s step) bool {
	switch {
	case b.to == everyone:
		return b.from != s.peer
	case s.bit != 0:
		return (r.cube.CornerOf(b.to)^r.cube.Corner)&s.bit != 0
	default:
		return b.to != r.rank
	}
}

func (r *route) pack(message []byte, s step) []byte {
	kept := 0
	for i := range r.space.blocks {
		b := &r.space.blocks[i]
		crosses := r.crosses(b, s)
		if crosses {
			message = binary.LittleEndian.AppendUint64(message, uint64(b.from)|uint64(b.to)<<16|uint64(len(b.data))<<32)
			message = append(message, b.data...)
		}
		if !crosses || b.to == everyone {
			r.space.blocks[kept] = *b
			kept++
		}
	}
	clear(r.space.blocks[kept:])
	r.space.blocks = r.space.blocks[:kept]
	return message
}

func (r *route) unpack(data []byte, s step) error {
	for len(data) >= blockHeader {
		header := binary.LittleEndian.Uint64(data)
		from, to, end := int(uint16(header)), int(uint16(header>>16)), blockHeader+int(header>>32)
		if from >= r.size || to >= r.size && to != everyone || end > len(data) {
			break
		}
		r.space.blocks = append(r.space.blocks, block{from, to, data[blockHeader:end]})
		data = data[end:]
	}
	if len(data) > 0 {
		return malformed(s.peer)
	}
	return nil
}

// deliver copies the blocks that have arrived to their places. This rank's own comes
// first, and the others lie in the workspace, so Send and Recv may overlap in any way.
func (r *route) deliver(t traits) error {
	for i := range r.space.blocks {
		b := &r.space.blocks[i]
		place := r.receivesFrom(b.from, t)
		if len(place) != len(b.data) {
			return malformed(b.from)
		}
		Copy(place, b.data)
	}
	return nil
}
