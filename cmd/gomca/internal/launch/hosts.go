package launch

import (
	"cmp"
	"context"
	"fmt"

	"golang.org/x/sys/unix"
)

// Every launcher hears of the failures, signals and deaths on all hosts, and treats its own ranks as
// if they had happened here. The launchers may hear of them in different orders, so each waits for
// host 0's verdict, which comes when all ranks have finished. Only if host 0 is gone does a launcher
// report the first cause as it has seen it.

// joinHosts meets the other launchers. Unready is why this one cannot start its ranks, if it cannot.
func (j *job) joinHosts(ctx context.Context, unready error) (err error) {
	if unready != nil {
		j.stderr.notice(fmt.Sprintf("gomca run: %v\ngomca run: waiting to tell the other hosts\n", unready))
	}
	if j.cluster, err = meet(ctx, j.cfg, unready); err != nil {
		return err
	}
	j.host = j.cluster.host
	j.own = j.cluster.spans[j.host]
	for host := range j.cluster.links {
		j.awaited[host] = true
	}
	return nil
}

// giveUp makes the other hosts abort the job, and returns the error that they will report.
func (j *job) giveUp(err error) error {
	err = j.here(err)
	j.cluster.send(note{Abort: faultOf(err)})
	return err
}

// hear hands a note from another launcher to the watcher and to the supervising loop.
func (j *job) hear(ctx context.Context, n note) {
	j.watcher.hear(ctx, n)
	select {
	case j.notes <- n:
	case <-ctx.Done():
	}
}

func (j *job) handleNote(n note) {
	switch {
	case n.Failure != nil:
		j.failed(failure{n.Failure.Fault, span{n.Failure.Rank, n.Failure.Rank + 1}, n.At}, true)
	case n.Gone != nil:
		delete(j.awaited, n.Host)
		j.failed(failure{n.Gone, j.cluster.spans[n.Host], n.At}, true)
	case n.Abort != nil:
		j.err = cmp.Or(j.err, error(n.Abort))
		j.terminate()
	case n.Signal != "":
		j.deliver(receipt{unix.SignalNum(n.Signal), n.Host, n.At})
	case n.Kill:
		j.killAll()
	case n.Done != nil:
		delete(j.awaited, n.Host)
		j.err = cmp.Or(j.err, n.Done.err())
	case n.Verdict != nil:
		delete(j.awaited, n.Host)
		j.verdict = n.Verdict
	}
}

func (o *outcome) err() error {
	if o.Fault == nil {
		return nil
	}
	return o.Fault
}

// here names this host in an error, if there are others.
func (j *job) here(err error) error {
	if j.cluster == nil {
		return err
	}
	return onHost(j.host, err)
}

// reportDone tells host 0 that our ranks have finished, after all that they have sent.
func (j *job) reportDone() {
	if j.cluster.follows() && !j.reported {
		j.reported = true
		done := &outcome{faultOf(j.err)}
		go func() {
			j.watcher.drain()
			j.cluster.send(note{Done: done})
		}()
	}
}

// conclude returns the job's result, given this launcher's own, and on host 0 announces it.
func (j *job) conclude(err error) error {
	switch {
	case j.cluster == nil:
		return err
	case j.verdict != nil:
		return j.verdict.err()
	}
	if r := j.stopRequest; err != nil && r != nil && (len(j.failures) == 0 || r.at.Before(j.watcher.began(j.watcher.firstCause(j.failures)))) {
		err = fmt.Errorf("the launcher of host %d got %s; %w", r.host, unix.SignalName(r.signal), err)
	}
	if j.host == 0 {
		j.cluster.send(note{Verdict: &outcome{faultOf(err)}})
	}
	return err
}
