//go:build linux

package e2e

import (
	"context"
	"crypto/rand"
	"errors"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/framework/transport"
	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/testsuite/commtest"
)

// Closing a socket with unread input resets the connection, which discards what
// the kernel has yet to send. So rank 1 never stops sending, and is frozen while
// rank 0 sends it more than its socket takes, closes and exits.
func TestMessageSentBeforeCloseArrivesDespiteUnreadInput(t *testing.T) {
	t.Parallel()
	const size = mib + 1
	opts := pathTCP.with("comm_eager_limit", "2m", "comm_credit", "64m") // no send waits for its receive
	spawn(t, 2, append(opts, commtest.ExpectDeath(0)), func(r rank) {
		pid := r.swapPIDs()
		if r.Rank() == 0 {
			_, err := r.Probe(r.ctx, 1, 1)
			r.ok(err)
			r.freeze(pid)
			thaw := func() { _ = syscall.Kill(pid, syscall.SIGCONT) }
			time.AfterFunc(100*time.Millisecond, thaw) // a Close that lingers waits for this
			r.ok(errors.Join(r.Send(r.ctx, 1, 0, pattern(size, 1)), r.Close()))
			thaw()
			die()
		}
		unread := make([]byte, 4*kib)
		var err error
		for err == nil {
			err = r.Send(r.ctx, 0, 1, unread)
		}
		r.gone(err, 0)
		r.expect(0, 0, size, 1)
	})
}

// The transport "estranged" is tcp with another secret in each rank: it reaches
// everybody, and each dial fails.
type estranged struct{ transport.Transport }

var (
	useEstranged = params.Bool("transport_estranged_use", false, "take part")
	failedDials  atomic.Int64
)

func (e estranged) Dial(ctx context.Context, addr []byte) (transport.Conn, error) {
	conn, err := e.Transport.Dial(ctx, addr)
	if err != nil && ctx.Err() == nil {
		failedDials.Add(1)
	}
	return conn, err
}

func init() {
	transport.Register(transport.Component{
		Name: "estranged", Priority: 90, Help: "fails every dial", Params: []params.Decl{useEstranged},
		Check: func(set *params.Set) error {
			if !useEstranged.Get(set) {
				return errors.New("not asked for")
			}
			return nil
		},
		New: func(env transport.Env) (transport.Transport, error) {
			tcp, err := transport.Lookup(env.Params, "tcp")
			if err != nil {
				return nil, err
			}
			env.Secret = []byte(rand.Text())
			t, err := tcp.New(env)
			return estranged{t}, err
		},
	})
}

func TestFailedDialFallsToTheNextTransport(t *testing.T) {
	t.Parallel()
	onPaths(t, func(t *testing.T, p path) {
		opts := p.with("transport", "self,estranged,"+p.transport, "transport_estranged_use", "true")
		spawn(t, 2, opts, func(r rank) {
			peer := 1 - r.Rank()
			send := r.Isend(r.ctx, peer, 0, pattern(mib, r.Rank()))
			r.expect(peer, 0, mib, peer)
			r.wait(send)
			require.Equal(t, p.transport, r.Stats().Peers[peer].Transport)
			failures := []int64{failedDials.Load()}
			r.ok(comm.Allreduce(r.ctx, r.Comm, failures, failures, comm.Sum))
			require.Positive(t, failures[0], "the first transport was never tried")
		})
	}, pathAuto, pathTCP)
}
