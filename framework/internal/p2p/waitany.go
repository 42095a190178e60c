package p2p

import (
	"context"
	"errors"

	"github.com/gomca/gomca/framework/internal/progress"
)

// briefPolls is how often WaitAny polls before it takes the trouble to wait.
const briefPolls = 64

var errTwoJobs = errors.New("comm: WaitAny has requests of two jobs")

// WaitAny ends one request, zeroes its element and returns its index. It returns -1
// if all are zero or ctx ends first.
func WaitAny[R ~handle](ctx context.Context, requests []R) (int, Status, error) {
	for {
		index, pending := firstDone(requests)
		if pending != nil && index < 0 {
			if ctx.Err() == nil && pollBriefly(pending) {
				continue
			}
			var err error
			if index, err = awaitAny(ctx, pending.context.endpoint.poller, requests); err != nil {
				return -1, noStatus, err
			}
		}
		if index >= 0 {
			status, err := Request(requests[index]).Wait()
			requests[index] = R{}
			return index, status, err
		}
		if pending == nil {
			return -1, noStatus, nil
		}
	}
}

// firstDone returns the index of a finished request, or -1 and any that is pending.
func firstDone[R ~handle](requests []R) (index int, pending *request) {
	for i := range requests {
		switch h := Request(requests[i]); {
		case h.receipt != nil || h.request != nil && h.request.done.Done():
			return i, nil
		case h.request != nil:
			pending = h.request
		}
	}
	return -1, pending
}

func pollBriefly(r *request) (worked bool) {
	for i := 0; i < briefPolls && !worked; i++ {
		worked = r.context.endpoint.poller.Poll(&progress.Never)
	}
	return worked
}

// awaitAny returns the index of a request that is spent or whose context has ended, or
// -1 when that or the end of a request has become likely.
func awaitAny[R ~handle](ctx context.Context, poller *progress.Poller, requests []R) (int, error) {
	var pending []*request
	for i := range requests {
		switch h := Request(requests[i]); {
		case h.request == nil:
		case h.pending() == nil:
			return i, nil
		case h.request.context.endpoint.poller != poller:
			return -1, errTwoJobs
		default:
			pending = append(pending, h.request)
		}
	}
	var change progress.Event
	watched := ctx.Done()
	for _, r := range pending {
		r.activateLink()
		poller.Forward(&r.done, &change)
		defer poller.Forward(&r.done, nil)
		if done := r.ctx.Done(); done != nil && done != watched {
			watched = done
			defer context.AfterFunc(r.ctx, func() { poller.Complete(&change) })()
		}
	}
	return -1, poller.Wait(ctx, &change)
}
