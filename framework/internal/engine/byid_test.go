package engine

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestByIDAgreesWithAMap(t *testing.T) {
	const ids = 4
	rng := rand.New(rand.NewPCG(1, 2))
	var table byID
	model := map[uint64]*request{}
	for range 1000 {
		if id := rng.Uint64N(ids + 1); id != 0 && model[id] == nil && rng.IntN(2) == 0 {
			model[id] = &request{id: id}
			table.add(model[id])
		} else {
			delete(model, id)
			table.remove(id)
		}
		for id := range uint64(ids + 1) {
			require.Same(t, model[id], table.get(id))
		}
		require.Equal(t, len(model), table.len())
		require.ElementsMatch(t, slices.Collect(maps.Values(model)), table.appendTo(nil))
	}
}
