package link

import "sync/atomic"

// maxWords bounds the state words that each end of a link uses.
const maxWords = 1<<16 - 1

// A StateWord is a word of shared memory in which the two ends of a link settle a
// race without a round trip. It belongs to one transfer or lease at a time:
//
//	| id, 56 bits | flags, 8 bits |
//
// The side that took it may reuse it as soon as it has finished. A peer that comes
// late then finds another id, and can set nothing. It is valid until the link's
// handlers hear Disconnecting.
type StateWord struct {
	word   *atomic.Uint64
	ID     uint64
	Number int // from 1; 0 if there is no word
}

// Set adds flags in one atomic step, and reports whether it has. It fails if the word has one of the
// flags in unless, or has been reused for another id. So when each end sets a flag unless the other's is
// there, exactly one succeeds.
func (w StateWord) Set(flags, unless uint64) bool {
	// Two honest ends change a word only a few times, so the bound is for a corrupt peer.
	for range 64 {
		old := w.word.Load()
		if old>>8 != w.ID || old&unless != 0 {
			return false
		}
		if swapped := w.word.CompareAndSwap(old, old|flags); swapped {
			return true
		}
	}
	return false
}

// Has reports whether there is a word, and it has the id and one of the flags.
func (w StateWord) Has(flags uint64) bool {
	if w.word == nil {
		return false
	}
	now := w.word.Load()
	return now>>8 == w.ID && now&flags != 0
}

// Raise adds flags to a word that cannot have been reused, and returns the old ones.
func (w StateWord) Raise(flags uint64) (old uint64) { return w.word.Or(flags) }

// Add adds to a word that cannot have been reused, and returns the sum.
func (w StateWord) Add(delta uint64) uint64 { return w.word.Add(delta) }

// A wordTable is the words that a [transport.Latcher] shares. Each end hands out its own, and names
// them to the other by number.
type wordTable struct {
	ours, theirs []atomic.Uint64
	used         int   // how many of ours have ever been taken
	free         []int // the numbers of those that came back
}

// TakeWord returns one of our words with no flags, or the zero StateWord if none is left.
func (l *Link) TakeWord(id uint64) StateWord {
	t := &l.words
	var number int
	switch n := len(t.free); {
	case n > 0:
		number, t.free = t.free[n-1], t.free[:n-1]
	case t.used < min(len(t.ours), maxWords):
		t.used++
		number = t.used
	default:
		return StateWord{}
	}
	t.ours[number-1].Store(id << 8)
	return StateWord{&t.ours[number-1], id, number}
}

// ReturnWord takes back a word from TakeWord, unless that is zero, and zeroes it.
func (l *Link) ReturnWord(w *StateWord) {
	if w.Number != 0 {
		l.words.free = append(l.words.free, w.Number)
	}
	*w = StateWord{}
}

// PeerWord returns the word that the peer names, or false if it has no such word. The number 0 is valid,
// and gives the zero StateWord.
func (l *Link) PeerWord(number int, id uint64) (StateWord, bool) {
	if number == 0 || number > min(len(l.words.theirs), maxWords) {
		return StateWord{}, number == 0
	}
	return StateWord{&l.words.theirs[number-1], id, number}, true
}
