package p2p

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/meshtest"
	"github.com/gomca/gomca/framework/internal/wire"
)

// Rank 2 refuses our dial, and rank 1, the only witness, answers after a receive has given up waiting.
func TestALateWitnessStillSaysHowARankWent(t *testing.T) {
	for state, says := range map[wire.RankState]string{wire.RankClosed: "it called Close", wire.RankDied: `it aborted: "why"`} {
		t.Run(says, func(t *testing.T) {
			t.Parallel()
			j := meshtest.NewJob(3)
			j.Kill(2)
			s := newUnconnectedScene(t, j).connected()
			g := newGroup(t, s.endpoint)
			openGroup(g, []Member{{0, g.Serial()}, {2, 1}})
			receive := func() error {
				_, err := g.TagSpace(Messages).Recv(t.Context(), 1, 0, nil)
				require.ErrorIs(t, err, link.ErrPeerGone)
				return err
			}
			require.ErrorContains(t, receive(), "either called Close or died")
			unsure := g.Fate(1)

			s.peer.Expect(wire.KindAsk)
			s.peer.Post(wire.Answer{Rank: 2, State: state, Cause: "why"}.Encode())
			require.Eventually(t, func() bool { return g.Fate(1) != unsure }, time.Minute, time.Millisecond)
			require.ErrorContains(t, receive(), says)
			require.Equal(t, state == wire.RankDied, g.Fate(1).Died)
		})
	}
}
