package collective

import (
	"errors"
	"slices"
	"time"

	"github.com/gomca/gomca/framework/internal/link"
	"github.com/gomca/gomca/framework/internal/p2p"
)

// probePeriod is how often a sleeping rank looks whether any rank that it awaits has gone.
const probePeriod = 250 * time.Millisecond

// Sleep implements [coll.Network].
func (n *network) Sleep(rank int, awaited func() []int) error {
	n.job.Poller.Do(func() {
		n.awaited = awaited
		if n.probeTimer == nil {
			n.probeTimer = time.AfterFunc(probePeriod, n.probeAwaited)
		} else {
			n.probeTimer.Reset(probePeriod)
		}
	})
	_, _, err := n.messages.Exchange(n.ctx, wakeTag, -1, nil, rank, nil)
	n.job.Poller.Do(func() {
		n.awaited = nil
		n.probeTimer.Stop()
	})
	if err == nil {
		return nil
	}
	return explainTimeout(err, append(awaited(), rank))
}

// probeAwaited fails the call if it awaits a rank that has gone. Sleep's receive watches only one rank,
// and if that is late, nobody may be watching the ranks behind it.
//
// A probe connects to a rank, or reports its end. It is made among the program's messages, where a failure
// breaks nothing, since the rank may by now have done its part and closed.
func (n *network) probeAwaited() {
	var awaited []int
	n.job.Poller.Do(func() {
		awaited = n.awaitedRanks()
		if len(awaited) > 1 {
			n.probeTimer.Reset(probePeriod)
		}
	})
	for _, rank := range awaited {
		_, _, err := n.messages.Membership().TagSpace(p2p.Messages).Iprobe(rank, wakeTag)
		if errors.Is(err, link.ErrPeerGone) {
			n.job.Poller.Do(func() {
				if slices.Contains(n.awaitedRanks(), rank) {
					n.messages.Break(err)
				}
			})
		}
	}
}

// awaitedRanks is called inside the monitor. It returns nil except during Sleep.
func (n *network) awaitedRanks() []int {
	if n.awaited == nil {
		return nil
	}
	return n.awaited()
}

// Awaited returns the ranks that the call under way lacks, if it is sleeping on shared memory.
func (c *Communicator) Awaited() (ranks []int) {
	c.job.Poller.Do(func() { ranks = c.network.awaitedRanks() })
	return ranks
}

// Wake implements [coll.Network].
func (n *network) Wake(rank int) error {
	_, _, err := n.messages.Exchange(n.ctx, wakeTag, rank, nil, -1, nil)
	if err == nil {
		return nil
	}
	return explainTimeout(err, []int{rank})
}
