package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/gomca/gomca/framework/comm"
)

// firstIdleTag is above the tags that carry messages.
const firstIdleTag = 100

// greet is a set-up phase in which every rank talks to every other, the highest first.
func (r *runner) greet(ctx context.Context) error {
	var requests []comm.Request
	for peer := r.comm.Size() - 1; peer >= 0; peer-- {
		for i := 0; i < r.greeted && peer != r.rank; i++ {
			requests = append(requests, r.comm.Irecv(ctx, peer, tagData, make([]byte, 1024)), r.comm.Isend(ctx, peer, tagData, make([]byte, 1024)))
		}
	}
	return comm.WaitAll(requests...)
}

// gatherCrowd sets up what a working rank must put up with: idle peers, and receives that no
// message matches. Close ends those.
func (r *runner) gatherCrowd(ctx context.Context) error {
	if r.pair {
		r.peer = 1 - r.rank
		for idle := 2; idle < r.comm.Size(); idle++ {
			if _, err := r.comm.Recv(ctx, idle, tagSync, nil); err != nil {
				return err
			}
		}
	}
	if r.waiter {
		go func() { _, _ = r.comm.Recv(ctx, comm.AnySource, firstIdleTag, nil) }() // Close ends it
	}
	for n := range r.posted {
		r.comm.Irecv(ctx, r.peer, firstIdleTag+n, nil)
	}
	return nil
}

// standBy connects to both working ranks, and waits until they have gone.
func (r *runner) standBy(ctx context.Context) error {
	for worker := range 2 {
		if err := r.comm.Send(ctx, worker, tagSync, nil); err != nil {
			return err
		}
	}
	for worker := range 2 {
		if _, err := r.comm.Recv(ctx, worker, tagSync, nil); !errors.Is(err, comm.ErrPeerGone) {
			return errors.Join(fmt.Errorf("an idle rank stopped waiting for rank %d", worker), err)
		}
	}
	return nil
}
