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

// accessTrial has rank 0 use all of a window of rank 1.
func (r *runner) accessTrial(ctx context.Context, c protocol.Command) (trial, error) {
	frame, err := r.frame(c.Size)
	if err == nil {
		r.recv, err = r.heap.recv.reserve(c.Size, nil)
	}
	if err != nil {
		return trial{}, err
	}
	if r.rank == 1 {
		return r.ownerTrial(ctx, c, frame)
	}
	key, _, err := r.comm.RecvBytes(ctx, r.peer, tagData)
	if err != nil {
		return trial{}, err
	}
	remote, err := r.comm.Open(ctx, key)
	if err != nil {
		return trial{}, err
	}
	t, buf := trial{close: remote.Close}, r.recv
	var access func() error
	switch put := c.Op == protocol.Put; {
	case c.Op == protocol.FetchAdd:
		access = func() error { _, err := remote.FetchAdd(ctx, 0, 1); return err }
	case put && r.localCopy:
		access = func() error { copy(frame, buf); return nil }
	case put && r.byKey:
		access = func() error { return r.comm.Put(ctx, key, 0, buf) }
	case put:
		access = func() error { return remote.Put(ctx, 0, buf) }
	case r.localCopy:
		access = func() error { copy(buf, frame); return nil }
	case r.byKey:
		access = func() error { return r.comm.Get(ctx, key, 0, buf) }
	default:
		access = func() error { return remote.Get(ctx, 0, buf) }
	}
	t.refresh = func() { fill(buf, c.Seed, r.rank, 0) }
	if c.Op == protocol.Get {
		t.refresh = func() { fill(frame, c.Seed, r.peer, 0) }
		t.check = func() error { return r.check(c) }
	}
	t.run = func(iters int) error {
		for range iters {
			if err := access(); err != nil {
				return err
			}
		}
		return r.comm.Send(ctx, r.peer, tagSync, nil)
	}
	return t, nil
}

// ownerTrial is the other side of accessTrial: it keeps a window open, and waits for each loop to end.
func (r *runner) ownerTrial(ctx context.Context, c protocol.Command, frame []byte) (trial, error) {
	window, err := r.comm.Expose(frame, pool.ReadWrite)
	if err != nil {
		return trial{}, err
	}
	if err := r.comm.Send(ctx, r.peer, tagData, window.Key()); err != nil {
		return trial{}, errors.Join(err, window.Close())
	}
	var before uint64
	return trial{
		run: func(int) error {
			_, err := r.comm.Recv(ctx, r.peer, tagSync, nil)
			return err
		},
		refresh: func() {
			fill(frame, c.Seed, r.rank, 0)
			before = binary.NativeEndian.Uint64(frame)
		},
		check: func() error {
			if c.Op == protocol.FetchAdd && binary.NativeEndian.Uint64(frame)-before != uint64(c.Iters) {
				return errors.New("the counter has missed additions")
			}
			if c.Op == protocol.Put && !r.localCopy {
				r.recv = frame
				return r.check(c)
			}
			return nil
		},
		close: window.Close,
	}, nil
}
