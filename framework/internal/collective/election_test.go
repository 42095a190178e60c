package collective

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/internal/element"
	"github.com/gomca/gomca/framework/internal/heap"
	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/meshtest"
	"github.com/gomca/gomca/framework/internal/p2p"
	"github.com/gomca/gomca/framework/internal/wire"
	"github.com/gomca/gomca/params"
)

// A testRank is one rank of a job in this process. Either it calls Shrink, or the test plays its part
// in the election, one message at a time.
type testRank struct {
	t     *testing.T
	ctx   context.Context // ends if the test hangs
	mesh  *link.Mesh
	world *Communicator
}

// newRanks returns a job of at most three ranks, which as neighbours are all connected.
func newRanks(t *testing.T, size int) []*testRank {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	pipes, ranks := meshtest.NewJob(size), make([]*testRank, size)
	each := func(f func(r *testRank)) {
		var all sync.WaitGroup
		for _, r := range ranks {
			all.Go(func() { f(r) })
		}
		all.Wait()
	}
	for rank := range ranks {
		mesh, h := pipes.Mesh(rank), heap.New(nil)
		job := &Job{Endpoint: p2p.New(new(params.Set), mesh, h), Poller: mesh.Poller, Heap: h, Hosts: mesh.Hosts, Quorum: true, SharesMemory: make([]bool, len(mesh.Hosts))}
		for peer := range mesh.Links {
			mesh.Links[peer].SetHandlers(job.Endpoint.Handler(peer), meshtest.Ignore)
		}
		world, err := job.World(rank)
		require.NoError(t, err)
		ranks[rank] = &testRank{t, ctx, mesh, world}
	}
	each(func(r *testRank) { assert.NoError(t, r.mesh.Start(ctx)) })
	t.Cleanup(func() {
		defer cancel()
		each(func(r *testRank) {
			assert.NoError(t, errors.Join(r.world.Close(false), r.world.job.Endpoint.Close(), r.mesh.Close(ctx, "")))
		})
	})
	return ranks
}

// shrink starts a Shrink. The function that it returns waits for the new communicator's world ranks.
func (r *testRank) shrink() (wait func() ([]int, error)) {
	var members []int
	done := make(chan error, 1)
	go func() {
		child, err := r.world.Shrink(r.ctx)
		for rank := 0; err == nil && rank < child.members.Size(); rank++ {
			members = append(members, child.members.WorldRank(rank))
		}
		done <- err
	}()
	return func() ([]int, error) {
		err := <-done
		return members, err
	}
}

// agreed waits for some Shrinks, which must all have elected the same members.
func agreed(t *testing.T, shrinks ...func() ([]int, error)) (members []int) {
	for i, wait := range shrinks {
		theirs, err := wait()
		require.NoError(t, err)
		if i == 0 {
			members = theirs
		}
		require.Equal(t, members, theirs)
	}
	return members
}

// The methods below play a part in the communicator's first election.
const firstShrink = len(wire.Purposes) + int(forShrink) // its tag

func (r *testRank) newReport() report {
	child, err := r.world.job.newCommunicator(nil)
	require.NoError(r.t, err)
	own := report(slices.Repeat([]uint64{unknown}, 1+r.world.members.Size()))
	own[0], own.roll()[r.mesh.Rank] = 0, child.members.Serial()
	return own
}

func (r *testRank) send(to int, message report) {
	require.NoError(r.t, r.world.members.TagSpace(p2p.Agreements).Send(r.ctx, to, firstShrink, element.Bytes(message)))
}

func (r *testRank) receive(from int) report {
	message := make(report, 1+r.world.members.Size())
	_, err := r.world.members.TagSpace(p2p.Agreements).Recv(r.ctx, from, firstShrink, element.Bytes(message))
	require.NoError(r.t, err)
	return message
}

// collect takes the reports of ranks 1 and 2, and returns rank 0's proposal.
func (r *testRank) collect() report {
	proposal := r.newReport()
	proposal.merge(r.receive(1))
	proposal.merge(r.receive(2))
	proposal[0] = 1
	return proposal
}

// propose returns when the followers have accepted.
func (r *testRank) propose(proposal report, followers ...int) {
	for _, rank := range followers {
		r.send(rank, proposal)
		r.receive(rank)
	}
}

func (r *testRank) announce(d decision) {
	r.world.members.Tell(wire.Notice{Shrinking: true, Elections: shrinks(1, d.outcome())})
}

// die ends the rank's part in the communicator, in a way that shows the others that it has ended.
func (r *testRank) die() { require.NoError(r.t, r.world.Close(true)) }

// cutOff ends the connections to some ranks. They still listen, so they are not known to have ended.
func (r *testRank) cutOff(ranks ...int) {
	for _, rank := range ranks {
		r.mesh.Poller.Do(func() { r.mesh.Links[rank].CutOff(errors.New("the network is cut")) })
	}
}

func TestFollowerDiesAtEachStep(t *testing.T) {
	for steps, name := range []string{"before its report", "after its report", "with the proposal", "after accepting"} {
		t.Run(name, func(t *testing.T) {
			ranks := newRanks(t, 3)
			first, second, script := ranks[0].shrink(), ranks[1].shrink(), ranks[2]
			for _, step := range []func(){
				func() { script.send(0, script.newReport()) },
				func() { script.receive(0) },
				func() { script.send(0, nil) },
			}[:steps] {
				step()
			}
			script.die()
			members := agreed(t, first, second)
			switch steps {
			case 0:
				require.Equal(t, []int{0, 1}, members)
			case 1: // the coordinator may notice the death before it proposes, or after
				require.Subset(t, members, []int{0, 1})
			default:
				require.Equal(t, []int{0, 1, 2}, members)
			}
		})
	}
}

// Once any survivor has accepted a proposal, the next coordinator must propose the same.
func TestCoordinatorDiesAtEachStep(t *testing.T) {
	for _, c := range []struct {
		name string
		play func(script *testRank)
		want []int
	}{
		{"before the reports", func(*testRank) {}, []int{1, 2}},
		{"with the reports", func(s *testRank) { s.collect() }, []int{1, 2}},
		{"its successor has accepted", func(s *testRank) { s.propose(s.collect(), 1) }, []int{0, 1, 2}},
		{"another has accepted", func(s *testRank) { s.propose(s.collect(), 2) }, []int{0, 1, 2}},
		{"all have accepted", func(s *testRank) { s.propose(s.collect(), 1, 2) }, []int{0, 1, 2}},
		{"after announcing", func(s *testRank) {
			proposal := s.collect()
			s.propose(proposal, 1, 2)
			s.announce(decision{checksum: proposal.roll().checksum()})
		}, []int{0, 1, 2}},
	} {
		t.Run(c.name, func(t *testing.T) {
			ranks := newRanks(t, 3)
			first, second := ranks[1].shrink(), ranks[2].shrink()
			c.play(ranks[0])
			ranks[0].die()
			require.Equal(t, c.want, agreed(t, first, second))
		})
	}
}

func TestLateAndRepeatedMessagesDoNotReachTheNextElection(t *testing.T) {
	ranks := newRanks(t, 3)
	first, second, script := ranks[0].shrink(), ranks[1].shrink(), ranks[2]
	own := script.newReport()
	script.send(0, own)
	proposal := script.receive(0)
	script.send(0, nil)
	require.Equal(t, []int{0, 1, 2}, agreed(t, first, second))

	script.send(0, own)
	script.send(0, nil)
	script.announce(decision{checksum: proposal.roll().checksum()})
	first, second = ranks[0].shrink(), ranks[1].shrink()
	script.die()
	require.Equal(t, []int{0, 1}, agreed(t, first, second))
}

func TestNoticesMergeInAnyOrderAndAnyNumberOfTimes(t *testing.T) {
	early := wire.Notice{Call: 3, Rank: 1, Cause: "early", Elections: shrinks(1, 1)}
	late := wire.Notice{Call: 5, Rank: 2, Cause: "late", Shrinking: true, Elections: shrinks(2, 2)}
	want := wire.Notice{Call: 3, Rank: 1, Cause: "early", Shrinking: true, Elections: late.Elections}
	for _, got := range []wire.Notice{merge(early, late), merge(late, early), merge(want, early), merge(want, late)} {
		require.Equal(t, want, got)
	}
}

func TestFollowerActsOnlyOnTheProposalThatWasDecided(t *testing.T) {
	t.Run("decided before it began", func(t *testing.T) {
		script := newRanks(t, 2)[1]
		script.announce(decision{checksum: 1})
		_, err := script.shrink()()
		require.EqualError(t, err, leftOutError(forShrink).Error())
	})
	t.Run("another was decided", func(t *testing.T) {
		ranks := newRanks(t, 3)
		first, second, script := ranks[1].shrink(), ranks[2].shrink(), ranks[0]
		superseded := script.collect()
		decided := slices.Clone(superseded)
		decided.roll()[2] = lost
		script.propose(superseded, 2)
		script.propose(decided, 1)
		script.announce(decision{checksum: decided.roll().checksum()})
		require.Equal(t, []int{0, 1}, agreed(t, first))
		_, err := second()
		require.EqualError(t, err, leftOutError(forShrink).Error())
	})
}

func TestQuorumCounts(t *testing.T) {
	const here = 2
	for _, c := range []struct {
		roll               roll
		voters, electorate int
		ok                 bool
	}{
		{roll{lost, here, here}, 2, 3, true},
		{roll{here, lost, lost}, 1, 3, false},
		{roll{ended, ended, here}, 1, 1, true},
		{roll{here, lost}, 1, 2, true},
		{roll{lost, here}, 1, 2, false},
		{roll{ended, here, lost}, 1, 2, true},
		{roll{ended, lost, here}, 1, 2, false},
	} {
		count, ok := c.roll.quorum()
		require.Equal(t, decision{voters: c.voters, electorate: c.electorate}, count, c.roll)
		require.Equal(t, c.ok, ok, c.roll)
	}
}

func TestOnlyTheMajorityGoesOnAfterACut(t *testing.T) {
	ranks := newRanks(t, 3)
	ranks[0].cutOff(1, 2)
	alone, first, second := ranks[0].shrink(), ranks[1].shrink(), ranks[2].shrink()
	require.Equal(t, []int{1, 2}, agreed(t, first, second))
	_, err := alone()
	require.ErrorIs(t, err, link.ErrPeerGone)
	require.ErrorContains(t, err, "no quorum: 1 of the 3")
}

func TestMinorityGoesOnIfNoQuorumIsRequired(t *testing.T) {
	r := newRanks(t, 3)[0]
	r.world.job.Quorum = false
	r.cutOff(1, 2)
	require.Equal(t, []int{0}, agreed(t, r.shrink()))
}

func TestCoordinatorNeedsAQuorumOfAcceptancesToo(t *testing.T) {
	ranks := newRanks(t, 3)
	coordinator := ranks[0].shrink()
	for _, script := range ranks[1:] {
		script.send(0, script.newReport())
	}
	for _, script := range ranks[1:] {
		script.receive(0)
	}
	ranks[0].cutOff(1, 2)
	_, err := coordinator()
	require.ErrorContains(t, err, "no quorum: 1 of the 3")
}

func TestCancelledShrinkLeavesItsElectionRunning(t *testing.T) {
	ranks := newRanks(t, 2)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := ranks[0].world.Shrink(ctx)
	require.ErrorIs(t, err, context.Canceled)
	require.Equal(t, []int{0, 1}, agreed(t, ranks[1].shrink()))
	require.Equal(t, []int{0, 1}, agreed(t, ranks[0].shrink()))
}

func TestCloseEndsAShrinkThatWaits(t *testing.T) {
	ranks := newRanks(t, 2)
	follower := ranks[1].shrink()
	ranks[0].receive(1)
	_, err := ranks[1].world.Shrink(t.Context())
	require.ErrorContains(t, err, "another goroutine is in Shrink")
	require.NoError(t, ranks[1].world.Close(false))
	_, err = follower()
	require.ErrorIs(t, err, link.ErrClosed)
}

// Close may come just after Shrink has found the communicator open.
func TestElectionThatStartsAfterCloseFails(t *testing.T) {
	g := newRanks(t, 2)[0].world
	require.NoError(t, g.Close(false))
	g.members.Tell(wire.Notice{Shrinking: true})
	child, err := g.job.newCommunicator(nil)
	require.NoError(t, err)
	e := startElection(g, forShrink, 1, child.members.Serial())
	<-e.done
	require.ErrorIs(t, e.err, link.ErrClosed)
}

func TestFailureThatMayPassIsReportedAndRetried(t *testing.T) {
	r := newRanks(t, 2)[0]
	e := &election{ctx: r.ctx, messages: r.world.members.TagSpace(p2p.Agreements), transientErrs: make(chan error, 1)}
	shortage := errors.New("too many open files")
	results := []error{shortage, nil}
	require.NoError(t, e.retry(func() (err error) {
		err, results = results[0], results[1:]
		return err
	}))
	require.Empty(t, results)
	require.ErrorIs(t, <-e.transientErrs, shortage)
}

func shrinks(number, outcome uint64) [len(wire.Purposes)]wire.Election {
	return [len(wire.Purposes)]wire.Election{forShrink: {Number: number, Outcome: outcome}}
}
