package engine

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func accepts(r *request, source, tag int) bool {
	if tag >= internalTag {
		return r.peer != nil && r.peer.rank == source && r.tag == tag
	}
	return (r.peer == nil || r.peer.rank == source) && (r.tag == Any || r.tag == tag)
}

// The model is two slices that are searched from the front.
func TestMatcherAgreesWithALinearSearch(t *testing.T) {
	for seed, tags := range []int{1, 3, 20, 400, 5000} {
		rng := rand.New(rand.NewPCG(uint64(seed), 0))
		e := &Engine{peers: make([]peer, 4)}
		m := &e.matches
		m.init()
		for rank := range e.peers {
			e.peers[rank].rank = rank
			e.know(&e.peers[rank])
		}
		var receives []*request
		var messages []*message
		for step := range 10_000 {
			source, tag := rng.IntN(len(e.peers)), rng.IntN(tags)
			if rng.IntN(10) == 0 {
				tag += internalTag
			}
			switch op := rng.IntN(9); {
			case op < 4:
				got := m.firstPosted(source, tag)
				if i := slices.IndexFunc(receives, func(r *request) bool { return accepts(r, source, tag) }); i >= 0 {
					require.Same(t, receives[i], got, "step %d", step)
					m.unpost(got)
					receives = slices.Delete(receives, i, i+1)
					break
				}
				require.Nil(t, got, "step %d", step)
				msg := e.spare.message(0)
				msg.peer, msg.tag = &e.peers[source], tag
				m.keep(msg)
				messages = append(messages, msg)
			case op < 8:
				if tag < internalTag {
					source, tag = []int{source, source, Any}[rng.IntN(3)], []int{tag, tag, tag, Any}[rng.IntN(4)]
				}
				r := newRequest()
				r.peer, r.tag = e.source(source), tag
				got := e.firstUnexpected(r)
				if i := slices.IndexFunc(messages, func(msg *message) bool { return accepts(r, msg.peer.rank, msg.tag) }); i >= 0 {
					require.Same(t, messages[i], got, "step %d", step)
					m.remove(got)
					messages = slices.Delete(messages, i, i+1)
					break
				}
				require.Nil(t, got, "step %d", step)
				m.post(r, source)
				receives = append(receives, r)
			case len(receives) > 0:
				i := rng.IntN(len(receives))
				m.unpost(receives[i])
				receives = slices.Delete(receives, i, i+1)
			}
		}
		require.Len(t, m.appendPosted(nil), len(receives))
		for _, r := range receives {
			m.unpost(r)
		}
		for _, msg := range messages {
			m.remove(msg)
		}
		require.Equal(t, []int{0, 0, 0, 0, 1}, []int{m.receives, m.unexpecteds, m.anySource, m.anyTag, m.queues}, "only the idle queue stays")
	}
}
