// Package match pairs receives with messages in constant time, however many wait.
//
// A message has a source and a tag. A receive has a pattern: a source and a tag,
// either of which may be [Any]. So there are four kinds of pattern, and a message
// matches exactly one pattern of each kind.
//
// [Receives] files each receive under its pattern, and an arriving message looks
// under its four. [Messages] files each message under its four patterns, and a new
// receive looks under its own. Both skip the kinds of pattern that are not in use,
// so a program without wildcards pays for one lookup.
//
// The caller numbers receives and messages, and the lowest number wins a match. An
// item that is put back with its old number regains its place.
//
// Nothing here locks: the caller guards each table.
package match

import "math/bits"

// Any is the wildcard for a source or a tag.
const Any = -1

// A Pattern is a source and a tag, each below 2^31 or [Any].
type Pattern uint64

// NewPattern returns the pattern of a source and a tag.
func NewPattern(source, tag int) Pattern { return Pattern(uint32(source))<<32 | Pattern(uint32(tag)) }

// Source returns the source, or Any.
func (p Pattern) Source() int { return int(int32(p >> 32)) }

// Tag returns the tag, or Any.
func (p Pattern) Tag() int { return int(int32(p)) }

// Matches reports whether the pattern matches a message's source and tag.
func (p Pattern) Matches(message Pattern) bool { return message|wildcards[p.kind()] == p }

// wildcards has, for each kind of pattern, the bits that turn a message's source
// and tag into the pattern of that kind which matches it.
var wildcards = [kinds]Pattern{0, 1<<32 - 1, 1<<64 - 1<<32, 1<<64 - 1}

const (
	kinds     = 4
	anySource = 2
	anyBoth   = 3
)

// kind has bit 1 set for any source, and bit 0 for any tag.
func (p Pattern) kind() int { return int(p>>62&2 | p>>31&1) }

// Receives holds receives that wait for messages. The zero value is empty.
type Receives[T any] struct {
	index Index[T]
	count [kinds]int
	used  uint // a bit for each kind whose count is not 0
}

// Empty reports whether there is no receive.
func (r *Receives[T]) Empty() bool { return r.used == 0 }

// Add files a receive.
func (r *Receives[T]) Add(n *Node[T], item *T, p Pattern, order uint64) {
	kind := p.kind()
	r.count[kind]++
	r.used |= 1 << kind
	r.index.Insert(n, item, uint64(p), order)
}

// Remove takes out a receive that was added.
func (r *Receives[T]) Remove(n *Node[T]) {
	r.uncount(n)
	r.index.Remove(n)
}

func (r *Receives[T]) uncount(n *Node[T]) {
	kind := Pattern(n.key).kind()
	if r.count[kind]--; r.count[kind] == 0 {
		r.used &^= 1 << kind
	}
}

// Match returns the oldest receive that a message's source and tag match, or nil.
func (r *Receives[T]) Match(message Pattern) *T { return itemAt(r.oldest(message, r.used)) }

// MatchTagged is Match among the receives that name a tag.
func (r *Receives[T]) MatchTagged(message Pattern) *T {
	return itemAt(r.oldest(message, r.used&(1|1<<anySource)))
}

// Take is Match and Remove.
func (r *Receives[T]) Take(message Pattern) *T {
	var slot **Node[T]
	if r.used&(r.used-1) != 0 {
		slot = r.oldest(message, r.used)
	} else if r.used != 0 {
		slot = r.index.slot(uint64(message | wildcards[bits.TrailingZeros(r.used)%kinds]))
	}
	if slot == nil || *slot == nil {
		return nil
	}
	n := *slot
	r.uncount(n)
	r.index.unlink(slot, n)
	return n.item
}

// oldest returns the slot of the oldest matching receive among some kinds, or nil.
func (r *Receives[T]) oldest(message Pattern, among uint) (oldest **Node[T]) {
	for ; among != 0; among &= among - 1 {
		slot := r.index.slot(uint64(message | wildcards[bits.TrailingZeros(among)%kinds]))
		if *slot != nil && (oldest == nil || (*slot).order < (*oldest).order) {
			oldest = slot
		}
	}
	return oldest
}

func itemAt[T any](slot **Node[T]) *T {
	if slot == nil {
		return nil
	}
	return (*slot).item
}

// Has reports whether a receive has exactly this pattern.
func (r *Receives[T]) Has(p Pattern) bool { return r.index.first(uint64(p)) != nil }

// HasAnySource reports whether a receive is for any source.
func (r *Receives[T]) HasAnySource() bool { return r.used>>anySource != 0 }

// Items returns a snapshot of the receives, oldest first.
func (r *Receives[T]) Items() []*T { return r.index.Items() }

// An Entry is the field by which a message sits in [Messages].
type Entry[T any] struct {
	envelope Pattern // the message's own source and tag
	item     *T
	nodes    [kinds]Node[Entry[T]]
}

// Filed reports whether the message is in a table.
func (e *Entry[T]) Filed() bool { return e.nodes[anyBoth].Indexed() }

// Messages holds messages that wait for receives. The zero value is empty.
type Messages[T any] struct {
	// Every message is filed under the pattern that matches all. It is filed under
	// the other kinds from the first time that one of that kind is looked up.
	index [kinds]Index[Entry[T]]
	asked [anyBoth]bool
}

// Empty reports whether there is no message.
func (m *Messages[T]) Empty() bool { return m.index[anyBoth].Empty() }

// Add files a message by its source and tag.
func (m *Messages[T]) Add(e *Entry[T], item *T, envelope Pattern, order uint64) {
	e.envelope, e.item = envelope, item
	m.file(e, anyBoth, order)
	for kind, asked := range m.asked {
		if asked {
			m.file(e, kind, order)
		}
	}
}

func (m *Messages[T]) file(e *Entry[T], kind int, order uint64) {
	m.index[kind].Insert(&e.nodes[kind], e, uint64(e.envelope|wildcards[kind]), order)
}

// Remove takes out a message that was added.
func (m *Messages[T]) Remove(e *Entry[T]) {
	for kind := range kinds {
		if e.nodes[kind].Indexed() {
			m.index[kind].Remove(&e.nodes[kind])
		}
	}
}

// Match returns the oldest message that a pattern matches, or nil.
func (m *Messages[T]) Match(p Pattern) *T {
	kind := p.kind()
	if kind != anyBoth && !m.asked[kind] {
		m.asked[kind] = true
		for _, e := range m.index[anyBoth].Items() {
			m.file(e, kind, e.nodes[anyBoth].order)
		}
	}
	if e := m.index[kind].First(uint64(p)); e != nil {
		return e.item
	}
	return nil
}

// Items returns a snapshot of the messages, oldest first.
func (m *Messages[T]) Items() []*T {
	var items []*T
	for _, e := range m.index[anyBoth].Items() {
		items = append(items, e.item)
	}
	return items
}
