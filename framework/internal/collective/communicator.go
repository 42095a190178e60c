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

// A Job is what all of a rank's communicators share.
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
	communicators map[uint64]*Communicator // those that have not been closed, by serial number
	served        map[string]bool          // the components of those that have
}

// A Communicator is one rank's part in a communicator.
type Communicator struct {
	job     *Job
	members *p2p.Membership
	driver  *coll.Driver // set inside the monitor, before the first call
	network network

	state        atomic.Uint64               // a state
	notice       atomic.Pointer[wire.Notice] // nil until there has been news
	moduleClosed sync.Once

	series    [len(wire.Purposes)]series
	lineage   *lineage
	duplicate *Communicator // on which its Starts run; inside the monitor, and nil until any member needs it

	starterMu sync.Mutex
	starter   *starter // nil until the first Start
}

// World returns the communicator of all ranks. It must be the job's first, so that every rank
// gives it the same serial number.
func (j *Job) World(rank int) (*Communicator, error) {
	j.rank = rank
	j.communicators, j.served, j.watcher.poller = map[uint64]*Communicator{}, map[string]bool{}, j.Poller
	j.Poller.Do(func() {
		j.Endpoint.Missing = missingGroups{j}
		j.watcher.source.Start(j.Poller, &j.watcher)
	})
	c, err := j.newCommunicator(nil)
	if err != nil {
		return nil, err
	}
	members := make([]p2p.Member, len(j.Hosts))
	for i := range members {
		members[i] = p2p.Member{WorldRank: i, Serial: c.members.Serial()}
	}
	c.open(rank, members)
	return c, nil
}

// missingGroups implements [p2p.MissingGroups], in duplicate.go and revoke.go.
type missingGroups struct{ job *Job }

// newCommunicator returns a communicator that must be opened or closed. It derives from parent, unless that is nil.
func (j *Job) newCommunicator(parent *Communicator) (c *Communicator, err error) {
	j.Poller.Do(func() { c, err = j.addCommunicator(parent, 0) })
	return c, err
}

// addCommunicator is newCommunicator inside the monitor. With a serial number of 0, the communicator gets the next.
func (j *Job) addCommunicator(parent *Communicator, serial uint64) (*Communicator, error) {
	c := &Communicator{job: j, network: network{job: j, sharesMemory: true}}
	members, err := j.Endpoint.NewMembership(c, serial)
	if err != nil {
		return nil, err
	}
	c.members, c.network.messages = members, members.TagSpace(p2p.Collectives)
	j.communicators[members.Serial()] = c
	c.deriveFrom(parent)
	return c, nil
}

// open says who the members are, and prepares the communicator for calls.
func (c *Communicator) open(rank int, members []p2p.Member) {
	c.job.Poller.Do(func() {
		c.members.Open(rank, members)
		c.openDuplicate()
	})
	c.chooseAlgorithms()
}

// chooseAlgorithms gives the communicator its driver. That runs components' code, so it is done outside the monitor.
func (c *Communicator) chooseAlgorithms() {
	rank, hosts := c.members.Rank(), make([]int, c.members.Size())
	for i := range hosts {
		worldRank := c.members.WorldRank(i)
		hosts[i] = c.job.Hosts[worldRank]
		c.network.sharesMemory = c.network.sharesMemory && (i == rank || c.job.SharesMemory[worldRank])
	}
	driver := coll.NewDriver(c.job.Suppliers, &c.network, rank, hosts)
	c.job.Poller.Do(func() { c.driver = driver })
}

// Close follows that of the endpoint, which has failed every call. It releases the communicators.
func (j *Job) Close() {
	var communicators []*Communicator
	j.Poller.Do(func() { communicators = slices.Collect(maps.Values(j.communicators)) })
	for _, c := range communicators {
		c.release(false)
	}
}

// Close fails the communicator's calls and tells the other members, who take it for a death if died is set.
// That ends a Shrink that is waiting, so its lock is soon free. An election that a cancelled Shrink
// has left is stopped, and its result closed.
func (c *Communicator) Close(died bool) error {
	err := c.members.Close(died)
	c.release(died)
	return err
}

// release frees what the communicator has beside its messages, which have all failed.
func (c *Communicator) release(died bool) {
	c.job.Poller.Do(func() {
		c.addServed(c.job.served)
		delete(c.job.communicators, c.members.Serial())
	})
	c.endElections(died)
	c.endStarts(died)
	c.closeModuleIfDone()
}

// closeModuleIfDone closes the communicator's module, and so gives its shared memory back, if no call is running
// and none can reach it again. It is called when the communicator closes or breaks and at the end of each call,
// so that whichever comes last does it.
//
// It reads the failure and then the state, and Run does the reverse. So a call that it does not see
// running sees the failure, and returns before it reaches the driver.
func (c *Communicator) closeModuleIfDone() {
	notice, failed := c.notice.Load(), c.network.messages.Err() != nil
	s := state(c.state.Load())
	if s.running() || !failed && !fails(notice, s.number()+1) {
		return
	}
	c.moduleClosed.Do(func() {
		var driver *coll.Driver
		c.job.Poller.Do(func() { driver = c.driver })
		if driver != nil {
			driver.Close()
		}
	})
}

// Number returns the number by which dumps and traces know the communicator. A duplicate has its communicator's.
func (c *Communicator) Number() uint64 { return c.members.Serial() % wire.DuplicateOffset }

// String implements [p2p.Owner].
func (c *Communicator) String() string {
	if c.Number() != c.members.Serial() {
		return fmt.Sprint("a Start of communicator ", c.Number())
	}
	return fmt.Sprint("communicator ", c.Number())
}

// Members returns the communicator that carries the messages.
func (c *Communicator) Members() *p2p.Membership { return c.members }

// Components is [coll.Driver.Components].
func (c *Communicator) Components() map[string]string { return c.driver.Components() }
