package mlock

import (
	"flag"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestGapsAgreeWithCountingEachAddress(t *testing.T) {
	if seed := flag.Lookup("rapid.seed"); seed.Value.String() == "0" {
		require.NoError(t, seed.Value.Set("1"))
	}
	const size = 24
	spans := rapid.Custom(func(t *rapid.T) span {
		start := rapid.IntRange(0, size-1).Draw(t, "start")
		return span{uintptr(start), uintptr(rapid.IntRange(start+1, size).Draw(t, "end"))}
	})
	rapid.Check(t, func(t *rapid.T) {
		var c counts
		var live []span
		t.Repeat(map[string]func(*rapid.T){
			"add": func(t *rapid.T) {
				s := spans.Draw(t, "span")
				c.add(s)
				live = append(live, s)
			},
			"remove": func(t *rapid.T) {
				if len(live) == 0 {
					t.Skip("nothing to remove")
				}
				i := rapid.IntRange(0, len(live)-1).Draw(t, "index")
				c.remove(live[i])
				live = slices.Delete(live, i, i+1)
			},
			"": func(t *rapid.T) {
				query := spans.Draw(t, "query")
				var want []span
				for a := query.start; a < query.end; a++ {
					switch {
					case slices.ContainsFunc(live, func(s span) bool { return s.start <= a && a < s.end }):
					case len(want) > 0 && want[len(want)-1].end == a:
						want[len(want)-1].end++
					default:
						want = append(want, span{a, a + 1})
					}
				}
				require.Equal(t, want, c.gaps(query))
				require.LessOrEqual(t, len(c.steps), 2*len(live))
			},
		})
	})
}
