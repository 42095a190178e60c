package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"

	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/testsuite/bench/internal/protocol"
)

// before returns the rank that is so many places before this one in the ring.
func (r *runner) before(places int) int { return (r.rank + r.comm.Size() - places) % r.comm.Size() }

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

// neighboursTrial has all of an iteration's requests in flight at once.
func (r *runner) neighboursTrial(ctx context.Context, c protocol.Command) (trial, error) {
	send, recv := make([]byte, c.Size), make([]byte, c.Window*stride(c.Size))
	requests := make([]comm.Request, 0, 2*c.Window)
	return trial{
		run: func(iters int) (err error) {
			for i := 0; i < iters && err == nil; i++ {
				requests = requests[:0]
				for n := range c.Window {
					requests = append(requests,
						r.comm.Irecv(ctx, r.before(n+1), tagData, slot(recv, c.Size, n)),
						r.comm.Isend(ctx, (r.rank+n+1)%r.comm.Size(), tagData, send))
				}
				err = comm.WaitAll(requests...)
			}
			return err
		},
		refresh: func() { fill(send, c.Seed+uint32(r.rank), 0, 0) },
		check: func() error {
			want := make([]byte, c.Size)
			for n := range c.Window {
				if fill(want, c.Seed+uint32(r.before(n+1)), 0, 0); !bytes.Equal(want, slot(recv, c.Size, n)) {
					return fmt.Errorf("the message from rank %d arrived with wrong bytes", r.before(n+1))
				}
			}
			return nil
		},
	}, nil
}
