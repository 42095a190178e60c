package collective

import (
	"cmp"
	"context"
	"errors"
	"hash/crc32"
	"slices"
	"time"

	"github.com/gomca/gomca/framework/internal/element"
	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/p2p"
	"github.com/gomca/gomca/framework/internal/wire"
)

// An election decides who the members of a shrunken group are, however many die meanwhile.
// The lowest living rank is the coordinator, and the steps are these:
//
//  1. Each member reports to it: the latest proposal that it has accepted, or else its
//     serial number for the new group and the ranks that it has found gone.
//  2. The coordinator proposes the latest proposal that any member has accepted, or else a
//     new one. Each member accepts that, and says so.
//  3. Once every living member has, the coordinator announces that the election is decided.
//
// A member whose coordinator goes reports to the next. Nobody acts on a proposal before all
// living members have accepted it, and from then on every coordinator proposes the same.
// The announcement is a notice, so it also reaches whoever waits for a rank that has finished.
//
// A member that is gone may be running beyond a cut in the network, in an election of its own.
// So a coordinator needs a quorum of reports, and then of acceptances: more than half of the
// members that are not known to have ended, or exactly half with the lowest of them. Without
// one it announces that the election has failed.
type election struct {
	group, child *Group
	number       int // among the group's elections, and the tag of its messages
	messages     *p2p.Context
	ctx          context.Context // ends when the election has been decided

	own           report        // what this rank tells a coordinator; only the election's goroutine uses it
	transientErrs chan error    // failures that may pass, for a Shrink that is waiting
	done          chan struct{} // closed once err is set, and child is open if that is nil
	err           error
}

// A roll has, for each member, its serial number for the new group or one of the values below.
// Where reports differ, the least value counts. Serial number 1 is the world's, and so is never elected.
type roll []uint64

const (
	lost    = 0         // it is gone, but may be running
	ended   = 1         // it is known to have ended
	unknown = 1<<64 - 1 // in the roll of a member that has accepted no proposal
)

func (r roll) checksum() uint64 { return uint64(crc32.ChecksumIEEE(element.Bytes(r))) }

// A report is a ballot and then a roll. The ballot is 0, or 1 more than the rank of the
// coordinator that proposed the roll.
type report []uint64

func (r report) ballot() uint64 { return r[0] }

func (r report) roll() roll { return roll(r[1:]) }

// merge adds a member's report to what the coordinator has. The proposal with the highest ballot
// replaces everything else. While there is none, each member gets the least value reported for it.
func (r report) merge(other report) {
	switch {
	case other.ballot() > r.ballot():
		copy(r, other)
	case r.ballot() == 0:
		for rank, serial := range other.roll() {
			r.roll()[rank] = min(r.roll()[rank], serial)
		}
	}
}

// startElection runs an election in a goroutine of its own. A notice that announces the decision
// cancels its context. That notice may have come already, so it is looked for once the cancel
// function is where Hear will find it.
func startElection(g, child *Group, number int) *election {
	members := g.members
	ctx, stop := context.WithCancel(context.Background())
	e := &election{
		group: g, child: child, number: number, messages: members.Context(p2p.Agreements), ctx: ctx,
		own: make(report, 1+members.Size()), transientErrs: make(chan error), done: make(chan struct{}),
	}
	g.stopElection.Store(&stop)
	if g.notice.Load().Shrinks >= number {
		stop()
	}
	go func() {
		defer close(e.done)
		defer stop()
		e.err = e.run()
	}()
	return e
}

// run plays this rank's part, and opens the child if this rank is elected. It follows each lower rank
// in turn for as long as they prove to be gone, and coordinates if none is left.
//
// A decision reaches every member, the coordinator included, as a notice that cancels ctx. So the
// steps normally end with that context's error, and the outcome is read from the notice. That has
// only a checksum of the roll. A member that has accepted no proposal, or another one, was taken for
// gone by the coordinator that decided, and is left out.
func (e *election) run() error {
	rank, err := e.group.members.Rank(), link.ErrPeerGone
	for member := range e.own.roll() {
		e.own.roll()[member] = e.observe(member)
	}
	e.own.roll()[rank] = e.child.members.Serial()
	for coordinator := 0; coordinator < rank && errors.Is(err, link.ErrPeerGone); coordinator++ {
		err = e.follow(coordinator)
	}
	if errors.Is(err, link.ErrPeerGone) {
		err = e.coordinate()
	}
	if e.messages.Err() != nil || e.ctx.Err() == nil {
		return cmp.Or(e.messages.Err(), err, errLeftOut)
	}
	notice, elected := e.group.notice.Load(), e.own.roll()
	switch decision := notice.Decision; {
	case notice.Shrinks == e.number && decision.Electorate > 0:
		return noQuorumError(decision)
	case notice.Shrinks != e.number || e.own.ballot() == 0 || decision.Checksum != elected.checksum() || elected[rank] <= ended:
		return errLeftOut
	}
	e.group.openElected(e.child, elected)
	return nil
}

// observe returns what this rank knows of a member: lost, ended or unknown. It may wait for a dial
// that shows whether a member that is gone has ended. If no quorum is required, all such have.
func (e *election) observe(rank int) uint64 {
	fate := e.group.members.Fate(rank)
	if fate == nil {
		return unknown
	}
	hasEnded := !e.group.job.Quorum || fate.Ended(e.ctx)
	if hasEnded {
		return ended
	}
	return lost
}

// follow reports to a coordinator, accepts its proposal, and waits for the decision, which ends the
// last receive by cancelling it. It returns ErrPeerGone if the coordinator goes before that.
func (e *election) follow(coordinator int) error {
	proposal := make(report, len(e.own))
	if err := e.send(coordinator, e.own); err != nil {
		return err
	}
	if err := e.receive(coordinator, proposal); err != nil {
		return err
	}
	e.own = proposal
	if err := e.send(coordinator, nil); err != nil {
		return err
	}
	return e.receive(coordinator, nil) // it sends nothing more
}

// coordinate collects the reports of the higher ranks, proposes a roll, collects the acceptances and
// announces the decision. The lower ranks are all gone.
//
// It counts a quorum after each of the two collections, among the members that are still present.
// A roll that some member has accepted is proposed unchanged, even if it names ranks that have gone
// since, because an earlier coordinator may have announced it.
func (e *election) coordinate() error {
	proposal, theirs := slices.Clone(e.own), make(report, len(e.own))
	err := e.forEachFollower(func(rank int) error {
		err := e.receive(rank, theirs)
		if err == nil {
			proposal.merge(theirs)
		}
		return err
	})
	if err != nil {
		return err
	}
	voters := e.stillPresent(proposal.roll())
	if proposal.ballot() == 0 {
		copy(proposal.roll(), voters)
	}
	if decision, ok := voters.quorum(); !ok {
		e.announce(decision)
		return nil
	}
	proposal[0], e.own = uint64(1+e.group.members.Rank()), proposal

	if err := e.forEachFollower(func(rank int) error { return e.send(rank, proposal) }); err != nil {
		return err
	}
	if err := e.forEachFollower(func(rank int) error { return e.receive(rank, nil) }); err != nil {
		return err
	}
	decision, ok := e.stillPresent(proposal.roll()).quorum()
	if ok {
		decision = wire.Decision{Checksum: proposal.roll().checksum()}
	}
	e.announce(decision)
	return nil
}

// stillPresent returns a copy of a roll, without the members that this rank has found gone.
func (e *election) stillPresent(r roll) roll {
	r = slices.Clone(r)
	for rank := range r {
		r[rank] = min(r[rank], e.observe(rank))
	}
	return r
}

// quorum counts the members of a roll, and reports whether those that are present may go on.
func (r roll) quorum() (count wire.Decision, ok bool) {
	lowestVotes := false
	for _, serial := range r {
		if serial > ended {
			count.Voters++
			lowestVotes = lowestVotes || count.Electorate == 0
		}
		if serial != ended {
			count.Electorate++
		}
	}
	return count, 2*count.Voters > count.Electorate || 2*count.Voters == count.Electorate && lowestVotes
}

// announce sends the decision to every member, this rank included, unless the election is over.
func (e *election) announce(decision wire.Decision) {
	if e.ctx.Err() == nil { // otherwise observe may have given up waiting
		e.group.members.Tell(wire.Notice{Shrinking: true, Shrinks: e.number, Decision: decision})
	}
}

// forEachFollower takes a step with each higher rank. It is no error for one to be gone.
func (e *election) forEachFollower(step func(rank int) error) error {
	for rank := e.group.members.Rank() + 1; rank < e.group.members.Size(); rank++ {
		err := step(rank)
		if err != nil && !errors.Is(err, link.ErrPeerGone) {
			return err
		}
	}
	return nil
}

func (e *election) send(to int, r report) error {
	return e.retry(func() error { return e.messages.Send(e.ctx, to, e.number, element.Bytes(r)) })
}

func (e *election) receive(from int, r report) error {
	return e.retry(func() error {
		_, err := e.messages.Recv(e.ctx, from, e.number, element.Bytes(r))
		return err
	})
}

// retryPause is the time between attempts to reach a living rank, for instance while
// descriptors are short.
const retryPause = 50 * time.Millisecond

// retry repeats a call until it succeeds, its peer is gone, or the election is over. Any other failure
// may pass, and the other members rely on this one, so it must not end the election. It is handed to
// the Shrink that is waiting, if there is one, which returns it and may be called again.
func (e *election) retry(call func() error) error {
	for {
		err := call()
		if err == nil || errors.Is(err, link.ErrPeerGone) || e.ctx.Err() != nil || e.messages.Err() != nil {
			return err
		}
		select {
		case e.transientErrs <- err:
		default:
		}
		select {
		case <-time.After(retryPause):
		case <-e.ctx.Done():
		}
	}
}
