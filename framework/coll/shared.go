package coll

import (
	"math/bits"
	"os"
	"sync/atomic"

	"github.com/gomca/gomca/framework/internal/lines"
	"github.com/gomca/gomca/framework/internal/raceedge"
	"github.com/gomca/gomca/framework/shm"
)

// Shared is memory that all ranks of a group have mapped, and a way to wait for a word in it.
//
// A rank that waits polls the word for a while, and then sleeps in a receive from the rank that is to
// publish it. So whatever ends a receive ends the wait: a death, a failure elsewhere, or the context.
// To get its message it sets its bit among that rank's sleepers, and then reads the word again. The
// publisher stores the word and then reads its sleepers, so one of the two sees the other. Whoever
// clears the bit decides whether there is a message: the publisher sends one if it does, and the waiter
// receives one unless it does. The sleepers lie in front of the module's bytes:
//
//	| a bit for each rank that sleeps for rank 0 | ... for rank 1 | ... | up to a page | Bytes |
type Shared struct {
	// Bytes start on a page, and are zero at first. A page costs nothing until it is touched.
	Bytes []byte

	group    *Group
	budget   *budget
	mapping  []byte
	sleepers [][]atomic.Uint64 // by the rank that they sleep for
}

// sleepersSize returns the bytes of one rank's sleepers, in whole cache lines.
func sleepersSize(ranks int) int { return (ranks + 511) / 512 * 64 }

// sleepersEnd returns where the module's bytes start.
func sleepersEnd(ranks int) int { return shm.RoundUp(ranks*sleepersSize(ranks), os.Getpagesize()) }

func newShared(g *Group, mapping []byte, size int) *Shared {
	s := &Shared{Bytes: mapping[sleepersEnd(g.size):][:size], group: g, budget: g.budget, mapping: mapping}
	for rank := range g.size {
		s.sleepers = append(s.sleepers, shm.Words(mapping[rank*sleepersSize(g.size):])[:(g.size+63)/64])
	}
	return s
}

// Word returns the word at an offset in Bytes, which is a multiple of 8. It is one of [shm.Words].
func (s *Shared) Word(offset int) *atomic.Uint64 { return &shm.Words(s.Bytes[offset : offset+8])[0] }

// Publish stores a value in a word, and wakes the ranks that wait for this one. Whoever finds the value
// by Await also finds all that this rank has written before.
func (s *Shared) Publish(word *atomic.Uint64, value uint64) error {
	raceedge.Release()
	word.Store(value)
	raceedge.Fence()
	sleepers := s.sleepers[s.group.rank]
	for i := range sleepers {
		if sleepers[i].Load() != 0 {
			s.wake(i*64, sleepers[i].Swap(0))
		}
	}
	return s.group.err
}

func (s *Shared) wake(first int, ranks uint64) {
	for g := s.group; ranks != 0 && g.err == nil; ranks &= ranks - 1 {
		g.err = g.network.Wake(first + bits.TrailingZeros64(ranks))
	}
}

// Await returns when each of the words is at least value. Words has one for each rank, which only that
// rank publishes, or nil if that rank is not awaited. This rank's own is ignored. Meanwhile the rank's
// messages keep moving, and after a while it sleeps.
//
// It waits for the ranks in turn, from the next one on. So while some are late, each run of absent ranks
// has its first watched by a rank that is present, which would notice its death.
func (s *Shared) Await(words []*atomic.Uint64, value uint64) error {
	g := s.group
	for rank := g.rank + 1; g.err == nil; rank++ {
		if rank == g.size {
			rank = 0
		}
		if rank == g.rank {
			break
		}
		for word := words[rank]; word != nil && word.Load() < value && g.err == nil; {
			g.network.Watch(word, value)
			if word.Load() < value {
				s.sleep(rank, words, value)
			}
		}
	}
	raceedge.Acquire()
	return g.err
}

// sleep returns when a rank has published something, or the group has an error.
func (s *Shared) sleep(rank int, words []*atomic.Uint64, value uint64) {
	g := s.group
	sleepers, bit := &s.sleepers[rank][g.rank/64], uint64(1)<<(g.rank%64)
	sleepers.Or(bit)
	if words[rank].Load() >= value {
		before := sleepers.And(^bit)
		if before&bit != 0 {
			return
		}
	}
	g.err = g.network.Sleep(rank, func() (awaited []int) {
		for other, word := range words {
			if other != g.rank && word != nil && word.Load() < value {
				awaited = append(awaited, other)
			}
		}
		return awaited
	})
}

// Write is copy into Bytes, by the instructions that are fastest if another rank will read them.
func (*Shared) Write(dst, src []byte) { lines.Write(dst, src) }

// Read is copy out of Bytes that another rank has written.
func (*Shared) Read(dst, src []byte) { lines.Read(dst, src) }

// Discard gives whole pages of Bytes back to the system, for all ranks, after which they are zero. It alone
// may be called between calls and from any goroutine, until the module's Close returns.
func (*Shared) Discard(pages []byte) { _ = shm.Punch(pages) } // after a failure they merely stay

func (s *Shared) unmap() {
	_ = shm.Unmap(s.mapping) // it fails only for what is no mapping
	s.budget.give(len(s.mapping))
}
