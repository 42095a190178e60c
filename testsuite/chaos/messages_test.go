//go:build linux

package chaos

import (
	"errors"
	"slices"
	"time"

	"github.com/gomca/gomca/framework/comm"
)

// Every stream flows by itself until its receiver starts to drain. So whatever a
// receive asks for will come, and it needs no deadline: if it never returns, comm
// is at fault.

// maxBatch is how many requests a goroutine has in progress.
const maxBatch = 4

// steadyTag is the tag whose sends are never cancelled.
const steadyTag = 0

// sendStream sends to one rank with one tag, in a flood or a trickle.
func (r *rank) sendStream(to, tag int) {
	d := r.plan.dice("send", r.Rank(), to, tag)
	most := d.sizeClass(longest(r.plan.setups[r.Rank()], r.plan.setups[to]))
	pause := pick(d, 1, 10*time.Millisecond, 40*time.Millisecond)
	for open := true; !r.board.ranks[to].draining.Load() || r.board.ranks[to].gone(); {
		time.Sleep(d.upTo(pause))
		var waits []func() outcome
		for range 1 + d.IntN(maxBatch) {
			ctx := steady()
			if tag != steadyTag {
				ctx = d.context()
			}
			waits = append(waits, r.startSend(d, ctx, send{to: to, tag: tag, size: d.size(most)}))
		}
		if d.oneIn(8) {
			time.Sleep(d.upTo(5 * time.Millisecond)) // as if computing
		}
		for _, i := range d.Perm(len(waits)) {
			if o := waits[i](); o == peerGone || o == closed {
				open = false
			}
		}
		if !open {
			return
		}
	}
	for o := starved; o == starved; {
		o = r.startSend(d, steady(), send{to: to, tag: tag, size: labelSize + d.size(most-labelSize), last: true})()
	}
}

// startSend makes a Send or an Isend, and returns the way to its outcome.
func (r *rank) startSend(d dice, ctx *fuse, s send) (wait func() outcome) {
	buf := r.newBuffer(d, s.size)
	number := int(r.own.sendCount.Add(1) - 1)
	entry := &r.own.sends[number]
	*entry = s
	r.noise.fill(buf.bytes, labelOf(r.Rank(), number))
	entry.begun = true
	finish := func(err error) outcome {
		clear(buf.bytes) // whoever reads it late gets a corrupt message
		entry.outcome = r.judge(ctx, s.to, err)
		r.free(buf)
		return entry.outcome
	}
	if d.oneIn(2) {
		o := finish(r.Send(ctx, s.to, s.tag, buf.bytes))
		entry.before = int(r.own.sendCount.Load())
		return func() outcome { return o }
	}
	request := r.Isend(ctx, s.to, s.tag, buf.bytes)
	entry.before = int(r.own.sendCount.Load())
	return func() outcome {
		_, err := request.Wait()
		return finish(err)
	}
}

// An inbox is a buffer for receives, all zeros while none has it.
type inbox struct {
	buffer
	used int // by the latest message
}

// guardSize is how far beyond a message the buffer is checked.
const guardSize = 128

// A receiver is the one goroutine of a rank that receives.
type receiver struct {
	*rank
	dice
	inboxes [maxBatch]inbox
	ended   [ranks]bool // known to be gone
}

func (r *rank) receiveAll() {
	v := receiver{rank: r, dice: r.plan.dice("receive", r.Rank())}
	for i := range v.inboxes {
		v.inboxes[i].buffer = r.newBuffer(v.dice, maxSize+guardSize)
	}
	for r.busy() {
		if v.oneIn(6) {
			v.probeAndReceive()
		} else {
			v.receiveBatch()
		}
	}
	r.own.draining.Store(true)
	for _, from := range v.Perm(ranks) {
		v.drain(from)
	}
	for i := range v.inboxes {
		v.checkUntouched(&v.inboxes[i])
		r.free(v.inboxes[i].buffer)
	}
}

// want draws a source and a tag.
func (v *receiver) want() (source, tag int) {
	source, tag = v.IntN(ranks), v.IntN(tags)
	if v.oneIn(3) || v.ended[source] && !v.oneIn(8) {
		source = comm.AnySource
	}
	if v.oneIn(3) {
		tag = comm.AnyTag
	}
	return source, tag
}

func (v *receiver) receiveBatch() {
	var waits []func() *receipt
	source, tag := v.want()
	for i := range 1 + v.IntN(maxBatch) {
		if v.oneIn(2) {
			source, tag = v.want()
		}
		room := maxSize
		if v.oneIn(10) {
			room = v.size(maxSize)
		}
		waits = append(waits, v.startReceive(v.context(), source, tag, &v.inboxes[i], room))
	}
	for _, i := range v.Perm(len(waits)) {
		waits[i]()
	}
}

func (v *receiver) probeAndReceive() {
	source, tag := v.want()
	ctx, entry := v.context(), v.begin(source, tag)
	entry.probe = true
	status, err := v.Probe(ctx, source, tag)
	v.end(ctx, entry, status, err)
	if err == nil {
		v.startReceive(v.context(), status.Source, status.Tag, &v.inboxes[0], status.Size)()
	}
}

// drain receives from a rank until each of its streams has ended, or it has.
func (v *receiver) drain(from int) {
	for open := tags; open > 0; {
		switch entry := v.startReceive(steady(), from, comm.AnyTag, &v.inboxes[0], maxSize)(); {
		case entry.outcome == closed, entry.outcome == peerGone && !entry.matched():
			return
		case entry.numbered() && v.board.ranks[from].sends[numberOf(entry.label)%maxMessages].last:
			open--
		}
	}
}

// startReceive makes a Recv, RecvBytes or Irecv, and returns the way to its receipt.
func (v *receiver) startReceive(ctx *fuse, source, tag int, in *inbox, room int) (wait func() *receipt) {
	v.checkUntouched(in)
	entry, buf := v.begin(source, tag), in.bytes[:room]
	finish := func(status comm.Status, err error) *receipt {
		in.used = min(status.Size, room)
		if cut := errors.Is(err, comm.ErrTruncated); cut || err == nil {
			if cut != (status.Size > room) {
				v.failf("%d bytes into %d gave: %v", status.Size, room, err)
			}
			v.inspect(entry, buf[:in.used])
			err = nil
		}
		if err != nil {
			in.used = room
		}
		clear(buf[:in.used])
		if entry.mayRematch() || v.board.ranks[source].gone() {
			clear(buf) // a message that was taken back may have left some bytes
		}
		return v.end(ctx, entry, status, err)
	}
	switch v.IntN(5) {
	case 0:
		got, status, err := v.RecvBytes(ctx, source, tag)
		v.inspect(entry, got)
		if err == nil && len(got) != status.Size {
			v.failf("RecvBytes gave %d bytes of %d", len(got), status.Size)
		}
		v.end(ctx, entry, status, err)
	case 1, 2:
		finish(v.Recv(ctx, source, tag, buf))
	default:
		request := v.Irecv(ctx, source, tag, buf)
		return func() *receipt { return finish(request.Wait()) }
	}
	return func() *receipt { return entry }
}

func (v *receiver) checkUntouched(in *inbox) {
	if !allZero(in.bytes[:in.used+guardSize]) {
		v.failf("a buffer was written beyond its %d bytes, or after its receive returned", in.used)
	}
}

func (v *receiver) begin(source, tag int) *receipt {
	entry := &v.own.receipts[v.own.receiptCount.Add(1)-1]
	entry.wantSource, entry.wantTag = source, tag
	return entry
}

func (v *receiver) inspect(entry *receipt, payload []byte) {
	label, intact := v.noise.read(payload)
	entry.got, entry.label, entry.corrupt = len(payload), label, !intact
}

func (v *receiver) end(ctx *fuse, entry *receipt, status comm.Status, err error) *receipt {
	entry.source, entry.tag, entry.size = status.Source, status.Tag, status.Size
	entry.outcome = v.judge(ctx, entry.wantSource, err)
	if blamed, ok := errors.AsType[*comm.PeerError](err); ok && blamed.Rank != status.Source || err == nil && !entry.matched() {
		v.failf("the status %+v came with: %v", status, err)
	}
	switch {
	case entry.outcome == peerGone:
		v.ended[status.Source] = true
	case entry.outcome == succeeded && !entry.probe:
		v.own.counts[messageBytes].Add(int64(entry.got))
		if v.own.counts[messages].Add(1)%16 == 0 || entry.got > 16*kib {
			v.samplePath(status.Source)
		}
	}
	return entry
}

// samplePath counts how a peer's latest message moved, so that a run can show
// that it took every path.
func (r *rank) samplePath(peer int) {
	stats := r.Stats().Peers[peer]
	for _, name := range []string{stats.Transport, stats.CopyPath} {
		if c := slices.Index(counterNames[:], name); c >= 0 {
			r.own.counts[c].Add(1)
		}
	}
}
