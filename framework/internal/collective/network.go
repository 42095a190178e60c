package collective

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gomca/gomca/framework/internal/p2p"
	"github.com/gomca/gomca/framework/internal/progress"
	"github.com/gomca/gomca/framework/internal/ranks"
)

// A network is the [coll.Network] of the call under way.
type network struct {
	job          *Job
	sharesMemory bool
	pacer        progress.Pacer
	watch        watch
	awaited      func() []int // set during Sleep, inside the monitor
	probeTimer   *time.Timer  // runs probeAwaited during Sleep

	messages        *p2p.TagSpace
	ctx             context.Context // the caller's
	tag             int
	sends, receives []pending
}

// A pending is a request that Wait has yet to wait for, and the rank at its other end.
type pending struct {
	p2p.Request
	peer int
}

func (n *network) Exchange(to int, out []byte, from int, in []byte) (int, error) {
	size, awaited, err := n.messages.Exchange(n.ctx, n.tag, to, out, from, in)
	if err != nil {
		err = explainTimeout(err, []int{awaited})
	}
	return size, err
}

func (n *network) StartSend(to int, buf []byte) {
	n.sends = append(n.sends, pending{n.messages.Isend(n.ctx, to, n.tag, buf), to})
}

func (n *network) StartRecv(from int, buf []byte) {
	n.receives = append(n.receives, pending{n.messages.Irecv(n.ctx, from, n.tag, buf), from})
}

// Wait waits for every pending request, and returns the bytes received and the first error. It never
// waits long after a request has failed, since that aborts the others.
func (n *network) Wait() (received int, first error) {
	var awaited []int
	for i, requests := range [...][]pending{n.receives, n.sends} {
		for _, r := range requests {
			status, err := r.Wait()
			if err != nil {
				first, awaited = cmp.Or(first, err), append(awaited, r.peer)
			} else if i == 0 {
				received += status.Size
			}
		}
	}
	n.sends, n.receives = n.sends[:0], n.receives[:0]
	if first != nil {
		first = explainTimeout(first, awaited)
	}
	return received, first
}

// explainTimeout adds to a missed deadline the ranks that the call was waiting for.
func explainTimeout(err error, awaited []int) error {
	if !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	slices.Sort(awaited)
	return fmt.Errorf("%w while waiting for %s", err, ranks.Text(slices.Compact(awaited)))
}

func (n *network) SharesMemory() bool { return n.sharesMemory }
