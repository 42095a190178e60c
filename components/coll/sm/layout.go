package sm

import (
	"os"
	"sync/atomic"
	"unsafe"

	"github.com/gomca/gomca/framework/coll"
	"github.com/gomca/gomca/framework/shm"
)

// The segment of p ranks. Its version is the component's.
//
//	| 2p slots | p lines, each with a rank's finished word | up to a page | 2p chunks |
//
// The first p slots and chunks are for even steps, and the others for odd ones. A slot is two cache lines:
//
//	0      8           24        32                  128
//	+------+-----------+---------+-------------------+
//	| step | signature | longest | short data        |
//	+------+-----------+---------+-------------------+
//
// Only a call's first step sets the signature and longest. A rank's finished word is the last step of the
// latest call that it has ended.
type slot struct {
	step      atomic.Uint64
	signature coll.Signature
	// Longest is the length of the longest block that the rank sends in this call, or byMessages.
	longest int64
	data    [shortData]byte
}

const (
	lineSize  = 64
	slotSize  = int(unsafe.Sizeof(slot{}))
	shortData = 96

	// byMessages says that the rank's data does not suit the chunks, so that all leave the call to another component.
	byMessages = -1
)

func chunksOffset(ranks int) int { return shm.RoundUp(ranks*(2*slotSize+lineSize), os.Getpagesize()) }

func segmentSize(ranks, chunk int) int { return chunksOffset(ranks) + 2*ranks*chunk }

// A layout is a view of the segment.
type layout struct {
	ranks    int
	slots    [2][]slot
	steps    [2][]*atomic.Uint64 // the slots' step words
	finished []*atomic.Uint64
	chunks   []byte
	chunk    int // the size of one
	cell     int // the most that a chunk can hold for each rank
}

func newLayout(shared *coll.Shared, ranks, chunk int) layout {
	l := layout{ranks: ranks, chunks: shared.Bytes[chunksOffset(ranks):], chunk: chunk, cell: chunk / ranks &^ (lineSize - 1)}
	slots := unsafe.Slice((*slot)(unsafe.Pointer(&shared.Bytes[0])), 2*ranks)
	l.slots = [2][]slot{slots[:ranks], slots[ranks:]}
	for rank := range ranks {
		l.steps[0], l.steps[1] = append(l.steps[0], &l.slots[0][rank].step), append(l.steps[1], &l.slots[1][rank].step)
		l.finished = append(l.finished, shared.Word(2*ranks*slotSize+rank*lineSize))
	}
	return l
}

// chunkOf returns the chunk that a rank writes in a step. The chunks rotate among the ranks, so that each
// writes one that it has just read, whose lines are in its cache.
func (l *layout) chunkOf(rank int, step uint64) []byte {
	index := int(step%2)*l.ranks + int((uint64(rank)+step/2)%uint64(l.ranks))
	return l.chunks[index*l.chunk:][:l.chunk]
}
