package bench

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"time"
)

// An order describes one round. Rank 0 sends it, and both ranks run it.
type order struct {
	Lane   uint32 // an index into the lanes
	Stream bool   // messages go one way, back to back, instead of there and back
	Size   uint32 // zero asks for the growth of runDelay since the last such order
	Iters  uint32 // zero ends the job
	Seed   uint32
}

// A lane is one rank's end of a link, with the buffers that it uses there.
type lane struct {
	link
	rank    int
	out, in []byte
	scratch []byte
}

// run warms up, times the order's loop and checks what arrived.
func (l *lane) run(ctx context.Context, o order) (time.Duration, error) {
	out, in, want := l.out[:o.Size], l.in[:o.Size], l.scratch[:o.Size]
	loop := l.pingPong
	if o.Stream {
		loop = l.stream
	}
	if err := loop(ctx, out, in, o.Iters/8+1); err != nil {
		return 0, err
	}
	// New bytes after the warm-up, so that only the timed loop can satisfy the check.
	fill(out, o.Seed, l.rank)
	if err := l.pingPong(ctx, out[:1], in[:1], 2); err != nil {
		return 0, err
	}
	start := time.Now()
	if err := loop(ctx, out, in, o.Iters); err != nil {
		return 0, err
	}
	elapsed := max(time.Since(start), 1)

	if o.Stream && l.rank == 0 {
		in, want = in[:1], want[:1]
	}
	fill(want, o.Seed, 1-l.rank)
	if !bytes.Equal(in, want) {
		return 0, fmt.Errorf("a message of %d bytes arrived with wrong bytes", len(in))
	}
	return elapsed, nil
}

func (l *lane) pingPong(ctx context.Context, out, in []byte, iters uint32) (err error) {
	for turn := uint32(0); turn < 2*iters && err == nil; turn++ {
		if int(turn%2) == l.rank {
			err = l.send(ctx, out)
		} else {
			err = l.recv(ctx, in)
		}
	}
	return err
}

// stream sends from rank 0, and ends when one byte has come back.
func (l *lane) stream(ctx context.Context, out, in []byte, iters uint32) error {
	move, buf, reply, last := l.send, out, l.recv, in[:1]
	if l.rank == 1 {
		move, buf, reply, last = l.recv, in, l.send, out[:1]
	}
	for range iters {
		if err := move(ctx, buf); err != nil {
			return err
		}
	}
	return reply(ctx, last)
}

// fill writes bytes that depend on the round, the sender and their offset.
func fill(buf []byte, seed uint32, sender int) {
	const odd = 0x9e3779b97f4a7c15
	word := (uint64(seed)<<1 | uint64(sender)) * odd
	for ; len(buf) >= 8; buf, word = buf[8:], word+odd {
		binary.LittleEndian.PutUint64(buf, word)
	}
	for i := range buf {
		buf[i] = byte(word >> (8 * i))
	}
}
