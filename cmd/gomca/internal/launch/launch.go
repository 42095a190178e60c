// Package launch starts the ranks of a job on this host, relays their output
// and signals, and sees that none outlives the launcher.
//
// Each rank leads a process group, which its own children inherit. A signal
// from the terminal therefore reaches a rank once, through the launcher, and a
// rank's descendants can be ended with it. If the launcher itself is killed,
// a guard process ends the groups.
//
// A job that spans hosts has a launcher on each. The launchers form a gomca job of their own, over
// which they number the ranks, share what ends the job, and bring all observations to host 0.
package launch

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/gomca/gomca/framework/monitor"
)

// MaxRanks is the size of the largest job.
const MaxRanks = 4096

// Config describes a job.
type Config struct {
	N       int      // ranks on this host, from 1 to MaxRanks
	Program string   // a path, or a name to look up in PATH
	Args    []string // without the program's name
	Env     []string // "NAME=value", added to this process's environment

	Hosts *Hosts // nil for a job on this host alone

	Bind      bool // give each rank a core
	KeepGoing bool // let the others run on when a rank fails
	TagOutput bool // begin each line with "[rank] "
	// Grace is the time from a request to stop to SIGKILL. Nil means 10 s after a signal, and
	// 2 s after a failure.
	Grace *time.Duration

	DumpAfter time.Duration // if it is not 0, say what the ranks are doing after this time
	Report    bool          // write a table of the ranks' totals at the end
	Trace     string        // a file for a timeline of the ranks' calls

	// Stdin goes to rank 0; nil is empty. Unless it is an *os.File, a Read may
	// still be waiting when Run returns.
	Stdin io.Reader
	// Stdout and Stderr receive whole lines; nil discards them.
	Stdout, Stderr io.Writer
}

// Run runs the job and returns once every rank has ended and its output has
// been written. While it runs it takes over the signals that it forwards. If
// ctx ends, so does the job. A job ended by ctx or a signal does not wait for
// good on a writer that blocks, and may leave that Write behind.
//
// On a single host, the error for a failed rank is a *RankError. That, and the error for a
// program that cannot be started, has a method ExitCode() int. If SIGINT has ended the job, the
// error matches [ErrInterrupted].
func Run(ctx context.Context, cfg Config) error {
	if cfg.N < 1 || cfg.N > MaxRanks {
		return fmt.Errorf("cannot start %d ranks; give -n a number from 1 to %d", cfg.N, MaxRanks)
	}
	j := &job{
		cfg: cfg, own: span{0, cfg.N}, groups: map[int]int{}, asked: map[int]bool{}, awaited: map[int]bool{},
		delivered: map[syscall.Signal]receipt{}, events: make(chan event, 3*cfg.N), notes: make(chan note),
	}
	j.stdout, j.stderr = newSinks(cfg.Stdout, cfg.Stderr)
	err := j.prepare()
	if cfg.Hosts != nil {
		err = j.joinHosts(ctx, err)
	}
	if err != nil {
		return err
	}
	err = j.run(ctx)
	if j.cluster != nil {
		j.cluster.close()
	}
	return err
}

// prepare does what can fail without the other hosts.
func (j *job) prepare() (err error) {
	if j.path, err = findProgram(j.cfg.Program); err != nil {
		return err
	}
	if j.cfg.Bind {
		if j.cpus, err = planBinding(j.cfg.N); err != nil {
			return fmt.Errorf("--bind: %w", err)
		}
	}
	return nil
}

// run is the rest of Run, once the launcher knows its ranks.
func (j *job) run(ctx context.Context) error {
	cfg := j.cfg
	address, dir, err := newRendezvous()
	if err != nil {
		return j.giveUp(fmt.Errorf("make a folder for the rendezvous: %w; check TMPDIR", err))
	}
	if dir != "" {
		defer func() { _ = os.RemoveAll(dir) }()
	}
	size, rendezvous, secret, env := cfg.N, address, rand.Text(), cfg.Env
	if h := cfg.Hosts; h != nil {
		size, rendezvous, secret = j.cluster.size, h.Rendezvous, j.cluster.rankSecret(h.Secret)
		env = slices.Concat(env, h.rankEnviron())
	}
	if j.watcher, err = newWatcher(cfg, j.cluster, size, secret); err != nil {
		return j.giveUp(err)
	}
	stopWatching, err := monitor.Serve(monitor.AddressFor(address), j.watcher.serve)
	if err != nil {
		return j.giveUp(err)
	}
	defer stopWatching()
	if j.cluster != nil {
		j.cluster.listen(j.hear)
	}
	j.env = slices.Concat(os.Environ(), env, []string{
		monitor.Variable + "=" + monitor.AddressFor(address),
		monitor.JobVariable + "=" + rendezvous,
		"GOMCA_SIZE=" + strconv.Itoa(size),
		"GOMCA_RENDEZVOUS=" + rendezvous,
		"GOMCA_SECRET=" + secret,
	})
	j.terminal = openTerminal()
	defer j.terminal.close()
	j.guard = startGuard(j.own.End, dir)
	defer j.guard.stop()

	// Ranks inherit the affinity of the thread that starts them, and the kernel
	// kills them when that thread ends. So the job has a thread to itself, which
	// is never handed back.
	done := make(chan error)
	dumping, stopDumping := context.WithCancel(ctx)
	go func() {
		runtime.LockOSThread()
		slackenTimers(cfg.N)
		done <- j.supervise(ctx)
	}()
	if cfg.DumpAfter > 0 && !j.cluster.follows() {
		j.notices.Go(func() { j.watcher.dumpUntil(dumping, cfg.DumpAfter, j.stderr.notice) })
	}
	err = j.conclude(<-done)
	stopDumping()
	if j.interrupted && endedByInterrupt(err) {
		err = interruption{err}
	}
	report, traceErr := j.watcher.finish()
	if traceErr != nil {
		err = errors.Join(err, traceErr)
	}
	if j.abandoned {
		return err
	}
	j.notices.Wait()
	if report != "" {
		j.stderr.notice(report)
	}

	if err != nil || cfg.TagOutput {
		j.stderr.endLine()
	}
	if cfg.TagOutput {
		j.stdout.endLine()
	}
	if writeErr := errors.Join(j.stdout.fault(), j.stderr.fault()); writeErr != nil {
		if j.stdout == j.stderr {
			writeErr = j.stdout.fault()
		}
		return errors.Join(err, fmt.Errorf("write the ranks' output: %w", writeErr))
	}
	return err
}
