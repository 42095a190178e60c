// Package collsim runs the ranks of a collective call as goroutines, over a network that is
// as strict as the contract allows. Every send waits for its receive, and bytes arrive only
// when the receiver waits for them. The network reports misuse and deadlock at once, and it
// counts what the call costs.
package collsim

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/gomca/gomca/framework/coll"
)

// A Cost is what a call took.
type Cost struct {
	// Rounds is the length of the longest chain of messages that wait for each other.
	Rounds int
	// Bytes holds what each rank sent to each.
	Bytes [][]int
}

// Run makes calls[i] on rank i, which is on hosts[i]. It returns the first misuse of the
// network, or else the ranks' errors.
func Run(suppliers []coll.Supplier, hosts []int, calls []coll.Call) (Cost, error) {
	return Job{Suppliers: suppliers, Hosts: hosts}.Run(func(p Process) error { return p.Run(&calls[p.Rank()]) })
}

// A Job is the ranks of one communicator.
type Job struct {
	Suppliers []coll.Supplier
	// Hosts has the host of each rank.
	Hosts []int
	// Unshared are the ranks whose transport shares no memory.
	Unshared []int
}

// A Process is one rank of a running job.
type Process struct {
	*coll.Driver
	// HasModule says whether the communicator got a module when the job began.
	HasModule bool

	rank *rank
}

// Run offers the communicator to the suppliers' modules, runs a program on each rank, and closes the
// communicator. It returns the first misuse of the network, or else the ranks' errors.
func (j Job) Run(program func(Process) error) (Cost, error) {
	hosts := j.Hosts
	n := &network{running: len(hosts), sends: map[pair][]*transfer{}, receives: map[pair][]*transfer{}}
	n.changed.L = &n.mu
	for i := range hosts {
		n.ranks = append(n.ranks, &rank{network: n, number: i, unshared: slices.Contains(j.Unshared, i)})
		n.cost.Bytes = append(n.cost.Bytes, make([]int, len(hosts)))
	}
	errs := make([]error, len(hosts))
	var all sync.WaitGroup
	for i, r := range n.ranks {
		all.Go(func() {
			defer func() { r.finish(recover(), errs[i]) }()
			p := Process{Driver: coll.NewDriver(j.Suppliers, r, i, hosts), rank: r}
			defer p.Close()
			p.HasModule, errs[i] = p.OpenModule()
			if errs[i] == nil {
				errs[i] = program(p)
			}
		})
	}
	all.Wait()
	if n.fault != nil {
		return n.cost, n.fault
	}
	return n.cost, errors.Join(errs...)
}

// Pause returns when no other rank can go on, because each waits, pauses or has finished.
func (p Process) Pause() {
	r := p.rank
	r.mu.Lock()
	defer r.mu.Unlock()
	r.paused = append(r.paused, r)
	r.stopLocked()
	for slices.Contains(r.paused, r) && r.fault == nil {
		r.changed.Wait()
	}
}

// A pair names an ordered stream of messages. Wake-ups have one of their own, so that a lost or surplus
// one is a deadlock, and is never taken for data.
type pair struct {
	from, to int
	wakes    bool
}

type network struct {
	mu              sync.Mutex // guards the network and its ranks
	changed         sync.Cond
	ranks           []*rank
	sends, receives map[pair][]*transfer // not yet matched
	running         int                  // ranks that neither wait nor have finished
	paused          []*rank
	fault           error
	cost            Cost
}

// A transfer is a send or a receive.
type transfer struct {
	pair
	owner  *rank
	isSend bool
	buf    []byte
	data   []byte // the message
	round  int    // in which it began, and once it is matched, in which it ended
	done   bool
}

func (t *transfer) String() string {
	switch {
	case t.wakes && t.isSend:
		return fmt.Sprintf("rank %d wakes rank %d", t.from, t.to)
	case t.wakes:
		return fmt.Sprintf("rank %d sleeps until rank %d publishes", t.to, t.from)
	case t.isSend:
		return fmt.Sprintf("rank %d sends %d bytes to rank %d", t.from, len(t.buf), t.to)
	}
	return fmt.Sprintf("rank %d receives from rank %d", t.to, t.from)
}

// A rank is one rank's [coll.Network].
type rank struct {
	*network
	number   int
	unshared bool
	round    int
	started  []*transfer
	awaited  int // the transfers that it waits for and that are not done
	waiting  []*transfer
}

func (n *network) failLocked(format string, args ...any) {
	if n.fault == nil {
		n.fault = fmt.Errorf(format, args...)
	}
	n.changed.Broadcast()
}

func overlap(a, b []byte) bool {
	x, y := uintptr(unsafe.Pointer(unsafe.SliceData(a))), uintptr(unsafe.Pointer(unsafe.SliceData(b)))
	return max(x, y) < min(x+uintptr(len(a)), y+uintptr(len(b)))
}

func (r *rank) start(p pair, buf []byte, isSend bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	t := &transfer{pair: p, owner: r, isSend: isSend, buf: buf, round: r.round}
	for _, other := range r.started {
		if (!isSend || !other.isSend) && overlap(buf, other.buf) {
			r.failLocked("%v while %v, and their buffers overlap", t, other)
		}
	}
	r.started = append(r.started, t)
	if isSend {
		t.data = bytes.Clone(buf)
		r.sends[p] = append(r.sends[p], t)
		r.cost.Bytes[p.from][p.to] += len(buf)
	} else {
		r.receives[p] = append(r.receives[p], t)
	}
	if len(r.sends[p]) == 0 || len(r.receives[p]) == 0 {
		return
	}
	send, receive := r.sends[p][0], r.receives[p][0]
	r.sends[p], r.receives[p] = r.sends[p][1:], r.receives[p][1:]
	receive.data = send.data
	if len(send.data) > len(receive.buf) {
		r.failLocked("%v, which has room for %d", send, len(receive.buf))
	}
	round := 1 + max(send.round, receive.round)
	r.cost.Rounds = max(r.cost.Rounds, round)
	r.completeLocked(send, round)
	r.completeLocked(receive, round)
}

func (n *network) completeLocked(t *transfer, round int) {
	t.round, t.done = round, true
	if owner := t.owner; slices.Contains(owner.waiting, t) {
		owner.awaited--
		if owner.awaited == 0 {
			n.running++
			n.changed.Broadcast()
		}
	}
}

// stopLocked notes that one rank fewer is running, and looks for a deadlock.
func (n *network) stopLocked() {
	n.running--
	if n.running > 0 {
		return
	}
	if len(n.paused) > 0 {
		n.paused = n.paused[1:]
		n.running++
		n.changed.Broadcast()
		return
	}
	var stuck []string
	for _, r := range n.ranks {
		if i := slices.IndexFunc(r.waiting, func(t *transfer) bool { return !t.done }); i >= 0 {
			stuck = append(stuck, r.waiting[i].String())
		}
	}
	if len(stuck) > 0 {
		n.failLocked("deadlock: %s (a send may wait for its receive, and the framework sends messages too if the ranks' signatures differ)", strings.Join(stuck, "; "))
	}
}

// wait waits for the transfers that were started from an index on.
func (r *rank) wait(first int) (received int, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.waiting = r.started[first:]
	for _, t := range r.waiting {
		if !t.done {
			r.awaited++
		}
	}
	if r.awaited > 0 {
		r.stopLocked()
	}
	for r.awaited > 0 && r.fault == nil {
		r.changed.Wait()
	}
	for _, t := range r.waiting {
		r.round = max(r.round, t.round)
		if !t.isSend {
			received += copy(t.buf, t.data)
		} else if !bytes.Equal(t.buf, t.data) {
			r.failLocked("%v, and changes them before it has waited", t)
		}
	}
	r.started, r.waiting = r.started[:first], nil
	return received, r.fault
}

func (r *rank) finish(panicked any, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if panicked != nil {
		r.failLocked("rank %d panics: %v\n%s", r.number, panicked, debug.Stack())
	} else if err != nil && !errors.Is(err, coll.ErrMismatch) {
		r.failLocked("rank %d fails: %w", r.number, err)
	}
	r.stopLocked()
}

func (r *rank) StartSend(to int, buf []byte) { r.start(pair{from: r.number, to: to}, buf, true) }

func (r *rank) StartRecv(from int, buf []byte) { r.start(pair{from: from, to: r.number}, buf, false) }

func (r *rank) Wait() (int, error) { return r.wait(0) }

func (r *rank) Exchange(to int, out []byte, from int, in []byte) (int, error) {
	first := len(r.started)
	if from >= 0 {
		r.StartRecv(from, in)
	}
	if to >= 0 {
		r.StartSend(to, out)
	}
	return r.wait(first)
}

func (r *rank) SharesMemory() bool { return !r.unshared }

// Watch polls in half of the waits, so that some end without sleep and others race with the publisher.
func (r *rank) Watch(word *atomic.Uint64, value uint64) {
	for polls := rand.IntN(16) - 7; polls > 0 && word.Load() < value; polls-- {
		runtime.Gosched()
	}
}

func (r *rank) Sleep(rank int, _ func() []int) error {
	return r.wakeUp(pair{from: rank, to: r.number, wakes: true}, false)
}

func (r *rank) Wake(rank int) error {
	return r.wakeUp(pair{from: r.number, to: rank, wakes: true}, true)
}

// wakeUp makes one side of a wake-up, and waits for the other.
func (r *rank) wakeUp(p pair, isSend bool) error {
	first := len(r.started)
	r.start(p, nil, isSend)
	_, err := r.wait(first)
	return err
}
