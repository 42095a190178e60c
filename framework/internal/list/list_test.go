package list

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestListAgreesWithASlice(t *testing.T) {
	var l List[int]
	nodes, want, random := make([]Node[int], 8), []int{}, rand.New(rand.NewPCG(1, 1))
	for range 2000 {
		i := random.IntN(len(nodes))
		n := &nodes[i]
		n.Item = i
		require.Equal(t, slices.Contains(want, i), n.Remove())
		want = slices.DeleteFunc(want, func(item int) bool { return item == i })
		switch random.IntN(3) {
		case 0:
			l.PushBack(n)
			want = append(want, i)
		case 1:
			l.PushFront(n)
			want = slices.Insert(want, 0, i)
		}
		got := []int{}
		for n := l.Front(); n != nil; n = n.Next() {
			got = append(got, n.Item)
		}
		require.Equal(t, want, got)
	}
}
