package link

import "math/bits"

// A rankSet has a bit for each rank.
type rankSet []byte

func newRankSet(ranks int) rankSet { return make(rankSet, (ranks+7)/8) }

func (s rankSet) has(rank int) bool { return s[rank/8]&(1<<(rank%8)) != 0 }

func (s rankSet) add(rank int) { s[rank/8] |= 1 << (rank % 8) }

func (s rankSet) merge(other string) {
	for i := range min(len(s), len(other)) {
		s[i] |= other[i]
	}
}

func (s rankSet) count() (n int) {
	for _, b := range s {
		n += bits.OnesCount8(b)
	}
	return n
}
