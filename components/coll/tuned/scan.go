package tuned

import "github.com/gomca/gomca/framework/coll"

// scan doubles, in each round, the run of ranks that a rank's result covers. An exclusive
// scan is an inclusive one whose results then move up by one rank.
func (t *tuning) scan(inclusive bool) func(*coll.Group, *coll.Args) error {
	return func(g *coll.Group, a *coll.Args) error {
		step := a.Whole(t.segmentSize / 2)
		for at := 0; at < len(a.Send.Bytes); at += step {
			mine, recv := coll.Piece(a.Send.Bytes, at, step), coll.Piece(a.Recv.Bytes, at, step)
			scratch := g.Scratch(2 * len(mine))
			result, inbox := scratch[:len(mine)], scratch[len(mine):]
			copy(result, mine)
			for distance := 1; distance < g.Size(); distance *= 2 {
				if err := shift(g, distance, result, inbox); err != nil {
					return err
				}
				if g.Rank() >= distance {
					a.Combine(inbox, result)
					result, inbox = inbox, result
				}
			}
			if inclusive {
				copy(recv, result)
			} else if err := shift(g, 1, result, recv); err != nil {
				return err
			}
		}
		return nil
	}
}

// shift sends out to the rank a distance above, and fills in from the one as far below,
// where those exist.
func shift(g *coll.Group, distance int, out, in []byte) error {
	if g.Rank()+distance >= g.Size() {
		out = nil
	}
	if g.Rank() < distance {
		in = nil
	}
	return g.Exchange(g.Rank()+distance, out, g.Rank()-distance, in)
}
