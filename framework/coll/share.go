package coll

import (
	"os"
	"sync/atomic"

	"github.com/gomca/gomca/framework/internal/element"
	"github.com/gomca/gomca/framework/shm"
	"github.com/gomca/gomca/params"
)

var sharedLimit = params.Size("coll_shared_limit", 32<<20, 0, 1<<40,
	"how much shared memory a coll component may map in one rank, for all communicators together")

func init() { params.Declare(sharedLimit) }

// A budget is the shared memory that a component may still map.
type budget struct{ left atomic.Int64 }

func (b *budget) give(n int) { b.left.Add(int64(n)) }

// take reports whether there were n bytes to take.
func (b *budget) take(n int) bool {
	left := b.left.Add(int64(-n))
	if left < 0 {
		b.give(n)
	}
	return left >= 0
}

// A handle tells another process of the host where to find a segment. The zero value names none.
type handle struct{ pid, fd, device, inode uint64 }

// Share maps size bytes in every rank. It is for an [Opener], and all ranks call it with the same size.
//
// It returns nil on every rank if any cannot have the memory: because the ranks are on several hosts, or
// their transport shares none, or they cannot see each other's processes; because memory or descriptors
// are short; or because the component has reached the parameter coll_shared_limit.
func (g *Group) Share(size int) (*Shared, error) {
	if len(g.hosts) > 1 {
		return nil, g.err
	}
	length := sleepersEnd(g.size) + shm.RoundUp(size, os.Getpagesize())
	// To wake a rank takes a connection to it, which a rank might otherwise have done without.
	able := g.network.SharesMemory() && hasDescriptors(8*g.size)
	if able {
		able = g.budget.take(length)
	}

	var segment *shm.Segment
	handles := make([]handle, 1)
	if able && g.rank == 0 {
		segment, handles[0] = createSegment(length)
	}
	err := bcastFrom(g, 0, element.Bytes(handles))
	if able && g.rank != 0 && err == nil {
		segment = openSegment(handles[0])
	}
	var mapping []byte
	if segment != nil {
		defer segment.Close()                     // rank 0's must stay open until all have voted
		mapping, _ = segment.Map(0, length, true) // without it, this rank votes no
	}
	var s *Shared
	if mapping != nil {
		s = newShared(g, mapping, size)
		g.shared = append(g.shared, s)
	} else if able {
		g.budget.give(length)
	}
	if all, err := g.unanimous(s != nil); !all {
		return nil, err
	}
	return s, nil
}
