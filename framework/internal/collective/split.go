package collective

import (
	"cmp"
	"context"
	"slices"

	"github.com/gomca/gomca/framework/coll"
	"github.com/gomca/gomca/framework/internal/element"
	"github.com/gomca/gomca/framework/internal/p2p"
)

// An entry is what each rank tells all the others in a split.
type entry struct {
	color, key int
	serial     uint64 // of its new group
}

// Split returns the communicator of the ranks that give the same color, or nil for a negative one.
// Kind says which of comm's calls this is.
func (c *Communicator) Split(ctx context.Context, kind coll.Kind, color, key int) (*Communicator, error) {
	own, entries := []entry{{color: color, key: key}}, make([]entry, c.members.Size())
	call := coll.Call{Kind: kind, Send: element.Bytes(own), Recv: element.Bytes(entries)}
	// The new communicator exists from here on, since a rank that finishes first may use it at once.
	var child *Communicator
	if color >= 0 {
		child, call.Invalid = c.job.newCommunicator(c)
		if child != nil {
			own[0].serial = child.members.Serial()
		}
	}
	err := c.Run(ctx, &call)
	if err != nil || child == nil {
		if child != nil {
			_ = child.Close(false) // it has no sends to drop
		}
		return nil, err
	}

	entries[c.members.Rank()] = own[0] // whatever the others have made of it
	var ranks []int
	for rank, e := range entries {
		if e.color == color {
			ranks = append(ranks, rank)
		}
	}
	slices.SortStableFunc(ranks, func(a, b int) int { return cmp.Compare(entries[a].key, entries[b].key) })
	members := make([]p2p.Member, len(ranks))
	for i, rank := range ranks {
		members[i] = p2p.Member{WorldRank: c.members.WorldRank(rank), Serial: entries[rank].serial}
	}
	child.open(slices.Index(ranks, c.members.Rank()), members)
	return child, nil
}

// Host returns a number that is equal for the ranks on this one's host.
func (c *Communicator) Host() int { return c.job.Hosts[c.members.WorldRank(c.members.Rank())] }
