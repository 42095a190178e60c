//go:build linux

package e2e

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/framework/pool"
	"github.com/gomca/gomca/testsuite/commtest"
)

// Every client has a message waiting at each call.
func TestWaitAnyIsFair(t *testing.T) {
	const clients, each = 5, 200
	run(t, 1+clients, pathAuto.with(), func(r rank) {
		if r.Rank() < clients {
			for range each {
				r.ok(r.Send(r.ctx, clients, 0, nil))
			}
			r.notify(clients)
			return
		}
		requests, served := make([]comm.Request, clients), make([]int, clients)
		for client := range requests {
			r.await(client)
			requests[client] = r.Irecv(r.ctx, client, 0, nil)
		}
		for range each - 1 {
			client, _, err := comm.WaitAny(r.ctx, requests)
			r.ok(err)
			served[client]++
			requests[client] = r.Irecv(r.ctx, client, 0, nil)
		}
		r.wait(requests...)
		require.Greater(t, slices.Min(served), each/clients/4, "turns for each client: %v", served)
	})
}

// bindToOneProcessor binds this process as gomca run --bind would.
func bindToOneProcessor(rank int) error {
	var allowed, own unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return err
	}
	var processors []int
	for cpu := 0; len(processors) < allowed.Count(); cpu++ {
		if allowed.IsSet(cpu) {
			processors = append(processors, cpu)
		}
	}
	own.Set(processors[rank%len(processors)])
	runtime.GOMAXPROCS(1)
	var failure error
	forEachThread(func(tid int) {
		err := unix.SchedSetaffinity(tid, &own)
		if !errors.Is(err, unix.ESRCH) { // the thread has not ended meanwhile
			failure = errors.Join(failure, err)
		}
	})
	return failure
}

// The window is ordinary memory, so each of the peer's additions needs the owner. An owner that
// serves only when the runtime preempts it makes hundreds of thousands of calls for each.
func TestOwnerThatPollsItsWindowKeepsServing(t *testing.T) {
	const additions, mostCalls = 40, 20_000
	onPaths(t, func(t *testing.T, p path) {
		spawn(t, 2, append(p.with(), commtest.BeforeInit(bindToOneProcessor)), func(r rank) {
			if r.Rank() == 1 {
				remote := r.open(r.keyFrom(0))
				for range additions {
					_, err := remote.FetchAdd(r.ctx, 0, 1)
					r.ok(err)
				}
				r.barrier()
				return
			}
			remote := r.open(r.expose(make([]byte, 8), pool.ReadWrite, 1).Key())
			var calls [additions + 1]int // by the value that they saw
			for calls[additions] == 0 {
				seen, err := remote.FetchAdd(context.Background(), 0, 0)
				r.ok(err)
				calls[seen]++
			}
			r.barrier()
			// The lowest quarter leaves out the times when the peer had no processor.
			slices.Sort(calls[:])
			require.Less(t, calls[additions/4], mostCalls, "the owner's calls between additions: %v", calls)
		})
	}, mainPaths...)
}
