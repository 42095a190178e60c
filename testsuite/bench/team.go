package main

import (
	"context"
	"errors"
	"path/filepath"

	"github.com/gomca/gomca/testsuite/bench/internal/protocol"
)

// A setting is a condition that processes must be started under, since Go's runtime and the
// libraries look at it only once. The zero value is the suite's usual one.
type setting string

const (
	oneProc setting = "maxprocs1" // GOMAXPROCS=1
	oneCore setting = "onecore"   // all processes on the same core
	unbound setting = "unbound"   // the kernel places the processes

	cancellable    setting = "cancellable" // every call has a context that could end
	withIdleRanks  setting = "62idle"      // the job has more ranks, connected and waiting
	afterGreetings setting = "of12"        // the job has more ranks, and all have talked to each other
	withWaiter     setting = "1waiting"    // another goroutine waits for a message that never comes
	withThreads    setting = "threads"     // many goroutines call at once
	withReceives   setting = "10000posted" // receives for other tags are posted
)

// A team is a contender's jobs, one for each setting that the cases need.
type team struct {
	name  string
	about string // of the first job
	jobs  map[setting]*job
}

func startTeam(ctx context.Context, tools *toolbox, name string, cases []benchCase) (*team, error) {
	t := &team{name: name, jobs: map[setting]*job{}}
	for _, c := range cases {
		if t.jobs[c.setting] != nil || !c.includes(name) {
			continue
		}
		tools.setting = c.setting
		l, err := suites[tools.suite].contenders[name](ctx, tools)
		if err != nil {
			return nil, errors.Join(err, t.stop())
		}
		j, err := startJob(ctx, name, l, filepath.Join(tools.dir, name+string(c.setting)+".sock"))
		if err != nil {
			return nil, errors.Join(err, t.stop())
		}
		if len(t.jobs) == 0 {
			t.about = j.about
		}
		t.jobs[c.setting] = j
	}
	return t, nil
}

func (t *team) runs(c benchCase) bool { return c.includes(t.name) }

func (t *team) time(c benchCase, cmd protocol.Command) (measurement, error) {
	return t.jobs[c.setting].time(cmd)
}

func (t *team) stop() (err error) {
	for _, j := range t.jobs {
		err = errors.Join(err, j.stop())
	}
	return err
}
