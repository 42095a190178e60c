package collective

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/internal/element"
	"github.com/gomca/gomca/framework/internal/p2p"
	"github.com/gomca/gomca/framework/internal/wire"
)

// agree starts an Agree that votes yes. The function that it returns waits for the answer.
func (r *testRank) agree() (wait func() (bool, error)) {
	var answer bool
	done := make(chan error, 1)
	go func() {
		var err error
		answer, err = r.world.Agree(r.ctx, true)
		done <- err
	}()
	return func() (bool, error) {
		err := <-done
		return answer, err
	}
}

// The coordinator alone votes no. That counts on both survivors once either has accepted it, and else on neither.
func TestAgreeGivesOneAnswerWheneverTheCoordinatorDies(t *testing.T) {
	const tag = len(wire.Purposes) + int(forAgree)
	for _, accepting := range [][]int{{}, {1}, {2}, {1, 2}} {
		t.Run(fmt.Sprint(accepting), func(t *testing.T) {
			ranks := newRanks(t, 3)
			waits := []func() (bool, error){ranks[1].agree(), ranks[2].agree()}
			script, proposal := ranks[0], element.Bytes(report{1, votesNo, votesYes, votesYes})
			messages := script.world.members.TagSpace(p2p.Agreements)
			receive := func(from int) {
				_, err := messages.Recv(script.ctx, from, tag, make([]byte, len(proposal)))
				require.NoError(t, err)
			}
			receive(1)
			receive(2)
			for _, rank := range accepting {
				require.NoError(t, messages.Send(script.ctx, rank, tag, proposal))
				receive(rank)
			}
			script.die()
			for _, wait := range waits {
				answer, err := wait()
				require.NoError(t, err)
				require.Equal(t, len(accepting) == 0, answer)
			}
		})
	}
}

func TestOnlyTheMajorityAgreesAfterACut(t *testing.T) {
	ranks := newRanks(t, 3)
	ranks[0].cutOff(1, 2)
	alone := ranks[0].agree()
	for _, wait := range []func() (bool, error){ranks[1].agree(), ranks[2].agree()} {
		answer, err := wait()
		require.NoError(t, err)
		require.True(t, answer)
	}
	answer, err := alone()
	require.ErrorContains(t, err, "no quorum: 1 of the 3")
	require.False(t, answer)
}
