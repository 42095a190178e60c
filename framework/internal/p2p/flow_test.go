package p2p

import (
	"context"
	"runtime"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/internal/meshtest"
	"github.com/gomca/gomca/framework/internal/wire"
)

func TestCostCoversWhatAMessageTakes(t *testing.T) {
	require.LessOrEqual(t, int(unsafe.Sizeof(message{})), 192)
	require.LessOrEqual(t, 192+int(unsafe.Sizeof(buffer{})), messageOverhead)
	for size := range 1 << 13 {
		require.Equal(t, messageOverhead+cap(newBuffer(size).bytes), cost(size))
	}
}

// spendCredit sends empty messages until there is credit for just so many more.
func (s scene) spendCredit(left int) {
	for range meshtest.Credit/cost(0) - left {
		require.NoError(s.t, s.Send(s.t.Context(), 1, 0, nil))
		s.peer.Expect(wire.KindEager)
	}
}

// funded returns the offers whose bytes rank 0 sends unasked.
func (s scene) funded() (ids []uint64) {
	for _, h := range s.sent(wire.KindData) {
		if id, credit := wire.ParseData(h); credit != 0 {
			ids = append(ids, id)
		}
	}
	return ids
}

func TestSendsWithoutCreditAreOfferedInOrderAndFetchedOldestFirst(t *testing.T) {
	s := newScene(t)
	s.spendCredit(0)
	var sends []Request
	for tag := range 4 {
		sends = append(sends, s.Isend(t.Context(), 1, tag, []byte("x")))
		require.Equal(t, wire.Offer{Envelope: s.envelope(tag), ID: uint64(tag + 1), Size: 1, Kind: wire.Short}, s.expectOffer())
	}
	s.control(wire.Grant{ID: 2, To: 1}.Encode()) // a receive needs no credit
	require.NoError(t, s.outcome(sends[1]))
	s.control(wire.Signal(wire.KindCredit, uint64(2*cost(1))))
	require.Equal(t, []uint64{1, 3}, s.funded())
	require.NoError(t, s.outcome(sends[0]))
	require.NoError(t, s.outcome(sends[2]))
	s.requirePending(sends[3])
}

func TestOfferThatLeavesTheQueueForCreditLetsTheNextGo(t *testing.T) {
	for _, granted := range []bool{false, true} {
		s := newScene(t)
		s.spendCredit(1)
		ctx, cancel := context.WithCancel(t.Context())
		long, short := s.Isend(ctx, 1, 1, make([]byte, 500)), s.Isend(t.Context(), 1, 2, nil)
		s.requirePending(short)
		if granted {
			s.control(wire.Grant{ID: 1, To: 500}.Encode())
		}
		cancel()
		_, err := long.Wait()
		require.Equal(t, granted, err == nil)
		require.Equal(t, []uint64{2}, s.funded())
		require.NoError(t, s.outcome(short))
	}
}

func TestSynchronousSendIsNeverFetchedUnasked(t *testing.T) {
	s := newScene(t)
	send := s.Issend(t.Context(), 1, 1, []byte("x"))
	require.Equal(t, wire.Synchronous, s.expectOffer().Kind)
	s.control(wire.Signal(wire.KindCredit, meshtest.Credit))
	require.Empty(t, s.sent(wire.KindData))
	s.control(wire.Grant{ID: 1, To: 1}.Encode())
	s.requirePending(send)
	s.control(wire.Signal(wire.KindPulled, 1))
	require.NoError(t, s.outcome(send))
}

func TestCreditComesBackHoweverAMessageEnds(t *testing.T) {
	for name, message := range map[string]func(s scene, id uint64){
		"received": func(s scene, _ uint64) { s.eager(1, "ab"); s.expect(1, "ab") },
		"cancelled": func(s scene, _ uint64) {
			s.arrive(wire.EagerHeader(s.envelope(1), 2, 0), "a")
			s.control(wire.Signal(wire.KindCancel, 0))
		},
		"unbound": func(s scene, _ uint64) { s.arrive(wire.EagerHeader(wire.Envelope{TagSpace: 99}, 2, 0), "ab") },
		"fetched": func(s scene, id uint64) {
			s.control(wire.Offer{Envelope: s.envelope(1), ID: id, Size: 2, Kind: wire.Short}.Encode())
			s.arrive(wire.Data(id, cost(2)), "ab")
			s.expect(1, "ab")
		},
		"forgotten": func(s scene, id uint64) { s.arrive(wire.Data(id, cost(2)), "ab") },
	} {
		s, returned := newScene(t), 0
		for id := range uint64(meshtest.Credit / cost(2)) {
			message(s, id+1)
		}
		for _, h := range s.sent(wire.KindCredit) {
			returned += int(wire.ParseSignal(h))
		}
		require.Equal(t, meshtest.Credit, returned, name)
	}
}

func TestProbedOffersTakeOnlyTheirEnvelopes(t *testing.T) {
	const offers = 10000
	inUse := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	s := newScene(t)
	before := inUse()
	for tag := range offers {
		s.control(wire.Offer{Envelope: s.envelope(tag), ID: uint64(tag + 1), Size: 4000, Kind: wire.Short}.Encode())
		status, err := s.Probe(t.Context(), 1, tag)
		require.NoError(t, err)
		require.Equal(t, 4000, status.Size)
	}
	require.Empty(t, s.sent(wire.KindGrant))
	require.LessOrEqual(t, inUse()-before, 256*offers)
}

// The second message of each tag comes long after the first, so no receive is about to take it.
func TestLookingAheadStoresAtMostOneMessage(t *testing.T) {
	const tags = 8
	s := newScene(t)
	for i := range 2 * tags {
		s.offer(uint64(i+1), i%tags, 1)
	}
	receives, granted := []Request{s.Irecv(t.Context(), 1, Any, make([]byte, 1))}, 0
	for i := range tags - 1 {
		receives = append(receives, s.Irecv(t.Context(), 1, Any, make([]byte, 1)))
		for _, h := range s.sent(wire.KindGrant) {
			if wire.ParseSignal(h) > tags {
				granted++
			}
		}
		s.stream(uint64(i+1), []byte("x"))
		require.NoError(t, s.outcome(receives[i]))
	}
	require.LessOrEqual(t, granted, 1)
}
