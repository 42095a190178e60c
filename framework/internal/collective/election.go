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

// An election decides which members are present, and gives each of them all their entries, however many
// die meanwhile. An entry is a member's serial number for a new communicator, or its vote.
// The lowest living rank is the coordinator, and the steps are these:
//
//  1. Each member reports to it: the latest proposal that it has accepted, or else its
//     entry and the ranks that it has found gone.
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
	communicator *Communicator
	purpose      purpose
	number       uint64 // among the group's elections of that purpose
	messages     *p2p.TagSpace
	ctx          context.Context // ends when the election has been decided

	own           report        // what this rank tells a coordinator; only the election's goroutine uses it
	transientErrs chan error    // failures that may pass, for a call that is waiting
	done          chan struct{} // closed once err is set, and own has the elected roll if that is nil
	err           error
}

// A roll has, for each member, its entry or one of the values below.
// Where reports differ, the least value counts. Serial number 1 is the world's, and so is never elected.
type roll []uint64

const (
	lost    = 0         // it is gone, but may be running
	ended   = 1         // it is known to have ended
	unknown = 1<<64 - 1 // in the roll of a member that has accepted no proposal
)

func (r roll) checksum() uint32 { return crc32.ChecksumIEEE(element.Bytes(r)) }

// A decision is how an election ended: with the checksum of its roll, or else for want of a quorum, with
// how many members took part and how many may be alive.
type decision struct {
	checksum           uint32
	voters, electorate int
}

// outcome packs a decision for a notice. The electorate is 0 unless the election has failed.
func (d decision) outcome() uint64 {
	return uint64(d.electorate)<<32 | uint64(d.voters) | uint64(d.checksum)
}

func decisionOf(outcome uint64) decision {
	if outcome>>32 == 0 {
		return decision{checksum: uint32(outcome)}
	}
	return decision{voters: int(uint32(outcome)), electorate: int(outcome >> 32)}
}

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
func startElection(c *Communicator, p purpose, number, entry uint64) *election {
	members := c.members
	ctx, stop := context.WithCancel(context.Background())
	e := &election{
		communicator: c, purpose: p, number: number, messages: members.TagSpace(p2p.Agreements), ctx: ctx,
		own: make(report, 1+members.Size()), transientErrs: make(chan error), done: make(chan struct{}),
	}
	c.series[p].stop.Store(&stop)
	if e.latest().Number >= number {
		stop()
	}
	go func() {
		defer close(e.done)
		defer stop()
		e.err = e.run(entry)
	}()
	return e
}

// latest returns the latest election of this one's purpose that is known to have been decided.
func (e *election) latest() wire.Election { return e.communicator.known().Elections[e.purpose] }

func (e *election) tag() int { return int(e.number%(1<<28))*len(wire.Purposes) + int(e.purpose) }

// run plays this rank's part, and returns nil if this rank is elected. It follows each lower rank
// in turn for as long as they prove to be gone, and coordinates if none is left.
//
// A decision reaches every member, the coordinator included, as a notice that cancels ctx. So the
// steps normally end with that context's error, and the outcome is read from the notice. That has
// only a checksum of the roll. A member that has accepted no proposal, or another one, was taken for
// gone by the coordinator that decided, and is left out.
func (e *election) run(entry uint64) error {
	rank, err := e.communicator.members.Rank(), link.ErrPeerGone
	for member := range e.own.roll() {
		e.own.roll()[member] = e.observe(member)
	}
	e.own.roll()[rank] = entry
	for coordinator := 0; coordinator < rank && errors.Is(err, link.ErrPeerGone); coordinator++ {
		err = e.follow(coordinator)
	}
	if errors.Is(err, link.ErrPeerGone) {
		err = e.coordinate()
	}
	if e.messages.Err() != nil || e.ctx.Err() == nil {
		return cmp.Or(e.messages.Err(), err, leftOutError(e.purpose))
	}
	latest, elected := e.latest(), e.own.roll()
	switch d := decisionOf(latest.Outcome); {
	case latest.Number == e.number && d.electorate > 0:
		return noQuorumError(d)
	case latest.Number != e.number || e.own.ballot() == 0 || d.checksum != elected.checksum() || elected[rank] <= ended:
		return leftOutError(e.purpose)
	}
	return nil
}

// observe returns what this rank knows of a member: lost, ended or unknown. It may wait for a dial
// that shows whether a member that is gone has ended. If no quorum is required, all such have.
func (e *election) observe(rank int) uint64 {
	fate := e.communicator.members.Fate(rank)
	if fate == nil {
		return unknown
	}
	hasEnded := !e.communicator.job.Quorum || fate.Ended(e.ctx)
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
	if d, ok := voters.quorum(); !ok {
		e.announce(d)
		return nil
	}
	proposal[0], e.own = uint64(1+e.communicator.members.Rank()), proposal

	if err := e.forEachFollower(func(rank int) error { return e.send(rank, proposal) }); err != nil {
		return err
	}
	if err := e.forEachFollower(func(rank int) error { return e.receive(rank, nil) }); err != nil {
		return err
	}
	d, ok := e.stillPresent(proposal.roll()).quorum()
	if ok {
		d = decision{checksum: proposal.roll().checksum()}
	}
	e.announce(d)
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
func (r roll) quorum() (count decision, ok bool) {
	lowestVotes := false
	for _, serial := range r {
		if serial > ended {
			count.voters++
			lowestVotes = lowestVotes || count.electorate == 0
		}
		if serial != ended {
			count.electorate++
		}
	}
	return count, 2*count.voters > count.electorate || 2*count.voters == count.electorate && lowestVotes
}

// announce sends the decision to every member, this rank included, unless the election is over.
func (e *election) announce(d decision) {
	if e.ctx.Err() == nil { // otherwise observe may have given up waiting
		notice := wire.Notice{Shrinking: e.purpose == forShrink}
		notice.Elections[e.purpose] = wire.Election{Number: e.number, Outcome: d.outcome()}
		e.communicator.members.Tell(notice)
	}
}

// forEachFollower takes a step with each higher rank. It is no error for one to be gone.
func (e *election) forEachFollower(step func(rank int) error) error {
	for rank := e.communicator.members.Rank() + 1; rank < e.communicator.members.Size(); rank++ {
		err := step(rank)
		if err != nil && !errors.Is(err, link.ErrPeerGone) {
			return err
		}
	}
	return nil
}

func (e *election) send(to int, r report) error {
	return e.retry(func() error { return e.messages.Send(e.ctx, to, e.tag(), element.Bytes(r)) })
}

func (e *election) receive(from int, r report) error {
	return e.retry(func() error {
		_, err := e.messages.Recv(e.ctx, from, e.tag(), element.Bytes(r))
		return err
	})
}

// retryPause is the time between attempts to reach a living rank, for instance while
// descriptors are short.
const retryPause = 50 * time.Millisecond

// retry repeats a call until it succeeds, its peer is gone, or the election is over. Any other failure
// may pass, and the other members rely on this one, so it must not end the election. It is handed to
// the call that is waiting, if there is one, which returns it and may be called again.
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
