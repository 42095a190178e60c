package link_test

import (
	"context"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/meshtest"
	"github.com/gomca/gomca/framework/internal/progress"
	"github.com/gomca/gomca/framework/internal/wire"
	"github.com/gomca/gomca/framework/transport"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A recorder passes on the numbers of the signals that arrive, and the peer's end.
type recorder struct {
	link.MessageHandler
	numbers chan uint64
	fates   chan link.Fate
}

func (r recorder) Frame(h transport.Header, _ []byte) error {
	r.numbers <- wire.ParseSignal(h)
	return nil
}

func (r recorder) Gone(fate link.Fate) { r.fates <- fate }

type rank struct {
	*link.Mesh
	from []recorder
}

func newRank(j meshtest.Job, number int) rank {
	r := rank{Mesh: j.Mesh(number)}
	for peer := range j {
		r.from = append(r.from, recorder{meshtest.Ignore, make(chan uint64, 1000), make(chan link.Fate, 2)})
		r.Links[peer].SetHandlers(r.from[peer], meshtest.Ignore)
	}
	return r
}

// on uses the link to a peer, inside the monitor.
func (r rank) on(peer int, use func(*link.Link)) { r.Poller.Do(func() { use(&r.Links[peer]) }) }

func start(t *testing.T, size int) (meshtest.Job, []rank) {
	j, ranks := meshtest.NewJob(size), make([]rank, size)
	each(t, ranks, func(i int) error {
		ranks[i] = newRank(j, i)
		return ranks[i].Start(t.Context())
	})
	return j, ranks
}

func each(t *testing.T, ranks []rank, f func(i int) error) {
	errs := make([]error, len(ranks))
	var all sync.WaitGroup
	for i := range ranks {
		all.Go(func() { errs[i] = f(i) })
	}
	all.Wait()
	require.Equal(t, make([]error, len(ranks)), errs)
}

func closeAll(t *testing.T, ranks ...rank) {
	each(t, ranks, func(i int) error { return ranks[i].Close(context.Background(), "") })
}

// Every pair dials both ways at once, with more frames waiting than a connection holds.
func TestFramesArriveInOrderWhoeverDials(t *testing.T) {
	_, ranks := start(t, 5)
	each(t, ranks, func(i int) error {
		for peer := range ranks {
			ranks[i].on(peer, func(l *link.Link) {
				for n := range uint64(300) {
					l.Post(wire.Signal(wire.KindCredit, n))
				}
				l.Expect()
			})
		}
		return nil
	})
	for _, r := range ranks {
		for _, from := range r.from {
			for n := range uint64(300) {
				require.Equal(t, n, <-from.numbers)
			}
		}
	}
	closeAll(t, ranks...)
}

func TestARefusedDiallerLearnsHowTheRankWent(t *testing.T) {
	for range 20 {
		j, ranks := start(t, 9)
		j.Kill(7)
		closeAll(t, ranks[2:6]...)
		for peer, died := range map[int]bool{2: false, 3: false, 4: false, 5: false, 7: true} {
			ranks[0].on(peer, (*link.Link).Expect)
			fate := <-ranks[0].from[peer].fates
			require.ErrorIs(t, fate.Cause, link.ErrPeerGone)
			require.Equal(t, died, fate.Died, "rank %d: %v", peer, fate.Cause)
		}
		closeAll(t, ranks[0], ranks[1], ranks[6], ranks[7], ranks[8])
	}
}

// A rank may answer a dial, say goodbye on it and be gone, all before the dialer runs again.
func TestAWitnessAnswersOnlyWhenItsDialsHaveEnded(t *testing.T) {
	for range 20 {
		j := meshtest.NewJob(3)
		witness := newRank(j, 0)
		witness.on(1, (*link.Link).Expect)
		witness.on(2, (*link.Link).Expect)
		asker, leaver := j.Answer(t, 1), j.Accept(t, 2)
		asker.Post(wire.Signal(wire.KindAsk, 2))
		for range 3 { // which gives a wrong answer time to be sent
			asker.Post(wire.Signal(wire.KindCredit, 0))
			<-witness.from[1].numbers
		}
		witness.Poller.Do(func() {
			leaver.Hello(2)
			leaver.Post(wire.Bye{}.Encode())
		})
		require.Equal(t, wire.RankClosed, wire.ParseAnswer(asker.Expect(wire.KindAnswer)).State)
		closeAll(t, witness)
	}
}

// scripted returns rank 0 of two, connected to a script that plays rank 1.
func scripted(t *testing.T) (rank, meshtest.Script) {
	j := meshtest.NewJob(2)
	r := newRank(j, 0)
	r.on(1, func(l *link.Link) {
		l.Post(wire.Signal(wire.KindConfirm, 0))
		l.Expect()
	})
	peer := j.Answer(t, 1)
	peer.Expect(wire.KindConfirm)
	return r, peer
}

func TestAFrameThatBreaksTheProtocolCutsThePeerOff(t *testing.T) {
	for name, frame := range map[string]wire.Frame{
		"no kind":                 {},
		"a second hello":          wire.Hello{Rank: 1, Credit: meshtest.Credit}.Encode(),
		"a question about nobody": wire.Signal(wire.KindAsk, 2),
		"an answer about nobody":  wire.Answer{Rank: 1 << 63, State: wire.RankDied}.Encode(),
		"a suspect about nobody":  wire.Signal(wire.KindCut, 2),
	} {
		r, peer := scripted(t)
		peer.Post(frame)
		fate := <-r.from[1].fates
		require.ErrorIs(t, fate.Cause, wire.ErrViolation, name)
		require.True(t, fate.CutOff, name)
		closeAll(t, r)
	}
}

func TestAConnectedRankLearnsHowItsPeerWent(t *testing.T) {
	for _, c := range []struct {
		abort, says string
		died        bool
	}{{"", "it called Close", false}, {"no input", `it aborted: "no input"`, true}} {
		_, ranks := start(t, 2)
		ranks[1].on(0, func(l *link.Link) { l.Post(wire.Signal(wire.KindCredit, 7)) })
		require.NoError(t, ranks[1].Close(t.Context(), c.abort))
		fate := <-ranks[0].from[1].fates
		require.Len(t, ranks[0].from[1].numbers, 1, "its frames come before its end")
		require.ErrorContains(t, fate.Cause, c.says)
		require.Equal(t, c.died, fate.Died)
		require.True(t, fate.Ended(t.Context()))
		closeAll(t, ranks[0])
	}
}

// pieces is a transfer of so many frames.
type pieces struct {
	slot link.Slot
	link *link.Link
	left int
}

func (p *pieces) Advance() (n int, ok bool) {
	if !p.link.SendFrame(wire.Signal(wire.KindCredit, 0)) {
		return 0, false
	}
	p.left--
	if p.left == 0 {
		p.slot.Remove()
	}
	return 0, true
}

func TestTheOrderedQueueGoesBeforeTheBulkOne(t *testing.T) {
	_, ranks := start(t, 2)
	ranks[0].on(1, func(l *link.Link) {
		bulk := &pieces{link: l, left: 500}
		bulk.slot.Item = bulk
		l.EnqueueBulk(&bulk.slot)
		l.PostFirst(wire.Signal(wire.KindCredit, 2))
		l.Post(wire.Signal(wire.KindCredit, 3))
		l.PostFirst(wire.Signal(wire.KindCredit, 1))
	})
	for _, want := range append([]uint64{1, 2, 3}, make([]uint64, 500)...) {
		require.Equal(t, want, <-ranks[1].from[0].numbers)
	}
	closeAll(t, ranks...)
}

func TestALinkInUseSendsAndReceivesOnlyAfterwards(t *testing.T) {
	r, peer := scripted(t)
	r.on(1, func(l *link.Link) {
		err := l.Use(func(_ *link.Direct, err error) error {
			peer.Post(wire.Signal(wire.KindCredit, 7))
			r.Poller.Do(func() {
				require.False(t, l.SendFrame(wire.Signal(wire.KindTaken, 1)))
				l.Post(wire.Signal(wire.KindTaken, 2))
				require.False(t, l.Poll(new(progress.Event)))
			})
			require.Empty(t, r.from[1].numbers)
			return err
		})
		require.ErrorIs(t, err, transport.ErrIndirect)
	})
	require.EqualValues(t, 7, <-r.from[1].numbers)
	h, _ := peer.Expect(wire.KindTaken)
	require.EqualValues(t, 2, wire.ParseSignal(h))
	closeAll(t, r)
}

func TestAHeldConnectionOutlastsClose(t *testing.T) {
	r, peer := scripted(t)
	r.on(1, func(l *link.Link) { l.Hold(1) })
	closeAll(t, r)
	for final := false; !final; {
		final = wire.ParseBye(peer.Expect(wire.KindBye)).Final
	}
	peer.Post(wire.Signal(wire.KindCredit, 7))
	require.EqualValues(t, 7, <-r.from[1].numbers)

	r.on(1, func(l *link.Link) { l.Hold(-1) })
	for woken := progress.NewSignal(); !peer.Arm(transport.Readable, woken.Notify); {
		<-woken
	}
	_, _, _, err := peer.Poll()
	require.ErrorIs(t, err, transport.ErrGone)
}
