package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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
	overTCP setting = "tcp"       // everything goes over tcp on loopback
	byTuned setting = "tuned"     // gomca's only coll component is tuned

	cancellable    setting = "cancellable" // every call has a context that could end
	withIdleRanks  setting = "62idle"      // the job has more ranks, connected and waiting
	afterGreetings setting = "of12"        // the job has more ranks, and all have talked to each other
	withWaiter     setting = "1waiting"    // another goroutine waits for a message that never comes
	withThreads    setting = "threads"     // many goroutines call at once
	withReceives   setting = "10000posted" // receives for other tags are posted
	withStrangers  setting = "strangers"   // busy processes run beside the job
)

// A jobKind is what cases must have in common to run in the same job.
type jobKind struct {
	setting setting
	ranks   int // in a case, zero means two
}

// crowded reports whether the job is meant to have more ranks than cores.
func (k jobKind) crowded() bool { return k.ranks > 2 }

// binds reports whether each rank keeps to a core.
func (k jobKind) binds() bool { return k.setting != unbound && !k.crowded() }

// A team is a contender's jobs, one of each kind that the cases need.
type team struct {
	name  string
	about string // of the first job
	jobs  map[jobKind]*job
}

func startTeam(ctx context.Context, tools *toolbox, name string, cases []benchCase) (*team, error) {
	t := &team{name: name, jobs: map[jobKind]*job{}}
	for _, c := range cases {
		if t.jobs[c.jobKind] != nil || !c.includes(name) {
			continue
		}
		tools.setting, tools.ranks = c.setting, cmp.Or(c.ranks, 2)
		l, err := suites[tools.suite].contenders[name](ctx, tools)
		if err != nil {
			return nil, errors.Join(err, t.stop())
		}
		j, err := startJob(ctx, name, l, filepath.Join(tools.dir, fmt.Sprintf("%s%d.sock", name, len(t.jobs))))
		if err != nil {
			return nil, errors.Join(err, t.stop())
		}
		if len(t.jobs) == 0 {
			t.about = j.about
		}
		t.jobs[c.jobKind] = j
	}
	return t, nil
}

func (t *team) runs(c benchCase) bool { return c.includes(t.name) }

func (t *team) measure(c benchCase, cmd protocol.Command) (measurement, error) {
	if c.setting == withStrangers {
		stop, err := startStrangers()
		if err != nil {
			return measurement{}, err
		}
		defer stop()
	}
	return t.jobs[c.jobKind].measure(cmd)
}

func (t *team) stop() (err error) {
	for _, j := range t.jobs {
		err = errors.Join(err, j.stop())
	}
	return err
}
