//go:build linux

package e2e

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/params"
)

// crashes are the ways in which a Close can run during a panic.
var crashes = map[string]func(t *testing.T, c *comm.Comm){
	"deferred": func(t *testing.T, c *comm.Comm) {
		require.PanicsWithValue(t, "a bug", func() {
			defer c.Close()
			panic("a bug")
		})
	},
	"recovered": func(t *testing.T, c *comm.Comm) {
		defer func() {
			require.NotNil(t, recover())
			require.NoError(t, c.Close())
		}()
		var empty []int
		_ = empty[c.Rank()]
	},
}

func TestACloseDuringAPanicIsADeath(t *testing.T) {
	onPaths(t, func(t *testing.T, p path) {
		for name, crash := range crashes {
			t.Run(name, func(t *testing.T) {
				run(t, 3, p.with(), func(r rank) {
					switch r.Rank() {
					case 0:
						r.expect(comm.AnySource, 0, 100, 1)
						_, err := r.Recv(r.ctx, comm.AnySource, 0, nil)
						r.gone(err, 1)
						require.ErrorContains(t, err, "panic")
						r.notify(2)
					case 1:
						r.ok(r.Send(r.ctx, 0, 0, pattern(100, 1)))
						crash(t, r.Comm)
					case 2:
						r.await(0)
					}
				})
			})
		}
	}, pathAuto, pathTCP)
}

// Rank 0 waits from before the panic, and rank 2 first uses the communicator after it.
func TestAPanicIsADeathOnlyInTheCommunicatorThatItCloses(t *testing.T) {
	run(t, 5, pathAuto.with(), func(r rank) {
		dup, err := r.Dup(r.ctx)
		r.ok(err)
		switch r.Rank() {
		case 0:
			early := dup.Irecv(r.ctx, comm.AnySource, 0, nil)
			r.notify(1)
			_, err := early.Wait()
			r.gone(err, 1)
		case 1:
			r.await(0)
			crashes["deferred"](t, dup)
			r.notify(2)
		case 2:
			r.await(comm.AnySource)
			_, err := dup.Recv(r.ctx, comm.AnySource, 0, nil)
			r.gone(err, 1)
		}
		r.barrier()
	})
}

// Rank 3 has no connection to rank 0, and must ask its neighbours.
func TestAbortGivesItsCauseToEveryRank(t *testing.T) {
	t.Parallel()
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 6, p.with(), func(r rank) {
			if r.Rank() == 0 {
				r.ok(r.Send(r.ctx, 1, 0, pattern(100, 0)))
				r.Abort(errors.New("the disk is full"))
				require.ErrorIs(t, r.Send(r.ctx, 1, 0, nil), comm.ErrClosed)
				return
			}
			if r.Rank() == 1 {
				r.expect(0, 0, 100, 0)
			} else {
				r.await(r.Rank() - 1)
			}
			status, err := r.Recv(r.ctx, comm.AnySource, 0, nil)
			r.gone(err, 0)
			require.Zero(t, status.Source)
			require.ErrorContains(t, err, "the disk is full")
			if r.Rank() < 5 {
				r.notify(r.Rank() + 1)
			}
			r.meet(0)
		})
	}, mainPaths...)
}

func TestRunAbortsUnlessItsFunctionSucceeds(t *testing.T) {
	failure := errors.New("bad input")
	for want, work := range map[string]func() error{
		"it called Close":           func() error { return nil },
		`it aborted: "bad input"`:   func() error { return failure },
		`it aborted: "panic: oops"`: func() error { panic("oops") },
	} {
		option := func(rank int) comm.Option {
			set, err := params.Load(params.Isolated(), params.With("size", "2"), params.With("rank", strconv.Itoa(rank)),
				params.With("rendezvous", t.TempDir()+"/../job"), params.With("secret", t.Name()))
			require.NoError(t, err)
			return comm.WithParams(set)
		}
		heard, master := make(chan error), option(0)
		go func() {
			heard <- comm.Run(t.Context(), func(ctx context.Context, c *comm.Comm) error {
				_, err := c.Recv(ctx, 1, 0, nil)
				return err
			}, master)
		}()
		worker := func() error {
			return comm.Run(t.Context(), func(context.Context, *comm.Comm) error { return work() }, option(1))
		}
		if strings.Contains(want, "panic") {
			require.PanicsWithValue(t, "oops", func() { _ = worker() })
		} else {
			require.Equal(t, work(), worker())
		}
		require.ErrorContains(t, <-heard, want)
	}
}

// A firewall refuses every dial while it is up.
type firewall struct {
	transport.Transport
	up *atomic.Bool
}

func (f firewall) Dial(ctx context.Context, addr []byte) (transport.Conn, error) {
	if f.up.Load() {
		return nil, fmt.Errorf("%w: connection refused", transport.ErrGone)
	}
	return f.Transport.Dial(ctx, addr)
}

func TestAWitnessSaysThatARefusingRankLives(t *testing.T) {
	t.Parallel()
	var up atomic.Bool
	open := func(env transport.Env) (transport.Transport, error) {
		sound, err := pathAuto.open(env)
		return firewall{sound, &up}, err
	}
	spawn(t, 4, pathAuto.withFaulty(open), func(r rank) {
		switch r.Rank() {
		case 1:
			r.await(2) // so its link to rank 3 is up
			up.Store(true)
			err := r.Send(r.ctx, 3, 0, nil)
			require.ErrorContains(t, err, "refuses us")
			require.NotErrorIs(t, err, comm.ErrPeerGone)
			up.Store(false)
			r.notify(3)
			r.notify(2)
			r.notify(0)
		case 2:
			r.await(3)
			r.notify(1)
			r.await(1)
			r.notify(3)
		case 3:
			r.notify(2)
			r.await(2) // so that it does not dial rank 1 itself
			r.await(1)
		default:
			r.await(1)
		}
	})
}

func TestARankThatASplitLeavesOutMayCloseItsResult(t *testing.T) {
	run(t, 2, pathAuto.with(), func(r rank) {
		part, err := r.Split(r.ctx, r.Rank()-1, 0)
		r.ok(err)
		r.ok(part.Close())
		r.barrier()
	})
}
