package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"time"

	"github.com/gomca/gomca/testsuite/bench/internal/protocol"
)

// besideTrial keeps both ranks in a ping-pong, while rank 0 times echoes from rank 1 on an
// ordinary socket. An iteration is one echo.
func (r *runner) besideTrial(ctx context.Context, c protocol.Command) (trial, error) {
	socket, err := r.socketRelay(ctx)
	if err != nil {
		return trial{}, err
	}
	var laps []time.Duration
	echoes := func(iters int) (err error) {
		word := make([]byte, c.Size)
		laps = laps[:0]
		for i := 0; i < iters && err == nil; i++ {
			start := time.Now()
			if r.rank == 0 {
				err = errors.Join(socket.pass(word), socket.take(word))
			} else {
				err = errors.Join(socket.take(word), socket.pass(word))
			}
			laps = append(laps, time.Since(start))
		}
		return err
	}
	run := func(iters int) (err error) {
		done := make(chan error, 1)
		go func() { done <- echoes(iters) }()
		// The ball is empty once rank 0 has its echoes.
		for ball := []byte{1}; len(ball) > 0 && err == nil; {
			if r.rank == 0 {
				ball = ball[:1-len(done)]
				err = r.comm.Send(ctx, r.peer, tagData, ball)
			}
			status, recvErr := r.comm.Recv(ctx, r.peer, tagData, ball)
			ball, err = ball[:status.Size], errors.Join(err, recvErr)
			if r.rank == 1 && err == nil {
				err = r.comm.Send(ctx, r.peer, tagData, ball)
			}
		}
		if err != nil {
			return err
		}
		return <-done
	}
	median := func() time.Duration { return slices.Sorted(slices.Values(laps))[len(laps)/2] }
	return trial{run: run, lap: median, close: socket.close}, nil
}

// A relay writes to the next rank and reads from the one before, on Unix sockets.
type relay struct {
	pass, take func(buf []byte) error
	close      func() error
}

func (r *runner) socketRelay(ctx context.Context) (relay, error) {
	listener, err := net.Listen("unix", fmt.Sprintf("%s.%d", os.Getenv(protocol.SocketEnv), r.rank))
	if err != nil {
		return relay{}, err
	}
	defer listener.Close()
	if err := r.meet(ctx); err != nil {
		return relay{}, err
	}
	out, err := net.Dial("unix", fmt.Sprintf("%s.%d", os.Getenv(protocol.SocketEnv), r.peer))
	if err != nil {
		return relay{}, err
	}
	in, err := listener.Accept()
	if err != nil {
		return relay{}, errors.Join(err, out.Close())
	}
	return relay{
		pass: func(buf []byte) error {
			_, err := out.Write(buf)
			return err
		},
		take: func(buf []byte) error {
			_, err := io.ReadFull(in, buf)
			return err
		},
		close: func() error { return errors.Join(in.Close(), out.Close()) },
	}, nil
}
