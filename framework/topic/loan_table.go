package topic

// A loanTable records which loans are open. Each call takes constant time, however many are.
type loanTable struct {
	generations []uint64 // by slot: how many loans have ended there
	free        []int    // the slots that have no open loan
}

// A loanID names one loan for good, so a copy of a Loan that has ended cannot end a later one in its slot.
type loanID struct {
	slot       int
	generation uint64
}

func (t *loanTable) count() int { return len(t.generations) - len(t.free) }

func (t *loanTable) add() loanID {
	if len(t.free) == 0 {
		t.free, t.generations = append(t.free, len(t.generations)), append(t.generations, 0)
	}
	slot := t.free[len(t.free)-1]
	t.free = t.free[:len(t.free)-1]
	return loanID{slot, t.generations[slot]}
}

// remove ends a loan, and reports whether it was open.
func (t *loanTable) remove(id loanID) (wasOpen bool) {
	if t.generations[id.slot] != id.generation {
		return false
	}
	t.generations[id.slot]++
	t.free = append(t.free, id.slot)
	return true
}
