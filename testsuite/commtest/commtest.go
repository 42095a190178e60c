// Package commtest runs a whole job inside one test, with no launcher.
//
// A test gives the code of a rank as a function. [Run] runs each rank in a
// goroutine, which is quick, lets ranks share variables, and shows the race
// detector all of them. [Spawn] runs each in a process, for tests in which a
// rank dies, stops or has limits of its own. Both use the real transports.
//
//	func TestPing(t *testing.T) {
//		commtest.Run(t, 2, func(ctx context.Context, c *comm.Comm) error {
//			if c.Rank() == 0 {
//				return c.Send(ctx, 1, 0, []byte("ping"))
//			}
//			_, err := c.Recv(ctx, 0, 0, make([]byte, 4))
//			return err
//		})
//	}
//
// Each rank's Comm is opened before the function and closed after it. The first
// error ends the job, and the test fails with the rank's number. A job that
// hangs fails with the stacks of its goroutines.
//
// Ranks ignore parameter files and GOMCA_ variables; use [WithParam]. The
// built-in components are imported by this package.
package commtest

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"testing"
	"time"

	_ "github.com/gomca/gomca/components/all" // so that a test needs no other import
	"github.com/gomca/gomca/framework/comm"
	"github.com/gomca/gomca/params"
)

const (
	maxRanks       = 4096
	defaultTimeout = time.Minute
)

// An Option changes how a job runs.
type Option func(*config)

type config struct {
	params     [][2]string // name and value
	timeout    time.Duration
	mayDie     []int
	beforeInit []func(rank int) error
}

// WithParam sets a parameter on every rank. Under Spawn, the value is the one
// given in the test's own process.
func WithParam(name, value string) Option {
	return func(c *config) { c.params = append(c.params, [2]string{name, value}) }
}

// WithTimeout sets how long the whole job may take. The default is a minute.
func WithTimeout(d time.Duration) Option {
	return func(c *config) { c.timeout = d }
}

// ExpectDeath lets the given ranks be killed, or call os.Exit, without failing
// the test; the others run on. It is only for Spawn.
func ExpectDeath(ranks ...int) Option {
	return func(c *config) { c.mayDie = append(c.mayDie, ranks...) }
}

// BeforeInit calls f for each rank before its Comm is opened. Under Spawn that
// is in the rank's own process, so f may set resource limits or a seccomp
// filter. An error fails the rank.
func BeforeInit(f func(rank int) error) Option {
	return func(c *config) { c.beforeInit = append(c.beforeInit, f) }
}

func newConfig(t testing.TB, ranks int, opts []Option) *config {
	t.Helper()
	c := &config{timeout: defaultTimeout}
	for _, opt := range opts {
		opt(c)
	}
	if ranks < 1 || ranks > maxRanks {
		t.Fatalf("commtest: cannot run %d ranks; give a number from 1 to %d", ranks, maxRanks)
	}
	if c.timeout <= 0 {
		t.Fatalf("commtest: WithTimeout(%v): give a positive time", c.timeout)
	}
	for _, rank := range c.mayDie {
		if rank < 0 || rank >= ranks {
			t.Fatalf("commtest: ExpectDeath(%d): the ranks are 0 to %d", rank, ranks-1)
		}
	}
	return c
}

// placeJob adds the parameters that all ranks of a new job share. The user's
// come later, and so win.
func (c *config) placeJob(t testing.TB, ranks int) {
	t.Helper()
	address := "@gomca-test-" + rand.Text()
	if runtime.GOOS != "linux" {
		address = filepath.Join(shortTempDir(t), "s")
	}
	c.params = append([][2]string{
		{"size", strconv.Itoa(ranks)},
		{"rendezvous", address},
		{"secret", rand.Text()},
	}, c.params...)
}

// shortTempDir is t.TempDir without the test's name, to leave room in sun_path.
func shortTempDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "ct")
	if err != nil {
		t.Fatalf("commtest: %v", err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// open returns the Comm of one rank.
func (c *config) open(ctx context.Context, rank int) (*comm.Comm, error) {
	for _, f := range c.beforeInit {
		if err := f(rank); err != nil {
			return nil, fmt.Errorf("BeforeInit: %w", err)
		}
	}
	opts := []params.Option{params.Isolated()}
	for _, p := range c.params {
		opts = append(opts, params.With(p[0], p[1]))
	}
	set, err := params.Load(append(opts, params.With("rank", strconv.Itoa(rank)))...)
	if err != nil {
		return nil, err
	}
	return comm.Init(ctx, comm.WithParams(set))
}
