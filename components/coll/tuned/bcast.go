package tuned

import (
	"math/bits"
	"slices"

	"github.com/gomca/gomca/framework/coll"
)

// bcast sends the buffer to one leader on each host, and from there to the host's other ranks.
func (t *tuning) bcast(g *coll.Group, a *coll.Args) error {
	hosts, home := g.Hosts(), g.Host(g.Rank())
	leader := func(host int) int {
		if host == g.Host(a.Root) {
			return a.Root
		}
		return hosts[host][0]
	}
	if leader(home) == g.Rank() {
		leaders := newTeam(g, len(hosts), home, g.Host(a.Root), leader)
		if err := t.bcastAmong(&leaders, a.Recv.Bytes); err != nil {
			return err
		}
	}
	local := hosts[home]
	own, _ := slices.BinarySearch(local, g.Rank())
	root, _ := slices.BinarySearch(local, leader(home))
	neighbours := newTeam(g, len(local), own, root, func(i int) int { return local[i] })
	return t.bcastAmong(&neighbours, a.Recv.Bytes)
}

// A team is some of the ranks, in places that count from the team's root. They form a
// binomial tree: the subtree of place p covers the places from p up to p+span(p), its parent is
// p-span(p), and its children are p+1, p+2, p+4 and so on.
type team struct {
	g                 *coll.Group
	size, place, root int
	member            func(index int) (rank int)
}

func newTeam(g *coll.Group, size, own, root int, member func(int) int) team {
	return team{g, size, (own - root + size) % size, root, member}
}

func (t *team) rank(place int) int { return t.member((place + t.root) % t.size) }

func (t *team) span(place int) int {
	if place == 0 {
		return 1 << bits.Len(uint(t.size-1))
	}
	return place & -place
}

// subtree returns the number of places in a place's subtree.
func (t *team) subtree(place int) int { return min(t.span(place), t.size-place) }

// bcastAmong gives each member each byte exactly once. In a tree the root sends the buffer
// log2 size times. After a scatter and a ring, nobody has sent it more than twice.
func (t *tuning) bcastAmong(members *team, buf []byte) error {
	block := (len(buf) + members.size - 1) / members.size
	if members.size <= 4 || block < t.ringMin {
		return members.descend(func(int) []byte { return buf })
	}
	err := members.descend(func(place int) []byte { return coll.Piece(buf, place*block, members.subtree(place)*block) })
	if err != nil {
		return err
	}
	return members.ring(buf, block)
}

// descend passes data down the tree. Part returns what a place gets.
func (t *team) descend(part func(place int) []byte) error {
	if t.place != 0 {
		if err := t.g.Recv(t.rank(t.place-t.span(t.place)), part(t.place)); err != nil {
			return err
		}
	}
	for span := t.span(t.place) / 2; span > 0; span /= 2 {
		if child := t.place + span; child < t.size {
			if err := t.g.Send(t.rank(child), part(child)); err != nil {
				return err
			}
		}
	}
	return nil
}

// ring completes buf, of which each place has the blocks of its subtree. In each step it
// passes on the block that came in the step before. Those of its subtree would come last.
func (t *team) ring(buf []byte, block int) error {
	next, previous := (t.place+1)%t.size, (t.place+t.size-1)%t.size
	missing := func(place, step int) []byte {
		if step >= t.size-t.subtree(place) {
			return nil
		}
		return coll.Piece(buf, (place+t.size-1-step)%t.size*block, block)
	}
	for step := range t.size - 1 {
		if err := t.g.Exchange(t.rank(next), missing(next, step), t.rank(previous), missing(t.place, step)); err != nil {
			return err
		}
	}
	return nil
}
