package launch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
	"time"
)

const (
	// settleTime is how long after a failure the ranks are left alone, to say what they have seen.
	settleTime = 50 * time.Millisecond
	// exitTime is that time for a rank that has left the job. It may be the cause, with deferred
	// calls to finish before its panic is printed.
	exitTime = 5 * time.Second
	// echoTime is how long after a request to stop another is taken for its copy. A signal for our
	// process group may follow one for our process, as timeout(1) sends them.
	echoTime = 500 * time.Millisecond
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
	cpus           [][]int // for each of our ranks; nil without Bind
	stdout, stderr *sink
	guard          *guard
	watcher        *watcher
	terminal       terminal

	own      span // this host's ranks
	host     int
	cluster  *cluster // nil on a single host
	notes    chan note
	awaited  map[int]bool // the hosts whose Done, or Verdict, has yet to come
	reported bool         // our Done is on its way
	verdict  *outcome

	events  chan event
	groups  map[int]int // rank to process group, until the rank is finished
	notices sync.WaitGroup

	failures []failure    // those that were not our own doing
	asked    map[int]bool // the ranks that we have told to stop

	err         error                      // the first failure
	ending      bool                       // no more ranks start
	signalled   time.Time                  // when a signal first asked the job to stop
	stopRequest *receipt                   // the earliest such signal on any host, unless the job had been aborted
	ownRequest  time.Time                  // when this launcher itself first got one
	delivered   map[syscall.Signal]receipt // the latest of each other signal
	interrupted bool                       // this launcher has got SIGINT
	killed      bool                       // SIGKILL has been sent
	cancelled   bool                       // the context has ended
	abandoned   bool                       // output is stuck, and the sinks must not be touched

	// Timers, each nil until it is set.
	settle   <-chan time.Time // settleTime after the first failure
	exitWait <-chan time.Time // exitTime after that
	kill     <-chan time.Time // the end of the grace
	abandon  <-chan time.Time // outputGrace after SIGKILL
	loan     <-chan time.Time // the end of the terminal's loan
}

// A failure is that of a rank, or the loss of a host with all its ranks.
type failure struct {
	err   error
	ranks span
	at    time.Time
}

// An event says that a rank has been stopped by the terminal, or has failed, or is finished: its
// group is gone and its output written.
type event struct {
	rank      int
	stoppedBy syscall.Signal
	exit      *RankError
	at        time.Time
	finished  bool
}

// supervise starts the ranks, between other events, and follows them to the end.
func (j *job) supervise(ctx context.Context) error {
	signals := make(chan os.Signal, 16)
	for _, sig := range []os.Signal{
		syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGHUP, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGTSTP, syscall.SIGCONT,
	} {
		if !signal.Ignored(sig) { // as under nohup, or after & in a script; the ranks inherit that
			signal.Notify(signals, sig)
		}
	}
	defer j.terminal.reclaim()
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
	for next := j.own.First; ; {
		var start <-chan struct{}
		if next < j.own.End && !j.ending {
			start = always
		} else if len(j.groups) == 0 {
			j.reportDone()
			if len(j.awaited) == 0 {
				return j.err
			}
		}

		select {
		case <-start:
			if err := j.start(next); err != nil {
				j.abort(explainStart(next, err))
			}
			next++
		case e := <-j.events:
			j.handle(e)
		case n := <-j.notes:
			j.handleNote(n)
		case s := <-signals:
			j.forward(s.(syscall.Signal))
		case <-cancelled:
			cancelled, j.cancelled = nil, true
			j.abort(context.Cause(ctx))
			if j.killed {
				j.killAll()
			}
		case <-j.settle:
			j.terminateMembers()
		case <-j.exitWait:
			j.terminate()
		case <-j.loan:
			j.terminal.reclaim()
		case <-j.kill:
			j.killAll()
		case <-j.abandon:
			j.abandoned = true
			if len(j.groups) == 0 {
				return cmp.Or(j.err, j.here(fmt.Errorf("stopped with no answer from host %d", slices.Min(slices.Collect(maps.Keys(j.awaited))))))
			}
			return cmp.Or(j.err, j.here(errors.New("stopped with output that nobody read")))
		}
		if j.err == nil && j.stopRequest != nil && next < j.own.End {
			sig := j.stopRequest.signal
			j.err = j.here(startError{fmt.Errorf("%v after %d of %d ranks had started", sig, next-j.own.First, j.cfg.N), 128 + int(sig)})
		}
	}
}

func (j *job) handle(e event) {
	switch {
	case e.finished:
		delete(j.groups, e.rank)
	case e.stoppedBy != 0:
		j.rankNeedsTerminal(e.rank, e.stoppedBy)
	case e.exit.Signal == syscall.SIGINT && j.groups[e.rank] == j.terminal.borrower && j.signalled.IsZero():
		// Ctrl-C has come during the loan, and was meant for all of the foreground.
		j.terminal.reclaim()
		_ = syscall.Kill(0, syscall.SIGINT)
		j.forward(syscall.SIGINT)
		fallthrough
	default:
		j.rankFailed(e.exit, e.at)
	}
}

// rankFailed handles the failure of one of our own ranks. If we had told the rank to stop, that is
// the job's result only for lack of any other.
func (j *job) rankFailed(exit *RankError, at time.Time) {
	f := failure{j.here(exit), span{exit.Rank, exit.Rank + 1}, at}
	mayBeCause := j.err == nil || !j.asked[exit.Rank]
	if mayBeCause {
		j.cluster.send(note{At: at, Failure: &rankFailure{exit.Rank, faultOf(f.err)}})
	}
	j.failed(f, mayBeCause)
}

// failed handles a failure on any host.
func (j *job) failed(f failure, mayBeCause bool) {
	if mayBeCause && !j.aborted() {
		j.failures = append(j.failures, f)
		j.err = j.watcher.firstCause(j.failures).err
	}
	switch {
	case j.ending:
	case j.cfg.KeepGoing:
		// Not from this goroutine, which must heed signals while stderr is blocked.
		j.notices.Go(func() { j.stderr.notice(fmt.Sprintf("gomca run: %v; the others run on\n", f.err)) })
	default:
		j.ending, j.settle = true, time.After(settleTime)
	}
}

// aborted reports whether the job's result is already settled, by something other than a failure.
func (j *job) aborted() bool { return j.err != nil && len(j.failures) == 0 }

// abort ends the job for a reason that is no rank's fault.
func (j *job) abort(err error) {
	j.err = cmp.Or(j.err, j.giveUp(err))
	j.terminate()
}

// terminateMembers asks the ranks that are still in the job to stop. One that has left it but has not
// exited yet may be the cause of the failure, so it gets exitTime first, and SIGKILL waits for that too.
func (j *job) terminateMembers() {
	for rank := range j.groups {
		if _, left := j.watcher.lost(rank); !left {
			j.askToStop(rank, syscall.SIGTERM)
		} else if j.exitWait == nil && !slices.ContainsFunc(j.failures, func(f failure) bool { return f.ranks.First == rank }) {
			j.exitWait = time.After(exitTime)
		}
	}
	if j.exitWait == nil {
		j.terminate()
	}
}

func (j *job) terminate() {
	for rank := range j.groups {
		if !j.asked[rank] {
			j.askToStop(rank, syscall.SIGTERM)
		}
	}
	j.end(termGrace)
}

func (j *job) askToStop(rank int, sig syscall.Signal) {
	j.asked[rank] = true
	j.signalRank(rank, sig)
	j.signalRank(rank, syscall.SIGCONT)
}

// end is called when every rank has been asked to stop.
func (j *job) end(grace time.Duration) {
	if j.cfg.Grace != nil {
		grace = *j.cfg.Grace
	}
	j.ending, j.settle, j.exitWait = true, nil, nil
	if j.kill == nil {
		j.kill = time.After(grace)
	}
}
