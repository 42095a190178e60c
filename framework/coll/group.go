package coll

import (
	"fmt"
	"slices"
	"sync/atomic"
)

// A Group is the ranks of a communicator, as an algorithm on one of them sees them.
//
// Messages have no tags. Those from one rank to another arrive in order, and each receive
// must have exactly its message's length. An empty buffer is neither sent nor received.
// A send may wait for its receive, so two ranks that send to each other use Exchange.
// After one error, every method that communicates returns it, and so does the call.
type Group struct {
	network    Network
	rank, size int
	hosts      [][]int
	hostOf     []int
	cube       Cube
	space      *workspace // nil until a call needs one, and after it
	budget     *budget    // of the component that is making a module, or has
	shared     []*Shared  // that module's
	err        error      // the first of the network
}

// A Network carries the messages of one rank's collective calls. Package comm has the
// real one, and package colltest simulates it.
type Network interface {
	// Exchange sends out while it receives into in, and returns the length of the message.
	// A rank of -1 means that there is no such side.
	Exchange(to int, out []byte, from int, in []byte) (int, error)
	// StartSend and StartRecv do not wait.
	StartSend(to int, buf []byte)
	StartRecv(from int, buf []byte)
	// Wait waits for all that have been started, and returns the bytes received.
	Wait() (int, error)

	// SharesMemory reports whether this rank reaches all the others through shared memory.
	SharesMemory() bool
	// Watch polls a word until it is at least value, or it is time to sleep.
	Watch(word *atomic.Uint64, value uint64)
	// Sleep waits for one Wake by a rank. Until it returns, any goroutine may ask which ranks are awaited.
	Sleep(rank int, awaited func() []int) error
	Wake(rank int) error
}

const nobody = -1

// Rank returns this rank's number.
func (g *Group) Rank() int { return g.rank }

// Size returns the number of ranks.
func (g *Group) Size() int { return g.size }

// Wrap returns the rank at which counting round the ring of ranks arrives.
func (g *Group) Wrap(rank int) int { return (rank%g.size + g.size) % g.size }

// Hosts returns the ranks on each host, in rising order. The caller must not change them.
func (g *Group) Hosts() [][]int { return g.hosts }

// Host returns the index in Hosts of a rank's host.
func (g *Group) Host(rank int) int { return g.hostOf[rank] }

// Cube returns this rank's place in the hypercube of all ranks.
func (g *Group) Cube() *Cube { return &g.cube }

func (g *Group) place(hosts []int) {
	index := map[int]int{}
	g.hostOf = make([]int, len(hosts))
	for rank, host := range hosts {
		if _, seen := index[host]; !seen {
			index[host] = len(g.hosts)
			g.hosts = append(g.hosts, nil)
		}
		g.hostOf[rank] = index[host]
		g.hosts[index[host]] = append(g.hosts[index[host]], rank)
	}
}

// Send sends buf to a rank.
func (g *Group) Send(to int, buf []byte) error { return g.Exchange(to, buf, nobody, nil) }

// Recv fills buf from a rank.
func (g *Group) Recv(from int, buf []byte) error { return g.Exchange(nobody, nil, from, buf) }

// Exchange is a Send and a Recv at the same time.
func (g *Group) Exchange(to int, out []byte, from int, in []byte) error {
	if g.err != nil {
		return g.err
	}
	var size int
	size, g.err = g.network.Exchange(g.peer(to, out), out, g.peer(from, in), in)
	if g.err == nil && size != len(in) {
		g.err = fmt.Errorf("coll: rank %d sent %d bytes where the algorithm expected %d", from, size, len(in))
	}
	return g.err
}

// peer returns the rank with which a buffer is to be traded, if any.
func (g *Group) peer(rank int, buf []byte) int {
	if len(buf) == 0 {
		return nobody
	}
	if rank < 0 || rank >= g.size {
		panic(fmt.Sprintf("coll: an algorithm names rank %d, but the ranks are 0 to %d", rank, g.size-1))
	}
	return rank
}

// StartSend starts a Send, whose buffer is lent until Wait.
func (g *Group) StartSend(to int, buf []byte) {
	if g.err == nil && g.peer(to, buf) != nobody {
		g.network.StartSend(to, buf)
	}
}

// StartRecv starts a Recv, whose buffer is lent until Wait.
func (g *Group) StartRecv(from int, buf []byte) {
	if g.err == nil && g.peer(from, buf) != nobody {
		g.workspace().expected += len(buf)
		g.network.StartRecv(from, buf)
	}
}

// Wait waits for every send and receive that has been started. The framework calls it
// too, when the algorithm has returned.
func (g *Group) Wait() error {
	if g.err != nil {
		return g.err
	}
	var size, expected int
	if g.space != nil {
		expected, g.space.expected = g.space.expected, 0
	}
	size, g.err = g.network.Wait()
	if g.err == nil && size != expected {
		g.err = fmt.Errorf("coll: %d bytes arrived where the algorithm expected %d", size, expected)
	}
	return g.err
}

// Scratch returns n bytes of any content, aligned for every element. They are the
// algorithm's until it returns or calls Scratch again.
func (g *Group) Scratch(n int) []byte {
	w := g.workspace()
	w.scratch = slices.Grow(w.scratch[:0], max(n, 64))
	return w.scratch[:n]
}
