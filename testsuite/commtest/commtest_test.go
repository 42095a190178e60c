package commtest_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/testsuite/commtest"
)

type (
	body   = func(context.Context, *comm.Comm) error
	runner = func(testing.TB, int, body, ...commtest.Option)
)

// A recorder is a test whose failure and log can be examined.
type recorder struct {
	testing.TB
	mu  sync.Mutex
	log strings.Builder
}

type fatal string

func (r *recorder) Fatalf(format string, args ...any) { panic(fatal(fmt.Sprintf(format, args...))) }
func (r *recorder) Output() io.Writer                 { return r }

func (r *recorder) Write(b []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.Write(b)
}

// record returns the message with which run failed, if any, and its log.
func record(t *testing.T, run runner, ranks int, b body, opts ...commtest.Option) (failure, log string) {
	r := &recorder{TB: t}
	defer func() {
		if p := recover(); p != nil {
			failure = string(p.(fatal))
		}
		log = r.log.String()
	}()
	run(r, ranks, b, opts...)
	return "", ""
}

func bothWays(t *testing.T, f func(t *testing.T, run runner)) {
	t.Run("Run", func(t *testing.T) { f(t, commtest.Run) })
	t.Run("Spawn (a+b)/c", func(t *testing.T) { f(t, commtest.Spawn) })
}

func TestRanksTalkAndIgnoreTheEnvironment(t *testing.T) {
	t.Setenv("GOMCA_TRANSPORT", "nonesuch")
	bothWays(t, func(t *testing.T, run runner) {
		run(t, 3, func(ctx context.Context, c *comm.Comm) error {
			sent := c.Isend(ctx, (c.Rank()+1)%3, 0, []byte{byte(c.Rank())})
			got := make([]byte, 1)
			_, err := c.Recv(ctx, comm.AnySource, 0, got)
			require.NoError(t, err)
			require.EqualValues(t, (c.Rank()+2)%3, got[0])
			_, err = sent.Wait()
			return err
		})
	})
}

func TestEveryRankRuns(t *testing.T) {
	var before, ran atomic.Int32
	commtest.Run(t, 4, func(_ context.Context, c *comm.Comm) error {
		ran.Or(1 << c.Rank())
		return c.Close()
	}, commtest.BeforeInit(func(rank int) error { before.Or(1 << rank); return nil }))
	require.Equal(t, []int32{15, 15}, []int32{before.Load(), ran.Load()})
}

func TestFailuresNameTheRank(t *testing.T) {
	for want, fail := range map[string]func() error{
		"oops":        func() error { return errors.New("oops") },
		"panic: oops": func() error { panic("oops") },
		"stopped":     func() error { runtime.Goexit(); return nil },
	} {
		t.Run(want, func(t *testing.T) {
			bothWays(t, func(t *testing.T, run runner) {
				failure, _ := record(t, run, 2, func(ctx context.Context, c *comm.Comm) error {
					if c.Rank() == 1 {
						return fail()
					}
					return nil
				})
				require.Contains(t, failure, "commtest: rank 1: "+want)
			})
		})
	}
}

func TestBadParameterFails(t *testing.T) {
	bothWays(t, func(t *testing.T, run runner) {
		failure, _ := record(t, run, 2, nil, commtest.WithParam("init_timeout", "soon"))
		require.Contains(t, failure, "init_timeout")
	})
}

func TestWatchdog(t *testing.T) {
	bothWays(t, func(t *testing.T, run runner) {
		failure, _ := record(t, run, 1, func(ctx context.Context, _ *comm.Comm) error {
			<-ctx.Done()
			return ctx.Err()
		}, commtest.WithTimeout(200*time.Millisecond))
		require.Contains(t, failure, "ranks [0] had not ended")
	})
}

func TestSpawnTwiceRelaysOutputAndLeavesNoProcess(t *testing.T) {
	r := &recorder{TB: t}
	for _, word := range []string{"first", "second"} {
		commtest.Spawn(r, 2, func(context.Context, *comm.Comm) error {
			fmt.Println(word, os.Getpid())
			return nil
		})
	}
	var heads []string
	for line := range strings.Lines(r.log.String()) {
		i := strings.LastIndexByte(line, ' ')
		heads = append(heads, line[:i])
		pid, err := strconv.Atoi(strings.TrimSpace(line[i:]))
		require.NoError(t, err)
		require.ErrorIs(t, syscall.Kill(pid, 0), syscall.ESRCH)
	}
	require.ElementsMatch(t, []string{"[rank 0] first", "[rank 1] first", "[rank 0] second", "[rank 1] second"}, heads)
}

func TestDeath(t *testing.T) {
	die := func(ctx context.Context, c *comm.Comm) error {
		if c.Rank() == 1 {
			_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		}
		if _, err := c.Recv(ctx, 1, 0, nil); !errors.Is(err, comm.ErrPeerGone) {
			return fmt.Errorf("not ErrPeerGone: %w", err)
		}
		return nil
	}
	t.Run("expected", func(t *testing.T) { commtest.Spawn(t, 2, die, commtest.ExpectDeath(1)) })
	t.Run("unexpected", func(t *testing.T) {
		failure, _ := record(t, commtest.Spawn, 2, die)
		require.Contains(t, failure, "rank 1: its process died (signal: killed)")
	})
}

func TestSpawnedRankFailsThroughT(t *testing.T) {
	failure, log := record(t, commtest.Spawn, 1, func(context.Context, *comm.Comm) error {
		t.Error("seen by the parent")
		return nil
	})
	require.Contains(t, failure, "rank 0: its test failed")
	require.Contains(t, log, "seen by the parent")
}
