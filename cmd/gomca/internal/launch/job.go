package launch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"
)

const (
	// settleTime is how long after a failure the ranks are left alone. The
	// survivors of a killed rank often fail, and are seen to, before it is.
	settleTime = 50 * time.Millisecond
	// termGrace is the time from our own SIGTERM to SIGKILL.
	termGrace = 2 * time.Second
	// signalGrace is the time from a forwarded request to stop to SIGKILL.
	signalGrace = 10 * time.Second
	// outputGrace is how long a job that was told to stop, and has been killed,
	// waits for a reader that takes no output.
	outputGrace = 2 * lingerTime
)

// A job is the state of one Run. Only the goroutine in supervise changes it.
type job struct {
	cfg            Config
	path           string
	env            []string
	cpus           [][]int // by rank; nil without Bind
	stdout, stderr *sink
	guard          *guard
	losses         losses

	events  chan event  // has room for every event
	groups  map[int]int // rank to process group, until the rank is finished
	notices sync.WaitGroup

	failures []*RankError // those that were not our own doing

	err       error     // the first failure
	failedAt  time.Time // when a rank made it
	ending    bool      // no more ranks start, and failures are no longer news
	asked     bool      // a signal has asked the job to stop
	killed    bool      // SIGKILL has been sent
	cancelled bool      // the context has ended
	abandoned bool      // output is stuck, and the sinks must not be touched

	settle, kill, abandon <-chan time.Time
}

// An event says that a rank has exited or, later, that it is finished: its
// group is gone and its output written.
type event struct {
	rank     int
	finished bool
	failure  *RankError
}

// supervise starts the ranks, between other events, and follows them to the end.
func (j *job) supervise(ctx context.Context) error {
	signals := make(chan os.Signal, 16)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT,
		syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGTSTP, syscall.SIGCONT)
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup, which the ranks then inherit
		signal.Notify(signals, syscall.SIGHUP)
	}
	defer signal.Stop(signals)
	// While SIGPIPE is caught, a closed stdout is an error from Write, not our death.
	brokenPipe := make(chan os.Signal, 1)
	signal.Notify(brokenPipe, syscall.SIGPIPE)
	defer signal.Stop(brokenPipe)

	if err := ctx.Err(); err != nil {
		return err
	}
	always := make(chan struct{})
	close(always)
	cancelled := ctx.Done()
	for next := 0; ; {
		var start <-chan struct{}
		if next < j.cfg.N && !j.ending {
			start = always
		} else if len(j.groups) == 0 {
			return j.err
		}

		select {
		case <-start:
			if err := j.start(next); err != nil {
				j.abort(explainStart(next, err))
			}
			next++
		case e := <-j.events:
			if e.finished {
				delete(j.groups, e.rank)
			} else if e.failure != nil {
				j.rankFailed(e.failure)
			}
		case s := <-signals:
			sig := s.(syscall.Signal)
			j.forward(sig)
			if j.asked && next < j.cfg.N && j.err == nil {
				j.err = startError{fmt.Errorf("%v after %d of %d ranks had started", sig, next, j.cfg.N), 128 + int(sig)}
			}
		case <-cancelled:
			cancelled, j.cancelled = nil, true
			j.abort(context.Cause(ctx))
			if j.killed {
				j.killAll()
			}
		case <-j.settle:
			j.terminate()
		case <-j.kill:
			j.killAll()
		case <-j.abandon:
			j.abandoned = true
			return cmp.Or(j.err, errors.New("stopped with output that nobody read"))
		}
	}
}

func (j *job) rankFailed(failure *RankError) {
	if j.err == nil {
		j.err, j.failedAt = failure, time.Now()
	}
	settling := j.settle != nil || !j.ending && time.Since(j.failedAt) < settleTime
	if first, ok := j.err.(*RankError); ok && (settling || !j.ending) { //nolint:errorlint // never wrapped
		if settling && first.Signal == 0 && failure.Signal != 0 && !j.losses.of(failure.Rank)(first.Rank) {
			first = failure
		}
		j.failures = append(j.failures, failure)
		j.err = j.losses.cause(first, j.failures)
	}
	switch {
	case j.ending:
	case j.cfg.KeepGoing:
		// Not from this goroutine, which must heed signals while stderr is blocked.
		j.notices.Go(func() { j.stderr.notice(fmt.Sprintf("gomca run: %v; the others run on\n", failure)) })
	default:
		j.ending, j.settle = true, time.After(settleTime)
	}
}

// abort ends the job for a reason that is no rank's fault.
func (j *job) abort(err error) {
	if j.err == nil {
		j.err = err
	}
	j.terminate()
}

func (j *job) terminate() {
	j.ending, j.settle = true, nil
	if j.kill == nil {
		j.signal(syscall.SIGTERM)
		j.signal(syscall.SIGCONT)
		j.kill = time.After(termGrace)
	}
}

func (j *job) forward(sig syscall.Signal) {
	switch sig {
	case syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT:
		if j.asked || j.killed {
			j.asked = true
			j.killAll()
			return
		}
		j.signal(sig)
		j.signal(syscall.SIGCONT)
		j.asked, j.ending, j.settle = true, true, nil
		if j.kill == nil {
			j.kill = time.After(signalGrace)
		}
	case syscall.SIGTSTP:
		// Not SIGTSTP itself, which a rank in a session of its own would ignore.
		j.signal(syscall.SIGSTOP)
		_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
	default:
		j.signal(sig)
	}
}

func (j *job) killAll() {
	j.killed = true
	j.signal(syscall.SIGKILL)
	if (j.asked || j.cancelled) && j.abandon == nil {
		j.abandon = time.After(outputGrace)
	}
}

func (j *job) signal(sig syscall.Signal) {
	for rank, group := range j.groups {
		if j.guard.watches(rank) {
			_ = syscall.Kill(-group, sig)
		}
	}
}
