package p2p

import (
	"context"
	"fmt"
)

// Recv waits for a message and copies it into buf.
func (ts *TagSpace) Recv(ctx context.Context, source, tag int, buf []byte) (status Status, err error) {
	ts.endpoint.poller.Do(func() { status, err = ts.startReceive(ctx, opReceive, source, tag, buf).collect() })
	return status, err
}

// Irecv starts a Recv.
func (ts *TagSpace) Irecv(ctx context.Context, source, tag int, buf []byte) (h Request) {
	ts.endpoint.poller.Do(func() { h = ts.startReceive(ctx, opReceive, source, tag, buf).handle() })
	return h
}

// RecvNew is Recv into a buffer that is allocated when the size is known.
func (ts *TagSpace) RecvNew(ctx context.Context, source, tag int) (buf []byte, status Status, err error) {
	ts.endpoint.poller.Do(func() {
		r := ts.startReceive(ctx, opReceiveNew, source, tag, nil)
		r.wait()
		if r.err == nil {
			buf = r.buffer(r.status.Size)
		}
		status, err = r.collect()
	})
	return buf, status, err
}

// Probe waits for a message and leaves it to be received.
func (ts *TagSpace) Probe(ctx context.Context, source, tag int) (status Status, err error) {
	ts.endpoint.poller.Do(func() { status, err = ts.startReceive(ctx, opProbe, source, tag, nil).collect() })
	return status, err
}

// Iprobe is Probe that handles what has arrived, and does not wait.
func (ts *TagSpace) Iprobe(source, tag int) (status Status, found bool, err error) {
	ts.endpoint.poller.Do(func() {
		r := ts.startReceive(context.Background(), opProbe, source, tag, nil)
		if !r.done.Done() {
			ts.endpoint.poller.Poll(&r.done)
			r.cancel(nil)
		}
		status, err = r.collect()
	})
	return status, err == nil && status.Source != noRank, err
}

// startReceive posts a receive or probe, and sees that it will get its message or learn that it cannot.
func (ts *TagSpace) startReceive(ctx context.Context, op operation, source, tag int, buf []byte) *request {
	g := ts.group
	if uint(source+1) > uint(len(g.members)) || uint(tag+1) > maxTag+1 || ctx.Err() != nil {
		return ts.finished(ts.skipReceive(ctx, op, source, tag))
	}
	if source == Any && g.allOthersGone() {
		g.members[g.rank].peer.link.Drain() // what we have sent to ourselves still counts
	}
	r := ts.newRequest(ctx, op, source, tag, buf)
	ts.post(r)
	switch {
	case r.done.Done():
	case source != Any:
		g.bind(source).link.Expect()
	case !g.watchingAll:
		g.watchAll()
	}
	return r
}

// skipReceive returns the outcome of a receive that must not start.
func (ts *TagSpace) skipReceive(ctx context.Context, op operation, source, tag int) (Status, error) {
	switch size := len(ts.group.members); {
	case tag < Any || tag > maxTag:
		return noStatus, fmt.Errorf("comm: tag %d is out of range: use 0 to %d, or AnyTag", tag, maxTag)
	case source == Nobody:
		return nobodyStatus, ts.Err()
	case source < Any || source >= size:
		return noStatus, fmt.Errorf("comm: no rank %d to receive from: use 0 to %d, or AnySource", source, size-1)
	}
	return noStatus, ts.explainTimeout(ctx.Err(), op, source, tag)
}
