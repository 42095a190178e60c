package engine

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSpanTreeAgreesWithALinearSearch(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	randomSpan := func() span {
		start := uintptr(rng.IntN(300))
		return span{start, start + uintptr(rng.IntN(1<<rng.IntN(8)))}
	}
	byID := func(a, b *Window) int { return int(a.key.window) - int(b.key.window) }
	var tree spanTree
	var live []*Window
	for id := range uint64(5000) {
		if i := rng.IntN(200); i < len(live) {
			tree.remove(live[i])
			live = slices.Delete(live, i, i+1)
		} else {
			live = append(live, &Window{key: key{window: id}})
			tree.insert(live[len(live)-1], randomSpan())
		}
		s := randomSpan()
		want := slices.DeleteFunc(slices.Clone(live), func(w *Window) bool { return !w.node.overlaps(s) })
		got := tree.overlapping(s)
		slices.SortFunc(got, byID)
		require.True(t, slices.Equal(want, got), "step %d: %d windows over %v, not %d", id, len(got), s, len(want))
	}
}

func depthOf(w *Window) int {
	if w == nil {
		return 0
	}
	return 1 + max(depthOf(w.node.left), depthOf(w.node.right))
}

func TestSpanTreeStaysShallow(t *testing.T) {
	for _, stride := range []uintptr{0, 64} { // one buffer exposed again and again, or one after another
		var tree spanTree
		for id := range uintptr(20_000) {
			tree.insert(&Window{key: key{window: uint64(id)}}, span{id * stride, id*stride + 64})
		}
		require.Less(t, depthOf(tree.root), 100)
	}
}
