package colltest

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/gomca/gomca/framework/coll"
	"github.com/gomca/gomca/testsuite/internal/collsim"
)

// A shape describes one call on all ranks.
type shape struct {
	kind    coll.Kind
	hosts   []int
	root    int
	count   int // the elements in a block, or the most if blocks may differ
	element elementType
	inPlace bool // send and recv start at one address on most ranks, though not on all
}

func (s shape) String() string {
	return fmt.Sprintf("%v on %d ranks (hosts %v, root %d, blocks of up to %d elements of %d bytes, in place: %t)",
		s.kind, len(s.hosts), s.hosts, s.root, s.count, s.element.size, s.inPlace)
}

func hasBlocks(k coll.Kind) bool { return k > coll.Bcast && k < coll.Reduce || k == coll.ReduceScatter }

// A trial is a call's arguments on each rank, and what their memory must hold afterwards.
type trial struct {
	shape
	random       *rand.Rand
	calls        []coll.Call
	memory, want [][]byte // a margin, send, a margin, recv and a margin
	recvAt       []int
}

const margin = 64

func (t *trial) noise(length int) []byte {
	b := make([]byte, 0, length+8)
	for len(b) < length {
		b = binary.LittleEndian.AppendUint64(b, t.random.Uint64())
	}
	return b[:length]
}

// counts returns a count for each rank. Uneven ones include zeros.
func (t *trial) counts() []int {
	counts := slices.Repeat([]int{t.count}, len(t.hosts))
	if slices.Contains([]coll.Kind{coll.Gatherv, coll.Scatterv, coll.Allgatherv, coll.Alltoallv, coll.ReduceScatter}, t.kind) {
		for i := range counts {
			counts[i] = []int{0, t.count, t.count, t.random.IntN(t.count + 1)}[t.random.IntN(4)]
		}
	}
	return counts
}

func (t *trial) blocks(counts []int) (blocks [][]byte) {
	for _, count := range counts {
		blocks = append(blocks, t.noise(count*t.element.size))
	}
	return blocks
}

func newTrial(random *rand.Rand, s shape) *trial {
	t := &trial{shape: s, random: random}
	switch {
	case s.kind >= coll.Reduce:
		t.planReduction()
	case s.kind >= coll.Alltoall:
		var counts [][]int
		for range s.hosts {
			counts = append(counts, t.counts())
		}
		t.planAlltoall(counts)
	default:
		t.planMove()
	}
	return t
}

func (t *trial) planMove() {
	counts := t.counts()
	blocks := t.blocks(counts)
	all := slices.Concat(blocks...)
	for rank, own := range blocks {
		var send, result []byte
		switch t.kind {
		case coll.Bcast:
			send, result = own, blocks[t.root]
		case coll.Scatter, coll.Scatterv:
			result = own
			if rank == t.root {
				send = all
			}
		default:
			send = own
			if rank == t.root || t.kind >= coll.Allgather {
				result = all
			}
		}
		t.addRank(send, counts, result, counts)
	}
}

// planAlltoall takes the counts that each rank sends.
func (t *trial) planAlltoall(counts [][]int) {
	var blocks [][][]byte
	for from := range t.hosts {
		blocks = append(blocks, t.blocks(counts[from]))
	}
	for rank := range t.hosts {
		var result []byte
		var recvCounts []int
		for from := range t.hosts {
			result, recvCounts = append(result, blocks[from][rank]...), append(recvCounts, counts[from][rank])
		}
		t.addRank(slices.Concat(blocks[rank]...), counts[rank], result, recvCounts)
	}
}

func (t *trial) planReduction() {
	counts := []int{t.count}
	if t.kind == coll.ReduceScatter {
		counts = t.counts()
	}
	var sends, prefixes [][]byte
	for rank := range t.hosts {
		send := slices.Concat(t.blocks(counts)...)
		prefix := send
		if rank > 0 {
			prefix = bytes.Clone(prefixes[rank-1])
			t.element.operator.Combine(prefix, send)
		}
		sends, prefixes = append(sends, send), append(prefixes, prefix)
	}
	total := prefixes[len(prefixes)-1]
	for rank, send := range sends {
		var result []byte
		switch {
		case t.kind == coll.Allreduce, t.kind == coll.Reduce && rank == t.root:
			result = total
		case t.kind == coll.ReduceScatter:
			result, total = total[:counts[rank]*t.element.size], total[counts[rank]*t.element.size:]
		case t.kind == coll.Scan:
			result = prefixes[rank]
		case t.kind == coll.Exscan && rank > 0:
			result = prefixes[rank-1]
		}
		t.addRank(send, counts, result, nil)
	}
}

// addRank lays out the next rank's memory.
func (t *trial) addRank(send []byte, sendCounts []int, result []byte, recvCounts []int) {
	recvAt := margin + len(send) + margin
	if t.inPlace && len(t.calls)%3 != 1 || t.kind == coll.Bcast {
		recvAt = margin
	}
	memory := t.noise(max(margin+len(send), recvAt+len(result)) + margin)
	copy(memory[margin:], send)
	want := bytes.Clone(memory)
	copy(want[recvAt:], result)
	call := coll.Call{
		Kind: t.kind, Send: memory[margin:][:len(send)], Recv: memory[recvAt:][:len(result)],
		SendCounts: sendCounts, RecvCounts: recvCounts, Element: t.element.element, Operator: t.element.operator,
	}
	if t.kind <= coll.Scatterv || t.kind == coll.Reduce {
		call.Root = t.root
	}
	t.calls, t.memory, t.want, t.recvAt = append(t.calls, call), append(t.memory, memory), append(t.want, want), append(t.recvAt, recvAt)
}

// check makes the call, and describes the first byte that is wrong.
func (t *trial) check(supplier coll.Supplier) error {
	if _, err := collsim.Run([]coll.Supplier{supplier}, t.hosts, t.calls); err != nil {
		return err
	}
	return t.verify()
}

// verify describes the first byte that is wrong after the call.
func (t *trial) verify() error {
	for rank, got := range t.memory {
		if bytes.Equal(got, t.want[rank]) {
			continue
		}
		at := 0
		for got[at] == t.want[rank][at] {
			at++
		}
		call := &t.calls[rank]
		switch inRecv, inSend := at-t.recvAt[rank], at-margin; {
		case inRecv >= 0 && inRecv < len(call.Recv):
			return fmt.Errorf("on rank %d, byte %d of Recv is %d, want %d", rank, inRecv, got[at], t.want[rank][at])
		case inSend >= 0 && inSend < len(call.Send):
			return fmt.Errorf("on rank %d, byte %d of Send has been changed", rank, inSend)
		default:
			return fmt.Errorf("on rank %d, memory outside the buffers has been changed", rank)
		}
	}
	return nil
}
