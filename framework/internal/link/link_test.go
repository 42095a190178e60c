package link_test

import (
	"context"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/meshtest"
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
	r.numbers <- wire.ParseSignal(h).Number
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
		r.Link(peer).SetHandlers(r.from[peer], meshtest.Ignore)
	}
	return r
}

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
			for n := range uint64(300) {
				ranks[i].Link(peer).Signal(wire.KindCredit, n)
			}
			ranks[i].Link(peer).Connect()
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
			ranks[0].Link(peer).Connect()
			fate := <-ranks[0].from[peer].fates
			require.ErrorIs(t, fate.Cause, link.ErrPeerGone)
			require.Equal(t, died, fate.Died, "rank %d: %v", peer, fate.Cause)
		}
		closeAll(t, ranks[0], ranks[1], ranks[6], ranks[7], ranks[8])
	}
}

func TestAFrameOfNoKindCutsThePeerOff(t *testing.T) {
	j := meshtest.NewJob(2)
	r := newRank(j, 0)
	r.Link(1).Connect()
	require.NoError(t, j.Answer(t, 1).Send(transport.Header{}, nil))
	fate := <-r.from[1].fates
	require.ErrorIs(t, fate.Cause, wire.ErrViolation)
	require.True(t, fate.CutOff)
	closeAll(t, r)
}
