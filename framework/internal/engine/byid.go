package engine

import (
	"maps"
	"slices"
)

// A byID holds requests under their ids, which are never 0. There is seldom more
// than one, and that one costs no hashing.
type byID struct {
	firstID uint64
	first   *request
	rest    map[uint64]*request
}

// get returns nil if there is no such request.
func (t *byID) get(id uint64) *request {
	switch {
	case id == t.firstID:
		return t.first
	case len(t.rest) == 0:
		return nil
	}
	return t.rest[id]
}

// add takes a request whose id is not there yet.
func (t *byID) add(r *request) {
	switch {
	case t.first == nil:
		t.firstID, t.first = r.id, r
	case t.rest == nil:
		t.rest = map[uint64]*request{r.id: r}
	default:
		t.rest[r.id] = r
	}
}

func (t *byID) remove(id uint64) {
	if id == t.firstID {
		t.firstID, t.first = 0, nil
	} else {
		delete(t.rest, id)
	}
}

func (t *byID) len() int {
	if t.first != nil {
		return 1 + len(t.rest)
	}
	return len(t.rest)
}

// appendTo adds the requests to a slice, in no order.
func (t *byID) appendTo(all []*request) []*request {
	if t.first != nil {
		all = append(all, t.first)
	}
	return slices.AppendSeq(all, maps.Values(t.rest))
}
