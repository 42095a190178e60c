//go:build linux

package hosts

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// cutJob returns a job whose ranks have only their neighbours' connections, and a function that
// sets the state of the link between its hosts.
func cutJob(t *testing.T, pairs ...string) (j job, setLink func(state string)) {
	t.Parallel()
	hosts := twoHosts(t)
	address(hosts, front.v4)
	j = startJob(hosts, front.v4, append(pairs, "transport_tcp_timeout", "2s")...)
	return j, func(state string) { hosts[1].must("ip link set dev %s %s", front.name, state) }
}

// awaitLoss returns when a rank has found another gone.
func (p *process) awaitLoss(peer int) {
	p.t.Helper()
	p.order(listen, peer)
	require.Equal(p.t, []int{peer}, p.report().Gone)
}

func (p *process) lacksQuorum() {
	p.t.Helper()
	require.Contains(p.t, p.report().Error, "no quorum")
}

func TestOnlyTheHalfWithTheLowestRankGoesOnAfterACut(t *testing.T) {
	j, setLink := cutJob(t)
	setLink("down")
	j[1].awaitLoss(2)
	j[2].awaitLoss(1)
	for rank, p := range j {
		p.order(shrink, rank&^1, rank|1)
	}
	j[0].succeeds()
	j[1].succeeds()
	j[2].lacksQuorum()
	j[3].lacksQuorum()
}

func TestWithoutAQuorumBothSidesGoOn(t *testing.T) {
	j, setLink := cutJob(t, "comm_quorum", "0")
	setLink("down")
	j[1].awaitLoss(2)
	j[2].awaitLoss(1)
	for rank, p := range j {
		p.order(shrink, rank&^1, rank|1)
	}
	for _, p := range j {
		p.succeeds()
	}
}

func TestRanksThatEndAfterACutStillCount(t *testing.T) {
	j, setLink := cutJob(t)
	setLink("down")
	j[2].awaitLoss(1)
	for _, p := range j[:2] {
		require.NoError(t, p.cmd.Process.Kill())
		require.Error(t, p.cmd.Wait())
	}
	setLink("up")
	for _, p := range j[2:] {
		p.order(shrink, 2, 3)
	}
	j[2].lacksQuorum()
	j[3].lacksQuorum()
}

func TestRanksThatTheirHostSawEndDoNotCount(t *testing.T) {
	j, _ := cutJob(t)
	for _, p := range j[:3] {
		require.NoError(t, p.cmd.Process.Kill())
		require.Error(t, p.cmd.Wait())
	}
	j[3].order(shrink, 3)
	j[3].succeeds()
}

func TestADeathBeforeACutLeavesTheOtherHostTheMajority(t *testing.T) {
	j, setLink := cutJob(t)
	require.NoError(t, j[0].cmd.Process.Kill())
	for _, p := range j[1:] {
		p.order(shrink, 1, 2, 3) // by the end of which each knows how rank 0 went
	}
	for _, p := range j[1:] {
		p.succeeds()
	}
	setLink("down")
	j[2].order(shrink, 2, 3)
	j[3].order(shrink, 2, 3)
	j[1].order(shrink, 1)
	j[2].succeeds()
	j[3].succeeds()
	j[1].lacksQuorum()
}
