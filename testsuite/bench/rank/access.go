package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/testsuite/bench/internal/protocol"
)

const (
	wordSize = 8
	maxKey   = 1024
)

// frame returns an allocation of exactly size bytes, the same one in every round.
func (r *runner) frame(size int) ([]byte, error) {
	if frame, ok := r.frames[size]; ok {
		return frame, nil
	}
	frame, err := r.comm.Alloc(size)
	if err != nil {
		return nil, err
	}
	writeLines(frame, 1)
	r.frames[size] = frame
	return frame, nil
}

// handoverTrial stamps and checks the frame's last word in every iteration. It fails if the timed
// loop had to map anything.
func (r *runner) handoverTrial(ctx context.Context, c protocol.Command) (trial, error) {
	size := c.Size
	if r.frameSize > 0 {
		size = r.frameSize
	}
	if size < wordSize {
		return trial{}, fmt.Errorf("a frame of %d bytes holds no word: use at least %d", size, wordSize)
	}
	var frame []byte
	if r.rank == 0 {
		var err error
		if frame, err = r.frame(size); err != nil {
			return trial{}, err
		}
	}
	key, stamp := make([]byte, maxKey), uint64(c.Seed)<<32
	misses := func() uint64 { return r.comm.Stats().Peers[r.peer].AttachMisses }
	var warmMisses uint64
	return trial{
		run: func(iters int) (err error) {
			for i := 0; i < iters && err == nil; i++ {
				stamp++
				if r.rank == 0 {
					err = r.giveFrame(ctx, frame, stamp)
				} else {
					err = r.takeFrame(ctx, key, size, stamp)
				}
			}
			return err
		},
		refresh: func() { warmMisses = misses() },
		check: func() error {
			if n := misses() - warmMisses; n > 0 {
				return fmt.Errorf("the mapping was not cached: %d misses in %d handovers", n, c.Iters)
			}
			return nil
		},
	}, nil
}

func (r *runner) giveFrame(ctx context.Context, frame []byte, stamp uint64) error {
	binary.LittleEndian.PutUint64(frame[len(frame)-wordSize:], stamp)
	window, err := r.comm.Expose(frame, pool.Read)
	if err != nil {
		return err
	}
	if err = r.comm.Send(ctx, r.peer, tagData, window.Key()); err == nil {
		_, err = r.comm.Recv(ctx, r.peer, tagSync, nil)
	}
	return errors.Join(err, window.Close())
}

// takeFrame receives a key into the space given, and answers once it has seen the stamp.
func (r *runner) takeFrame(ctx context.Context, key []byte, size int, stamp uint64) error {
	status, err := r.comm.Recv(ctx, r.peer, tagData, key)
	if err != nil {
		return err
	}
	view, err := r.comm.Attach(ctx, key[:status.Size])
	if err != nil {
		return err
	}
	if err := errors.Join(checkFrame(view.Bytes(), size, stamp), view.Close()); err != nil {
		return err
	}
	return r.comm.Send(ctx, r.peer, tagSync, nil)
}

func checkFrame(frame []byte, size int, stamp uint64) error {
	if len(frame) != size {
		return fmt.Errorf("the view has %d bytes, want %d", len(frame), size)
	}
	if got := binary.LittleEndian.Uint64(frame[size-wordSize:]); got != stamp {
		return fmt.Errorf("the frame ends with %#x, want %#x", got, stamp)
	}
	return nil
}

func (r *runner) getTrial(ctx context.Context, c protocol.Command) (trial, error) {
	if r.rank == 1 {
		return r.ownerTrial(ctx, c)
	}
	key, _, err := r.comm.RecvBytes(ctx, r.peer, tagData)
	if err != nil {
		return trial{}, err
	}
	if r.recv, err = r.heap.recv.reserve(c.Size, nil); err != nil {
		return trial{}, err
	}
	t := trial{check: func() error { return r.check(c) }}
	get := func() error { return r.comm.Get(ctx, key, 0, r.recv) }
	if r.localCopy {
		own, err := r.frame(c.Size)
		if err != nil {
			return trial{}, err
		}
		t.refresh = func() { fill(own, c.Seed, r.peer, 0) }
		get = func() error { copy(r.recv, own); return nil }
	}
	t.run = func(iters int) error {
		for range iters {
			if err := get(); err != nil {
				return err
			}
		}
		return r.comm.Send(ctx, r.peer, tagSync, nil)
	}
	return t, nil
}

// ownerTrial is the other side of getTrial: it keeps a window open, and waits for each loop to end.
func (r *runner) ownerTrial(ctx context.Context, c protocol.Command) (trial, error) {
	frame, err := r.frame(c.Size)
	if err != nil {
		return trial{}, err
	}
	window, err := r.comm.Expose(frame, pool.Read)
	if err != nil {
		return trial{}, err
	}
	if err := r.comm.Send(ctx, r.peer, tagData, window.Key()); err != nil {
		return trial{}, errors.Join(err, window.Close())
	}
	return trial{
		run: func(int) error {
			_, err := r.comm.Recv(ctx, r.peer, tagSync, nil)
			return err
		},
		refresh: func() { fill(frame, c.Seed, r.rank, 0) },
		close:   window.Close,
	}, nil
}
