package match

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

type item struct {
	entry   Entry[item]
	pattern Pattern
}

// A model is a table as a slice, oldest first, which every search scans.
type model struct {
	*rand.Rand
	values  int // how many sources there are, and how many tags
	in, out []*item
}

// eachModel calls step many times for each seed. The tables grow for the first half of the steps,
// in which adding is likelier, and shrink in the second. A few are large enough to resize an index.
func eachModel(t *testing.T, start func(m *model) (add, step func())) {
	for seed := range uint64(100) {
		m, steps := &model{Rand: rand.New(rand.NewPCG(seed, 0)), values: 1 + int(seed%4)}, 300
		if seed%50 == 0 {
			m.values, steps = 40, 5000
		}
		add, step := start(m)
		for i := range steps {
			if m.IntN(10) < 6 && i < steps/2 || m.IntN(10) == 0 {
				add()
			} else {
				step()
			}
			if t.Failed() {
				t.Fatalf("at step %d of seed %d", i, seed)
			}
		}
	}
}

func (m *model) envelope() Pattern { return NewPattern(m.IntN(m.values), m.IntN(m.values)) }

func (m *model) pattern() Pattern { return NewPattern(m.IntN(m.values+1)-1, m.IntN(m.values+1)-1) }

// add appends a new item, or one that has been in the table before.
func (m *model) add(p Pattern) *item {
	it := new(item)
	if len(m.out) > 0 && m.IntN(2) == 0 {
		it, m.out = m.out[0], m.out[1:]
	}
	it.pattern, m.in = p, append(m.in, it)
	return it
}

func (m *model) remove(it *item) *Entry[item] {
	i := slices.Index(m.in, it)
	m.in, m.out = slices.Delete(m.in, i, i+1), append(m.out, it)
	return &it.entry
}

func (m *model) pick() *item { return m.in[m.IntN(len(m.in))] }

func first(items []*item, wanted func(Pattern) bool) *item {
	for _, it := range items {
		if wanted(it.pattern) {
			return it
		}
	}
	return nil
}

func (m *model) exactly(p Pattern) *item {
	return first(m.in, func(other Pattern) bool { return other == p })
}

func (m *model) next(it *item) *item {
	return first(m.in[slices.Index(m.in, it)+1:], func(other Pattern) bool { return other == it.pattern })
}

// same compares by identity, and lets eachModel name the seed.
func same(t *testing.T, what string, want, got *item) {
	t.Helper()
	if want != got {
		t.Errorf("%s returned %p, and a scan %p", what, got, want)
	}
}

func (m *model) compare(t *testing.T, table *table[item]) {
	t.Helper()
	if !slices.Equal(m.in, table.Items()) || table.Empty() != (len(m.in) == 0) {
		t.Errorf("the table does not hold the model's %d items in order", len(m.in))
	}
	if slices.ContainsFunc(m.in, func(it *item) bool { return !it.entry.Filed() || it.entry.Pattern() != it.pattern }) ||
		slices.ContainsFunc(m.out, func(it *item) bool { return it.entry.Filed() }) {
		t.Error("an entry misreports its state")
	}
}

func scanMatches(p, envelope Pattern) bool {
	return (p.Source() == Any || p.Source() == envelope.Source()) && (p.Tag() == Any || p.Tag() == envelope.Tag())
}

func TestPatternsAtTheirBounds(t *testing.T) {
	values := []int{Any, 0, 1, 1 << 30, 1<<31 - 1}
	for _, source := range values {
		for _, tag := range values {
			p := NewPattern(source, tag)
			require.Equal(t, []int{source, tag}, []int{p.Source(), p.Tag()})
			for _, from := range values[1:] {
				for _, with := range values[1:] {
					envelope := NewPattern(from, with)
					require.Equal(t, scanMatches(p, envelope), p.matches(envelope), "%x and %x", p, envelope)
				}
			}
		}
	}
}

func TestReceivesAgreeWithAScan(t *testing.T) {
	eachModel(t, func(m *model) (add, step func()) {
		var r Receives[item]
		exact := m.IntN(2) == 0 // these calls file every receive, so half of the runs do without them
		add = func() {
			it := m.add(m.pattern())
			r.Add(&it.entry, it, it.pattern)
		}
		return add, func() {
			envelope := m.envelope()
			switch op := m.IntN(20); {
			case op < 12:
				want := first(m.in, func(p Pattern) bool { return scanMatches(p, envelope) })
				same(t, "Match", want, r.Match(envelope))
				if want != nil && op < 9 {
					r.Remove(m.remove(want))
				}
			case op < 16 && len(m.in) > 0:
				r.Remove(m.remove(m.pick()))
			case op == 16 && exact:
				p := m.pattern()
				same(t, "First", m.exactly(p), r.First(p))
			case op == 17 && exact:
				source, tag, got := envelope.Source(), envelope.Tag(), r.Firsts(envelope)
				for kind, p := range []Pattern{envelope, NewPattern(source, Any), NewPattern(Any, tag), NewPattern(Any, Any)} {
					same(t, "Firsts", m.exactly(p), got[kind])
				}
			case op == 18 && exact && len(m.in) > 0:
				it := m.pick()
				same(t, "Next", m.next(it), r.Next(&it.entry))
			default:
				m.compare(t, &r.table)
			}
		}
	})
}

func TestMessagesAgreeWithAScan(t *testing.T) {
	eachModel(t, func(m *model) (add, step func()) {
		var messages Messages[item]
		add = func() {
			it := m.add(m.envelope())
			messages.Add(&it.entry, it, it.pattern)
		}
		return add, func() {
			switch op := m.IntN(20); {
			case op < 14:
				p := m.pattern()
				want := first(m.in, func(envelope Pattern) bool { return scanMatches(p, envelope) })
				same(t, "Match", want, messages.Match(p))
				if want != nil && op < 10 {
					messages.Remove(m.remove(want))
				}
			case op < 18 && len(m.in) > 0:
				messages.Remove(m.remove(m.pick()))
			case op == 18 && len(m.in) > 0:
				it := m.pick()
				same(t, "Next", m.next(it), messages.Next(&it.entry))
			default:
				m.compare(t, &messages.table)
			}
		}
	})
}

func TestMatchingInOrderBuildsNoIndex(t *testing.T) {
	var messages Messages[item]
	var receives Receives[item]
	items := make([][2]item, 100)
	require.Zero(t, testing.AllocsPerRun(1, func() {
		for tag := range items {
			message, receive := &items[tag][0], &items[tag][1]
			messages.Add(&message.entry, message, NewPattern(1, tag))
			receives.Add(&receive.entry, receive, NewPattern(Any, tag))
		}
		for tag := range items {
			messages.Remove(&messages.Match(NewPattern(1, tag)).entry)
			receives.Remove(&receives.Match(NewPattern(1, tag)).entry)
		}
	}))
	require.Zero(t, messages.indices)
	require.Zero(t, receives.index)
}

func TestAnIndexSpreadsItsKeysAndShrinksAfterAPeak(t *testing.T) {
	for name, envelope := range map[string]func(int) Pattern{
		"tags":        func(i int) Pattern { return NewPattern(0, i) },
		"sparse tags": func(i int) Pattern { return NewPattern(0, i<<16) },
		"sources":     func(i int) Pattern { return NewPattern(i, 0) },
		"both":        func(i int) Pattern { return NewPattern(i, i) },
	} {
		var messages Messages[item]
		items, x := make([]item, 20000), &messages.indices[0]
		for i := range items {
			messages.Add(&items[i].entry, &items[i], envelope(i))
		}
		require.Nil(t, messages.Match(NewPattern(1, 2)))
		require.Equal(t, len(items), x.keys, "a search files what it passes over")
		longest := 0
		for _, e := range x.buckets {
			for n := 1; e != nil; n, e = n+1, e.links[0].chain {
				longest = max(longest, n)
			}
		}
		require.LessOrEqual(t, longest, 16, "the longest chain of %s", name)
		for i := range slices.Backward(items) {
			same(t, "Match", &items[i], messages.Match(envelope(i)))
			messages.Remove(&items[i].entry)
		}
		require.LessOrEqual(t, len(x.buckets), 4*minBuckets, name)
	}
}
