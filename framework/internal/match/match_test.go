package match

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

type item struct {
	node    Node[item]
	entry   Entry[item]
	pattern Pattern
	order   uint64
}

// A model is a table as a sorted slice, with the items that have left it.
type model struct {
	*rand.Rand
	in, out []*item
	clock   uint64
}

func (m *model) pattern(wild bool) Pattern {
	if wild {
		return NewPattern(m.IntN(4)-1, m.IntN(4)-1)
	}
	return NewPattern(m.IntN(3), m.IntN(3))
}

// add makes a new item, or puts one back in its old place.
func (m *model) add(wild bool) *item {
	m.clock++
	it := &item{pattern: m.pattern(wild), order: m.clock}
	if len(m.out) > 0 && m.IntN(8) == 0 {
		it, m.out = m.out[len(m.out)-1], m.out[:len(m.out)-1]
	}
	m.in = append(m.in, it)
	slices.SortFunc(m.in, func(a, b *item) int { return cmp.Compare(a.order, b.order) })
	return it
}

func (m *model) first(matches func(*item) bool) *item {
	if i := slices.IndexFunc(m.in, matches); i >= 0 {
		return m.in[i]
	}
	return nil
}

func (m *model) remove(it *item) *item {
	if i := slices.Index(m.in, it); i >= 0 {
		m.in, m.out = slices.Delete(m.in, i, i+1), append(m.out, it)
	}
	return it
}

func matches(p, message Pattern) bool {
	return (p.Source() == Any || p.Source() == message.Source()) && (p.Tag() == Any || p.Tag() == message.Tag())
}

func TestReceivesAgreeWithAScan(t *testing.T) {
	for seed := range uint64(200) {
		m, table := model{Rand: rand.New(rand.NewPCG(seed, 0))}, Receives[item]{}
		for range 200 {
			message := m.pattern(false)
			want := m.first(func(it *item) bool { return matches(it.pattern, message) })
			switch op := m.IntN(20); {
			case op < 9:
				it := m.add(seed%2 == 0)
				table.Add(&it.node, it, it.pattern, it.order)
			case op < 16:
				require.Same(t, m.remove(want), table.Take(message))
			case op == 16:
				require.Same(t, want, table.Match(message))
			case op == 17 && len(m.in) > 0:
				table.Remove(&m.remove(m.in[m.IntN(len(m.in))]).node)
			case op == 18 && table.First() != nil:
				require.Same(t, m.remove(m.in[0]), table.First())
				table.RemoveFirst()
			case op == 19:
				tagged := m.first(func(it *item) bool { return it.pattern.Tag() != Any && matches(it.pattern, message) })
				require.Same(t, tagged, table.MatchTagged(message))
			}
			require.Equal(t, len(m.in) == 0, table.Empty())
		}
		require.True(t, slices.Equal(m.in, table.Items()))
	}
}

func TestMessagesAgreeWithAScan(t *testing.T) {
	for seed := range uint64(200) {
		m, table := model{Rand: rand.New(rand.NewPCG(seed, 0))}, Messages[item]{}
		for range 200 {
			switch op := m.IntN(20); {
			case op < 9:
				it := m.add(false)
				table.Add(&it.entry, it, it.pattern, it.order)
			case op < 18:
				p := m.pattern(true)
				want := m.first(func(it *item) bool { return matches(p, it.pattern) })
				if require.Same(t, want, table.Match(p)); want != nil && op < 16 {
					table.Remove(&m.remove(want).entry)
					require.False(t, want.entry.Filed())
				}
			case op == 18 && len(m.in) > 0:
				table.Remove(&m.remove(m.in[m.IntN(len(m.in))]).entry)
			case table.First() != nil:
				require.Same(t, m.remove(m.in[0]), table.First())
				table.RemoveFirst()
			}
			require.Equal(t, len(m.in) == 0, table.Empty())
		}
		require.True(t, slices.Equal(m.in, table.Items()))
	}
}

func TestIndexShrinksAfterAPeak(t *testing.T) {
	var x Index[item]
	items := make([]item, 50000)
	for i := range items {
		x.Insert(&items[i].node, &items[i], uint64(i)<<32, 0)
	}
	for i := range items {
		require.Same(t, &items[i], x.First(uint64(i)<<32))
		x.Remove(&items[i].node)
	}
	require.LessOrEqual(t, len(x.buckets), 16*minBuckets)
}
