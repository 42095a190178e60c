package launch

import (
	"os"
	"slices"
)

// lossesVar tells the ranks where the table of losses is. Its value is a path, a
// space, and what that path must be a link to.
const lossesVar = "GOMCARUN_LOSSES"

// losses is a table in which package comm notes the peers that a rank has found
// gone: byte rank*size+peer becomes 1. The order of exits does not show which
// failure caused which, since a rank's sockets close before it has exited.
type losses struct {
	file *os.File // nil if there is no table
	size int
}

// of returns a function that reports whether a rank had found a peer gone.
func (l losses) of(rank int) func(peer int) bool {
	row := make([]byte, l.size)
	n, _ := l.file.ReadAt(row, int64(rank*l.size)) // what cannot be read was not noted
	return func(peer int) bool { return peer < n && row[peer] != 0 }
}

// cause follows the losses from one failure back through the others.
func (l losses) cause(failure *RankError, others []*RankError) *RankError {
	for range others {
		lost := l.of(failure.Rank)
		i := slices.IndexFunc(others, func(other *RankError) bool { return lost(other.Rank) })
		if i < 0 {
			break
		}
		failure = others[i]
	}
	return failure
}

func (l losses) close() { _ = l.file.Close() }
