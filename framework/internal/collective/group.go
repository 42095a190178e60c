// Package collective is what the ranks of a communicator do together. It numbers their
// collective calls and sees that a failure reaches them all (call.go, notice.go), and it makes
// new communicators (split.go, series.go), revokes them (revoke.go) and runs calls in the background
// (start.go). Package coll checks each call and moves its data.
//
// One collective call runs at a time, and so does one election of each purpose. Notices are heard inside the
// monitor of the rank's poller, and what they change is atomic, so that calls read it outside.
package collective

import (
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

	rank     int // in the job
	watcher  watcher
	groupsMu sync.Mutex
	groups   map[*Group]bool // those that are open
	served   map[string]bool // the components of those that have closed
}

// A Group is one rank's part in a communicator.
type Group struct {
	job     *Job
	members *p2p.Group
	driver  *coll.Driver
	network network

	closing atomic.Bool
	state   atomic.Uint64               // a state
	notice  atomic.Pointer[wire.Notice] // nil until there has been news

	series [len(wire.Purposes)]series
	family

	starterMu sync.Mutex
	starter   *starter // nil until the first Start
	// These are set only in the duplicate on which another group's Starts run, inside the monitor.
	runsStartsOf *Group
	revoked      chan struct{} // closed when this one has been
}

// World returns the group of all ranks. It must be the job's first, so that every rank
// gives it the same serial number.
func (j *Job) World(rank int) (*Group, error) {
	j.rank = rank
	j.groups, j.served, j.watcher.poller = map[*Group]bool{}, map[string]bool{}, j.Poller
	j.Poller.Do(func() { j.watcher.source.Start(j.Poller, &j.watcher) })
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

// newGroup returns a group that must be opened or closed. Its parent may be nil.
func (j *Job) newGroup(parent *Group) (*Group, error) {
	g := &Group{job: j, network: network{job: j, sharesMemory: true}}
	err := j.Endpoint.NewGroup(g, func(members *p2p.Group) {
		g.members, g.network.messages = members, members.Context(p2p.Collectives)
		parent.adopt(g)
	})
	if err != nil {
		return nil, err
	}
	return g, nil
}

// open says who the members are, and chooses the algorithms for them.
func (g *Group) open(rank int, members []p2p.Member) {
	hosts := make([]int, len(members))
	for i, m := range members {
		hosts[i] = g.job.Hosts[m.WorldRank]
		g.network.sharesMemory = g.network.sharesMemory && (i == rank || g.job.SharesMemory[m.WorldRank])
	}
	g.driver = coll.NewDriver(g.job.Suppliers, &g.network, rank, hosts)
	g.members.Open(rank, members)
	g.job.groupsMu.Lock()
	defer g.job.groupsMu.Unlock()
	g.job.groups[g] = true
}

// Close follows that of the endpoint, which has failed every call. It releases the groups.
func (j *Job) Close() {
	j.groupsMu.Lock()
	groups := slices.Collect(maps.Keys(j.groups))
	j.groupsMu.Unlock()
	for _, g := range groups {
		g.release(false)
	}
}

// closeDriverIfIdle is called by Close and at the end of each call, so that whichever comes last closes
// the module. A call that begins once closing is set fails before it reaches the driver.
func (g *Group) closeDriverIfIdle() {
	if !g.closing.Load() || state(g.state.Load()).running() {
		return
	}
	g.job.groupsMu.Lock()
	open := g.job.groups[g]
	if open {
		g.addServed(g.job.served)
	}
	delete(g.job.groups, g)
	g.job.groupsMu.Unlock()
	if open {
		g.driver.Close()
	}
}

// Close fails the group's calls and tells the other members, who take it for a death if died is set.
// That ends a Shrink that is waiting, so its lock is soon free. An election that a cancelled Shrink
// has left is stopped, and its result closed.
func (g *Group) Close(died bool) error {
	err := g.members.Close(died)
	g.job.Poller.Do(g.leaveFamily)
	g.release(died)
	return err
}

// release frees what the group has beside its messages, which have all failed.
func (g *Group) release(died bool) {
	g.endElections(died)
	g.closeStarter(died)
	g.closing.Store(true)
	g.closeDriverIfIdle()
}

// Members returns the group that carries the messages.
func (g *Group) Members() *p2p.Group { return g.members }

// Components is [coll.Driver.Components].
func (g *Group) Components() map[string]string { return g.driver.Components() }
