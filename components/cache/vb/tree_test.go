package vb

import (
	"flag"
	"math"
	"reflect"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/gomca/gomca/framework/cache"
	"github.com/gomca/gomca/params"
)

// audit checks every invariant of the tree and returns its entries in order.
func audit(t require.TestingT, tr *tree) []cache.Entry {
	var entries []cache.Entry
	var walk func(at ref) (height int8, reach uint64)
	walk = func(at ref) (int8, uint64) {
		if at == none {
			return 0, 0
		}
		n := tr.nodes[at]
		leftHeight, leftReach := walk(n.left)
		entries = append(entries, n.entry)
		rightHeight, rightReach := walk(n.right)
		require.True(t, leftHeight-rightHeight <= 1 && rightHeight-leftHeight <= 1, "balance")
		require.Equal(t, 1+max(leftHeight, rightHeight), n.height, "height")
		require.Equal(t, max(n.entry.Range.End, leftReach, rightReach), n.reach, "reach")
		return n.height, n.reach
	}
	walk(tr.root)
	require.True(t, slices.IsSortedFunc(entries, compare), "order")
	require.Zero(t, tr.nodes[none], "the empty node")
	free := 0
	for at := tr.free; at != none; at = tr.nodes[at].left {
		free++
	}
	require.Len(t, tr.nodes, 1+len(entries)+free, "every node is in the tree or free")
	return entries
}

func TestTreeAgreesWithBruteForce(t *testing.T) {
	if seed := flag.Lookup("rapid.seed"); seed.Value.String() == "0" {
		require.NoError(t, seed.Value.Set("1"))
	}
	rapid.Check(t, func(t *rapid.T) {
		base := rapid.SampledFrom([]uint64{0, 1<<63 - 32, math.MaxUint64 - 64}).Draw(t, "base")
		ranges := rapid.Custom(func(t *rapid.T) cache.Range {
			start := rapid.Uint64Range(0, 63).Draw(t, "start")
			return cache.Range{Start: base + start, End: base + rapid.Uint64Range(start+1, 64).Draw(t, "end")}
		})
		entries := rapid.Custom(func(t *rapid.T) cache.Entry {
			return cache.Entry{Range: ranges.Draw(t, "range"), ID: rapid.Uint64Range(0, 2).Draw(t, "id")}
		})
		tr := newTree()
		var model []cache.Entry
		remove := func(t *rapid.T, e cache.Entry) {
			found, err := tr.Delete(e)
			require.NoError(t, err)
			i := slices.Index(model, e)
			require.Equal(t, i >= 0, found)
			if found {
				model = slices.Delete(model, i, i+1)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"insert": func(t *rapid.T) {
				for _, e := range rapid.SliceOfN(entries, 1, 8).Draw(t, "entries") {
					require.NoError(t, tr.Insert(e))
					model = append(model, e)
				}
				slices.SortFunc(model, compare)
			},
			"delete any": func(t *rapid.T) { remove(t, entries.Draw(t, "entry")) },
			"delete held": func(t *rapid.T) {
				if len(model) == 0 {
					t.Skip("empty")
				}
				remove(t, rapid.SampledFrom(model).Draw(t, "entry"))
			},
			"": func(t *rapid.T) {
				require.True(t, slices.Equal(model, audit(t, tr)), "contents")
				r := ranges.Draw(t, "query")
				var covering, overlapping []cache.Entry
				for _, e := range model {
					if e.Range.Covers(r) {
						covering = append(covering, e)
					}
					if e.Range.Overlaps(r) {
						overlapping = append(overlapping, e)
					}
				}
				e, found, err := tr.Cover(r)
				require.NoError(t, err)
				require.Equal(t, len(covering) > 0, found)
				require.True(t, !found || slices.Contains(covering, e))
				got, err := tr.Overlaps(nil, r)
				require.NoError(t, err)
				require.Equal(t, overlapping, got)
			},
		})
	})
}

func TestStorageIsReusedAndGivenBack(t *testing.T) {
	const n = 4 * keptNodes
	entry := func(i uint64) cache.Entry { return cache.Entry{Range: cache.Range{Start: i, End: i + 1}} }
	tr := newTree()
	for i := range uint64(3 * n) {
		if i >= n {
			found, err := tr.Delete(entry(i - n))
			require.NoError(t, err)
			require.True(t, found)
		}
		require.NoError(t, tr.Insert(entry(i)))
	}
	require.Len(t, tr.nodes, n+1)
	for _, e := range audit(t, tr) {
		_, err := tr.Delete(e)
		require.NoError(t, err)
	}
	require.Equal(t, newTree(), tr)
}

func TestNodeIsCompact(t *testing.T) {
	require.LessOrEqual(t, reflect.TypeFor[node]().Size(), uintptr(48))
}

func TestLookupsAllocateNothing(t *testing.T) {
	set, err := params.Load(params.Isolated())
	require.NoError(t, err)
	index, err := cache.Open(set, "vb")
	require.NoError(t, err)
	for i := range uint64(100) {
		require.NoError(t, index.Insert(cache.Entry{Range: cache.Range{Start: i, End: i + 10}}))
	}
	r, found := cache.Range{Start: 50, End: 52}, false
	buf := make([]cache.Entry, 0, 100)
	require.Zero(t, testing.AllocsPerRun(100, func() {
		_, found, _ = index.Cover(r)
		buf, _ = index.Overlaps(buf[:0], r)
	}))
	require.True(t, found)
	require.Len(t, buf, 11)
	require.NoError(t, index.Close())
}
