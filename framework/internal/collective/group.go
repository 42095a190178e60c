// Package collective is what the ranks of a communicator do together. It numbers their
// collective calls and sees that a failure reaches them all (call.go, notice.go), and it makes
// new communicators (split.go, series.go), revokes them (revoke.go) and runs calls in the background
// (start.go, duplicate.go). Package coll checks each call and moves its data.
//
// One collective call runs at a time, and so does one election of each purpose. Notices are heard inside the
// monitor of the rank's poller, and what they change is atomic, so that calls read it outside.
package collective

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gomca/gomca/framework/coll"
	"github.com/gomca/gomca/framework/internal/heap"
	"github.com/gomca/gomca/framework/internal/p2p"
	"github.com/gomca/gomca/framework/internal/progress"
	"github.com/gomca/gomca/framework/internal/wire"
)

// A Job is what all of a rank's groups share.
type Job struct {
	Endpoint     *p2p.Endpoint
	Poller       *progress.Poller
	Heap         *heap.Heap
	Suppliers    []coll.Supplier // the same on every rank
	Quorum       bool            // only one side of a cut network may go on
	Policy       progress.Policy // the poller's
	SharesMemory []bool          // by world rank: whether the transport to it does
	Hosts        []int           // by world rank: a number that is equal on one host
	NotesServed  bool            // Served will be called

	rank    int // in the job
	watcher watcher
	// These are inside the monitor.
	groups map[uint64]*Group // those that have not been closed, by serial number
	served map[string]bool   // the components of those that have
}

// A Group is one rank's part in a communicator.
type Group struct {
	job     *Job
	members *p2p.Group
	driver  *coll.Driver // set inside the monitor, before the first call
	network network

	state        atomic.Uint64               // a state
	notice       atomic.Pointer[wire.Notice] // nil until there has been news
	moduleClosed sync.Once

	series    [len(wire.Purposes)]series
	lineage   *lineage
	duplicate *Group // on which its Starts run; inside the monitor, and nil until any member needs it

	starterMu sync.Mutex
	starter   *starter // nil until the first Start
}

// World returns the group of all ranks. It must be the job's first, so that every rank
// gives it the same serial number.
func (j *Job) World(rank int) (*Group, error) {
	j.rank = rank
	j.groups, j.served, j.watcher.poller = map[uint64]*Group{}, map[string]bool{}, j.Poller
	j.Poller.Do(func() {
		j.Endpoint.Missing = missingGroups{j}
		j.watcher.source.Start(j.Poller, &j.watcher)
	})
	g, err := j.newGroup(nil)
	if err != nil {
		return nil, err
	}
	members := make([]p2p.Member, len(j.Hosts))
	for i := range members {
		members[i] = p2p.Member{WorldRank: i, Serial: g.members.Serial()}
	}
	g.open(rank, members)
	return g, nil
}

// missingGroups implements [p2p.MissingGroups], in duplicate.go and revoke.go.
type missingGroups struct{ job *Job }

// newGroup returns a group that must be opened or closed. It derives from parent, unless that is nil.
func (j *Job) newGroup(parent *Group) (g *Group, err error) {
	j.Poller.Do(func() { g, err = j.addGroup(parent, 0) })
	return g, err
}

// addGroup is newGroup inside the monitor. With a serial number of 0, the group gets the next.
func (j *Job) addGroup(parent *Group, serial uint64) (*Group, error) {
	g := &Group{job: j, network: network{job: j, sharesMemory: true}}
	members, err := j.Endpoint.NewGroup(g, serial)
	if err != nil {
		return nil, err
	}
	g.members, g.network.messages = members, members.Context(p2p.Collectives)
	j.groups[members.Serial()] = g
	g.deriveFrom(parent)
	return g, nil
}

// open says who the members are, and prepares the group for calls.
func (g *Group) open(rank int, members []p2p.Member) {
	g.job.Poller.Do(func() {
		g.members.Open(rank, members)
		g.openDuplicate()
	})
	g.chooseAlgorithms()
}

// chooseAlgorithms gives the group its driver. That runs components' code, so it is done outside the monitor.
func (g *Group) chooseAlgorithms() {
	rank, hosts := g.members.Rank(), make([]int, g.members.Size())
	for i := range hosts {
		worldRank := g.members.WorldRank(i)
		hosts[i] = g.job.Hosts[worldRank]
		g.network.sharesMemory = g.network.sharesMemory && (i == rank || g.job.SharesMemory[worldRank])
	}
	driver := coll.NewDriver(g.job.Suppliers, &g.network, rank, hosts)
	g.job.Poller.Do(func() { g.driver = driver })
}

// Close follows that of the endpoint, which has failed every call. It releases the groups.
func (j *Job) Close() {
	var groups []*Group
	j.Poller.Do(func() { groups = slices.Collect(maps.Values(j.groups)) })
	for _, g := range groups {
		g.release(false)
	}
}

// Close fails the group's calls and tells the other members, who take it for a death if died is set.
// That ends a Shrink that is waiting, so its lock is soon free. An election that a cancelled Shrink
// has left is stopped, and its result closed.
func (g *Group) Close(died bool) error {
	err := g.members.Close(died)
	g.release(died)
	return err
}

// release frees what the group has beside its messages, which have all failed.
func (g *Group) release(died bool) {
	g.job.Poller.Do(func() {
		g.addServed(g.job.served)
		delete(g.job.groups, g.members.Serial())
	})
	g.endElections(died)
	g.endStarts(died)
	g.closeModuleIfDone()
}

// closeModuleIfDone closes the group's module, and so gives its shared memory back, if no call is running
// and none can reach it again. It is called when the group closes or breaks and at the end of each call,
// so that whichever comes last does it.
//
// It reads the failure and then the state, and Run does the reverse. So a call that it does not see
// running sees the failure, and returns before it reaches the driver.
func (g *Group) closeModuleIfDone() {
	notice, failed := g.notice.Load(), g.network.messages.Err() != nil
	s := state(g.state.Load())
	if s.running() || !failed && !fails(notice, s.number()+1) {
		return
	}
	g.moduleClosed.Do(func() {
		var driver *coll.Driver
		g.job.Poller.Do(func() { driver = g.driver })
		if driver != nil {
			driver.Close()
		}
	})
}

// Number returns the number by which dumps and traces know the communicator. A duplicate has its group's.
func (g *Group) Number() uint64 { return g.members.Serial() % wire.DuplicateOffset }

// String implements [p2p.Owner].
func (g *Group) String() string {
	if g.Number() != g.members.Serial() {
		return fmt.Sprint("a Start of communicator ", g.Number())
	}
	return fmt.Sprint("communicator ", g.Number())
}

// Members returns the group that carries the messages.
func (g *Group) Members() *p2p.Group { return g.members }

// Components is [coll.Driver.Components].
func (g *Group) Components() map[string]string { return g.driver.Components() }
