package coll

import "math/bits"

// A Cube lays the ranks, in order, on the corners of a hypercube. The number of corners
// is a power of two, so each of the first few corners has two ranks. There the lower one is
// the extra rank: it hands its part to the next rank, which acts for both.
//
// Seven ranks lie on four corners as (0 1) (2 3) (4 5) 6. A reduction that combines the
// ranks of each corner, and then the corners bit by bit from the lowest, groups its
// operands as ((0 1) (2 3)) ((4 5) 6). The built-in components all do that, so their
// results have the same bits.
type Cube struct {
	Corners int
	// Corner is this rank's.
	Corner int
	// Extra says that this rank is an extra rank, and HasExtra that the one before it is.
	Extra, HasExtra bool

	extras int
}

func newCube(rank, size int) Cube {
	c := Cube{Corners: 1 << (bits.Len(uint(size)) - 1)}
	c.extras = size - c.Corners
	c.Corner = c.CornerOf(rank)
	c.Extra, c.HasExtra = c.Corner < c.extras && rank%2 == 0, c.Corner < c.extras && rank%2 == 1
	return c
}

// CornerOf returns the corner on which a rank lies.
func (c *Cube) CornerOf(rank int) int { return max(rank/2, rank-c.extras) }

// FirstRank returns the lowest rank of a corner. For Corners, it returns the number of ranks.
func (c *Cube) FirstRank(corner int) int { return corner + min(corner, c.extras) }

// Across returns the rank that acts for the corner which differs from ours in a bit.
func (c *Cube) Across(bit int) int { return c.FirstRank(c.Corner^bit+1) - 1 }
