package topic

import (
	"slices"
	"testing"
)

// FuzzArena takes, shrinks and frees extents of mixed sizes. No two may overlap, the limit must hold, and
// once all are free the longest message must fit.
func FuzzArena(f *testing.F) {
	f.Add([]byte{0, 3, 0, 12, 0, 19, 1, 0, 0, 18, 2, 1, 0, 7, 0, 7, 1, 2, 0, 20, 0, 17, 0, 17, 1, 1, 0, 0})
	f.Fuzz(func(t *testing.T, steps []byte) {
		const limit = 1 << 20
		a := newArena(limit, new(header), func() {})
		defer a.close()
		allocate := func(length int) (extent, bool) {
			e, ok := a.take(length)
			if ok {
				return e, true
			}
			e, ok, err := a.grow(length)
			if err != nil {
				t.Fatal(err)
			}
			return e, ok
		}
		var live []extent
		for ; len(steps) >= 2; steps = steps[2:] {
			switch op, n := steps[0]%3, int(steps[1]); {
			case op == 0:
				e, ok := allocate(max(0, 1<<(n%21)-n/21))
				if !ok {
					continue
				}
				for _, other := range live {
					if e.segment == other.segment && e.offset < other.offset+other.length && other.offset < e.offset+e.length {
						t.Fatalf("%v overlaps %v", e, other)
					}
				}
				if e.offset%alignment != 0 || a.total > limit+minLogSize || len(a.bytes(e)) != int(e.length) {
					t.Fatalf("took %v with %d bytes open", e, a.total)
				}
				live = append(live, e)
			case len(live) == 0:
			case op == 1:
				n %= len(live)
				a.free(live[n])
				live = slices.Delete(live, n, n+1)
			default:
				n %= len(live)
				live[n] = a.shrink(live[n], int(live[n].length)/3)
			}
		}
		for _, e := range live {
			a.free(e)
		}
		for _, s := range a.open {
			if !slices.Equal(s.free, []span{{0, len(s.data)}}) {
				t.Fatalf("an empty segment of %d bytes has the free spans %v", len(s.data), s.free)
			}
		}
		if _, ok := allocate(limit); !ok {
			t.Fatal("the longest message does not fit an empty arena")
		}
	})
}
